"""The dashboard's pages. Each file gathers the values that its template shows."""
