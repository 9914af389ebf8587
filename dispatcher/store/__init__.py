"""The SQL database, from which the dispatcher can always rebuild its state.

`batches` commits the engine's changes, `queries` reads and writes by topic, `schema` has the tables and
stored forms, `bulk` handles many rows at once, and `connection` opens SQLite or PostgreSQL. Every query is a
function whose first argument is a connection.
"""
