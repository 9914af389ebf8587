"""SQL, which is the truth. One `Writer` changes it; queries are functions of a connection."""
