"""A browser's session, and the credentials in its cookie. `sessions.py` is the way in."""
