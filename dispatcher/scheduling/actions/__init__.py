"""The steps of a scheduling cycle."""
