"""Reservations for large jobs, and which other jobs may use the reserved room meanwhile."""
