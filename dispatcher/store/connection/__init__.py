"""Connecting to SQLite or PostgreSQL."""
