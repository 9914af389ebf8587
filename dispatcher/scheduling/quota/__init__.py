"""The queue tree: what each queue deserves and holds, and whose turn is next."""
