"""A real SQLite database whose commits can fail, and a view of what it has committed."""

import sqlite3
from contextlib import closing, contextmanager
from unittest.mock import patch

from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite


class Database:
    def __init__(self, world, path):
        self.on_commit = lambda: None
        self.full_until = 0.0
        self._world = world
        self._path = path

    @contextmanager
    def installed(self):
        with (
            closing(sqlite3.connect(self._path)) as self._reader,
            patch.object(SQLiteDialect_pysqlite, "do_commit", self._commit),
            patch.object(SQLiteDialect_pysqlite, "is_disconnect", self._note_error),
        ):
            self._reader.row_factory = sqlite3.Row
            yield

    def rows(self, query, *parameters):
        return self._reader.execute(query, parameters).fetchall()

    def _commit(self, connection):
        world = self._world
        if not world.process.alive or world.now < self.full_until or world.strikes("failed commit"):
            connection.rollback()
            raise _Injected("database or disk is full")
        connection.commit()
        self.on_commit()
        if world.strikes("commit reported as failed"):
            raise _Injected("disk I/O error")

    def _note_error(self, error, connection, cursor):
        """SQLAlchemy asks this of every error, which the server would take for a fault of the disk."""
        self._world.require(isinstance(error, _Injected), f"the database refused a statement: {error!r}")
        return False


class _Injected(sqlite3.OperationalError):
    pass
