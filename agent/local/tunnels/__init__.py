"""Commands in local pods, and connections to their ports."""
