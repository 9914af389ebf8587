"""Runs a scenario through the service's engine, on a virtual clock and virtual clusters."""
