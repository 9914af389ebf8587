"""The scheduling cycle, which gives each waiting job its turn."""
