"""The local backend: pods are processes on the agent's machine. See docs/reference/local-clusters.md."""
