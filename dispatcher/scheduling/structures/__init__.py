"""Containers that know nothing of scheduling."""
