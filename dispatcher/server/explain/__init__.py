"""Answers to why a job waits, when it will start, and what a change would do."""
