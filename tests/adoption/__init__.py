"""Workloads that are created in real control planes, and adopted from there."""
