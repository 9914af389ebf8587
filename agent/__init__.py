"""A cluster's agent: the stream to the dispatcher, one reconciler, and a backend for each type of cluster."""
