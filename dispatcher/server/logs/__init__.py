"""Pods' output, on its way from an agent to a caller."""
