"""The local backend: pods are processes on the agent's machine. docs/local-clusters.md describes it."""
