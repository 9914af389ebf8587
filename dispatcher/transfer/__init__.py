"""Moves folders between a disk and the dispatcher, for clients and agents alike. Everything here blocks."""
