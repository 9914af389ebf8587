"""Chooses the nodes for a gang's pods on one cluster."""
