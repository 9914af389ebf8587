"""The plain values that all other packages share: jobs, queues, clusters and nodes.

Times are seconds since the epoch.
"""
