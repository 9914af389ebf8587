"""Options that commands share, and their completion."""
