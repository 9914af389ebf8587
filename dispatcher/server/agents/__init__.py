"""The streams to the clusters' agents."""
