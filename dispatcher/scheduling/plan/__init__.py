"""Decisions that have been worked out and not yet carried out."""
