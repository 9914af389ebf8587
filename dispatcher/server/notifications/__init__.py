"""Sends the messages that commits have put in the outbox."""
