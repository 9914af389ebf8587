"""SQLite: one file, and a lock that goes with its process."""

from __future__ import annotations

import fcntl
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import IO, Any

from sqlalchemy import URL, Connection, Engine, create_engine, event

_BUSY_SECONDS = 10  # how long a commit waits for another program that is writing


def sqlite_url(path: Path) -> URL:
    return URL.create("sqlite", database=str(path))


class Sqlite:
    allows_standby = False

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._lock: IO[str] | None = None
        # Another connection's commit empties a cache, so the writer keeps one of its own.
        self.writer = _engine(path, connections=1, cache_kib=64_000)
        self.reader = _engine(path, connections=8, cache_kib=2_000)

    @property
    def locked(self) -> bool:
        return self._lock is not None

    def try_lock(self) -> bool:
        # A file of its own: closing any descriptor of the database would drop SQLite's locks on it.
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
        with closing(self.writer.raw_connection()) as raw:  # this cannot be set inside a transaction
            raw.cursor().execute("PRAGMA journal_mode = WAL")


def _engine(path: Path, connections: int, cache_kib: int) -> Engine:
    engine = create_engine(
        sqlite_url(path),
        # The driver would begin transactions only for writes, leaving out reads and migrations.
        connect_args={"isolation_level": None, "timeout": _BUSY_SECONDS, "cached_statements": 32},
        hide_parameters=True,  # specs hold users' secrets
        pool_size=connections,
    )

    @event.listens_for(engine, "do_connect")
    def create_privately(*_: Any) -> None:
        if not path.exists():
            path.touch(mode=0o600)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: Any) -> None:
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA temp_store = MEMORY")  # a statement of many rows keeps a journal there
        connection.execute(f"PRAGMA cache_size = -{cache_kib}")

    event.listen(engine, "begin", _begin)
    return engine


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN")
