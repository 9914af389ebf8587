"""Who may be evicted for a waiting job, and which of them are."""
