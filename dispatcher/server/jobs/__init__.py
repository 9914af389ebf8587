"""Submitting, selecting and watching jobs."""
