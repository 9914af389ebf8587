"""What differs between SQLite and PostgreSQL: how to connect, and how a dispatcher locks others out."""

from __future__ import annotations

from typing import Protocol

from sqlalchemy import Engine


class Dialect(Protocol):
    name: str  # Names the database in messages, so it has no password.
    allows_standby: bool
    writer: Engine
    reader: Engine  # Each of its transactions sees one snapshot.

    @property
    def locked(self) -> bool:
        """Whether this process still holds the lock.

        The lock only chooses the leader. The lease, in `queries.lease`, is what stops a former leader's
        writes.
        """

    def try_lock(self) -> bool: ...

    def unlock(self) -> None: ...

    def prepare(self) -> None:
        """Makes the database ready for the lock's holder to write."""
