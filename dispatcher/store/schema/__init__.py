"""The tables, and how the model's values are stored in them."""
