"""OpenID Connect, for the server and its clients. Its libraries are slow to load, so import it late."""
