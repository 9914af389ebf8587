"""Settings and small helpers that the rest of the server shares."""
