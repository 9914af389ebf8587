"""The files that the agent and its supervisors share. Supervisors import this, so it imports nothing."""
