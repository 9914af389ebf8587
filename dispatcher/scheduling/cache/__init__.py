"""The clusters and allocations as the engine sees them, in forms that are quick to search."""
