"""What differs between kinds of database: how to connect, and how one dispatcher keeps others out."""

from __future__ import annotations

from typing import Protocol

from sqlalchemy import Engine


class Dialect(Protocol):
    name: str  # for messages, so with no password
    allows_standby: bool
    writer: Engine
    reader: Engine  # each of its transactions sees one snapshot

    @property
    def locked(self) -> bool:
        """Whether the lock is still ours. It only chooses the leader: it is the lease that fences."""

    def try_lock(self) -> bool: ...

    def unlock(self) -> None: ...

    def prepare(self) -> None:
        """Makes the database ready for the lock's holder to write."""
