"""Commands in pods and connections to their ports: what a backend provides, and how callers reach that."""
