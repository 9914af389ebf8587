"""What commands print, and the signals that stop them."""
