"""Reports on past jobs: usage, and export as a scenario."""
