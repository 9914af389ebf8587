"""SQLite. The database is one file, and the leader's lock is a file lock that ends with its process."""

from __future__ import annotations

import fcntl
import json
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from sqlalchemy import URL, Connection, Engine, create_engine, event

_BUSY_SECONDS = 10  # How long a commit waits for another program that is writing.


def sqlite_url(path: Path) -> URL:
    return URL.create("sqlite", database=str(path))


class Sqlite:
    allows_standby = False

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._lock: IO[str] | None = None
        # A connection drops its page cache when another one commits. So all writes use one connection, with a
        # large cache.
        self.writer = _engine(path, connections=1, cache_kib=16_000)
        self.reader = _engine(path, connections=8, cache_kib=2_000)

    @property
    def locked(self) -> bool:
        return self._lock is not None

    def try_lock(self) -> bool:
        # The lock is a separate file, because closing any descriptor of the database's file would drop
        # SQLite's own locks on it.
        lock = Path(f"{self.name}.lock").open("a")  # noqa: SIM115 (`unlock` closes it)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            lock.close()
            return False
        self._lock = lock
        return True

    def unlock(self) -> None:
        if self._lock is not None:
            self._lock.close()
            self._lock = None

    def prepare(self) -> None:
        # The journal mode cannot be set inside a transaction.
        with closing(self.writer.raw_connection()) as raw:
            raw.cursor().execute("PRAGMA journal_mode = WAL")


def _engine(path: Path, connections: int, cache_kib: int) -> Engine:
    engine = create_engine(
        sqlite_url(path),
        json_deserializer=_parse_json,
        # The driver would begin transactions only for writes, and not for reads or migrations. So `_begin`
        # does it instead.
        connect_args={"isolation_level": None, "timeout": _BUSY_SECONDS, "cached_statements": 32},
        hide_parameters=True,  # Specs hold users' secrets, which must stay out of errors.
        pool_size=connections,
        max_overflow=12,  # The server has more threads that read than it keeps connections for.
    )

    @event.listens_for(engine, "do_connect")
    def create_privately(*_: Any) -> None:
        if not path.exists():
            path.touch(mode=0o600)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA foreign_keys = ON")
        # A statement of many rows keeps its journal in the temporary store.
        connection.execute("PRAGMA temp_store = MEMORY")
        connection.execute(f"PRAGMA cache_size = -{cache_kib}")

    event.listen(engine, "begin", _begin)
    return engine


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN")


def _parse_json(text: str) -> object:
    """Most rows of the audit have four empty mappings, and parsing them took a quarter of a read."""
    return {} if text == "{}" else json.loads(text)
