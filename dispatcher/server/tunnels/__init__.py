"""Commands in running pods and connections to their ports, relayed between callers and agents."""
