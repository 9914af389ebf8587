"""Keeps jobs off the nodes that have refused or failed them."""
