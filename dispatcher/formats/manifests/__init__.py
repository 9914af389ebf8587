"""Kubernetes manifests as jobs.

`kinds` lists the known kinds, and `composition` finds a job's objects and pods. From those, `workloads` makes
the job that is submitted, and `plan` what an agent creates for it.
"""
