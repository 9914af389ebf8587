"""What the agent must remember across restarts."""
