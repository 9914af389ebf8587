"""The loop that drives the engine and commits its decisions, while this dispatcher is the leader."""
