"""Kubernetes manifests as jobs: `kinds` holds the table, `workloads` reads, and `plan` serves the agent."""
