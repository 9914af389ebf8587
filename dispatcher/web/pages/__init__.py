"""The dashboard's pages, and signing in to them. Each file gathers the values that its template shows."""
