"""Reading pods' output."""
