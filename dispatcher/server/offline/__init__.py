"""Admin commands that work directly on the database, when there is no dispatcher or no token."""
