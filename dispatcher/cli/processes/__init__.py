"""The commands that keep running: `run`, `serve` and `up`."""
