"""Adoption: the agent queues the workloads that are created in its cluster, and shows their jobs in them.

`holds` says how each kind is kept from running, and `webhook` applies that as an object is created. `watcher`
finds the objects, `workloads` brings one object and its job into agreement, and `adopter` drives that.
"""
