"""One module for each command or family of commands. `root.py` lists them."""
