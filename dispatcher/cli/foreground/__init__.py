"""The work of the commands that keep running: `run`, `wait`, `serve` and `up`."""
