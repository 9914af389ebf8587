"""The waiting jobs, grouped so that a cycle's cost does not grow with their number."""
