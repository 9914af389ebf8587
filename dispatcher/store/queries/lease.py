"""The lease, which says who may write, and the database's position in its own history.

A dispatcher that takes the lead begins an epoch, and every transaction counts one commit. An agent remembers
the newest position that it saw, and so can tell when the database has been replaced.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, bindparam, select

from dispatcher.api.agents import Position
from dispatcher.store.connection.database import Database
from dispatcher.store.schema.tables import epochs, lease

_COUNT_COMMIT = lease.update().values(commits=lease.c.commits + 1)
_COUNT_OUR_COMMIT = _COUNT_COMMIT.where(
    lease.c.epoch == bindparam("our_epoch"), lease.c.commits >= bindparam("at_least")
)
_POSITION = select(lease.c.database_id, lease.c.epoch, lease.c.commits)


class Deposed(Exception):
    """This dispatcher no longer holds the lease, so it may not write."""


class Lease:
    """The right to write. Taking it fences the previous holder, whose transactions fail from then on."""

    def __init__(self, database: Database, now: float) -> None:
        self._database = database
        with leaseless_transaction(database) as connection:
            before = position(connection)
            # The epoch comes from the clock, so that a restored copy does not repeat the epochs that it lost.
            self.epoch = max(before.epoch + 1, int(now * 1000))
            connection.execute(lease.update().values(epoch=self.epoch))
            connection.execute(epochs.insert().values(epoch=self.epoch, commits_before=before.commit - 1))
        self._commits_at_least = before.commit

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        ours = {"our_epoch": self.epoch, "at_least": self._commits_at_least}
        with self._database.transaction() as connection:
            # Reading the row would not fence: the lease could be taken between that and the commit.
            if connection.execute(_COUNT_OUR_COMMIT, ours).rowcount != 1:
                raise Deposed("the database has been taken over, recovered, or replaced by an older copy")
            yield connection
        self._commits_at_least += 1

    def mark_alive(self, now: float) -> None:
        """Records that the holder was running. It counts as no commit, so agents have nothing to store."""
        with self._database.transaction() as connection:
            connection.execute(lease.update().where(lease.c.epoch == self.epoch).values(alive_at=now))


@contextmanager
def leaseless_transaction(database: Database) -> Iterator[Connection]:
    """A transaction for a process that is not the leader.

    It counts as a commit, and leaves the lease alone.
    """
    with database.transaction() as connection:
        connection.execute(_COUNT_COMMIT)
        yield connection


def position(connection: Connection) -> Position:
    row = connection.execute(_POSITION).one()
    return Position(database_id=row.database_id, epoch=row.epoch, commit=row.commits)


def has_reached(connection: Connection, seen: Position) -> bool:
    """Whether `seen` is in this database's history.

    Comparing commit counts is not enough, because the count of a restored copy catches up in time.
    """
    current = position(connection)
    if seen.database_id != current.database_id or seen.epoch > current.epoch:
        return False
    since = connection.execute(
        select(epochs).where(epochs.c.epoch >= seen.epoch).order_by(epochs.c.epoch).limit(2)
    ).all()
    if since[0].epoch != seen.epoch:
        return False
    last_of_epoch: int = since[1].commits_before if len(since) > 1 else current.commit
    return seen.commit <= last_of_epoch
