"""Describes queues, clusters, nodes and silent jobs. Nothing here changes the state."""
