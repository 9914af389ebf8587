"""A file for each page: it gathers what its template shows."""
