"""Uploads and outputs, moved through a container that the agent adds to each pod."""
