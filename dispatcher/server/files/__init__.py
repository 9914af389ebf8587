"""Uploads, outputs and whole logs, which are kept outside the database."""
