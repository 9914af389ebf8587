"""Kubernetes manifests as jobs.

`kinds` lists the known kinds, `workloads` reads manifests into a job, and `plan` works out what an agent
creates for it.
"""
