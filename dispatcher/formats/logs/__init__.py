"""Pods' output, as a terminal, a page or a file shows it."""
