"""All that the engine knows, and the events that change it."""
