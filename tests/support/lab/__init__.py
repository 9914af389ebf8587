"""Hosts in namespaces of their own, for `make test-lab`. It needs root."""
