"""PostgreSQL. The leader's lock is held by a session, which the server ends once it has been idle too long.

So a leader that dies frees the lock at once, and one that freezes frees it after `SILENCE_SECONDS`. No two
machines' clocks are ever compared.
"""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from typing import Any

from sqlalchemy import URL, Connection, Engine, create_engine, event, text
from sqlalchemy.exc import SQLAlchemyError

from dispatcher.model.errors import Refusal

SILENCE_SECONDS = 8.0

_OLDEST_VERSION = 14  # The first version with idle_session_timeout.
_PINGS_IN_SILENCE = 8
_LOCK_CLASS = int.from_bytes(b"dspt")

# The URL may override these. Without them, a call to a server that has vanished would hang for many minutes.
_CONNECTION = {
    "connect_timeout": "5",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "15000",
    "application_name": "dispatcher",
}
_SESSION = """
    SET lock_timeout = '10s';
    SET idle_in_transaction_session_timeout = '2min';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
# The lock and the timeout are set in one statement, so that the lock is never held without the timeout.
_TRY_LOCK = text("""
    SELECT set_config('idle_session_timeout', :timeout, false)
    WHERE pg_try_advisory_lock(:class, hashtext(coalesce(current_schema(), '')))
""")
# A former leader's session has to be ended explicitly, because none of the server's timeouts fires while it
# waits for the rest of a statement.
_END_OTHER_WRITERS = text("""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE relation = to_regclass('lease') AND mode = 'RowExclusiveLock'
      AND datname = current_database() AND usename = session_user
""")


class Postgres:
    allows_standby = True

    def __init__(self, url: URL) -> None:
        self.name = str(URL.create("postgresql", url.username, None, url.host, url.port, url.database))
        self._lock: _Lock | None = None
        self.writer = create_engine(
            url.set(drivername="postgresql+psycopg", query={**_CONNECTION, **url.query}),
            # Few of our large statements are ever repeated, so preparing them would only fill memory.
            connect_args={"client_encoding": "utf8", "prepare_threshold": None},
            isolation_level="READ COMMITTED",
            hide_parameters=True,  # Specs hold users' secrets, which must stay out of errors.
            pool_size=8,
            max_overflow=13,  # Together, one for each of the server's threads.
            pool_pre_ping=True,
        )
        self.reader: Engine = self.writer.execution_options(isolation_level="REPEATABLE READ")
        event.listen(self.writer, "connect", self._configure)

    @property
    def locked(self) -> bool:
        lock = self._lock
        return lock is not None and time.monotonic() < lock.held_until

    def try_lock(self) -> bool:
        connection = self.writer.connect().execution_options(isolation_level="AUTOCOMMIT")
        asked_at = time.monotonic()
        try:
            arguments = {"timeout": f"{SILENCE_SECONDS}s", "class": _LOCK_CLASS}
            if connection.execute(_TRY_LOCK, arguments).first():
                connection.detach()  # Once it is out of the pool, closing it ends the session.
                self._lock = _Lock(connection, asked_at)
        finally:
            if self._lock is None:
                connection.close()
        return self._lock is not None

    def unlock(self) -> None:
        lock, self._lock = self._lock, None
        if lock is not None:
            lock.release()

    def prepare(self) -> None:
        """Ends the session of a former leader that froze or was cut off while it held the lease's row."""
        with self.writer.connect() as connection:
            connection.execute(_END_OTHER_WRITERS)

    def _configure(self, connection: Any, _: Any) -> None:
        if connection.info.server_version < _OLDEST_VERSION * 10_000:
            raise Refusal(f"the server of {self.name} is too old; use PostgreSQL {_OLDEST_VERSION} or later")
        # In any other encoding, one job's name could fail a whole commit.
        if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            raise Refusal(f"the database {self.name} is in {encoding}; create one with the encoding UTF8")
        connection.execute(_SESSION)
        connection.commit()


class _Lock:
    """Pings the lock's session from a thread, so that a long migration or cycle does not lose the lock."""

    def __init__(self, connection: Connection, asked_at: float) -> None:
        self.held_until = asked_at + SILENCE_SECONDS
        self._connection = connection
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._keep, name="lock", daemon=True)
        self._thread.start()

    def release(self) -> None:
        self._released.set()
        self._thread.join(1)  # The wait is bounded, since a ping may be stuck on a server that is gone.

    def _keep(self) -> None:
        with suppress(SQLAlchemyError), self._connection as connection:
            while not self._released.wait(SILENCE_SECONDS / _PINGS_IN_SILENCE):
                asked_at = time.monotonic()
                connection.exec_driver_sql("SELECT 1")
                self.held_until = asked_at + SILENCE_SECONDS
            # Closing the connection frees the lock too, but only a moment after `close` returns.
            connection.exec_driver_sql("SELECT pg_advisory_unlock_all()")
        self.held_until = 0
