"""Reading and writing, one module for each topic."""
