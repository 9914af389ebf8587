"""Detects that the database is a restored or different copy, and records that an admin accepted it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, exists, select

from dispatcher.api.agents import Position
from dispatcher.store import bulk
from dispatcher.store.queries.lease import has_reached, position
from dispatcher.store.schema.codecs import to_json
from dispatcher.store.schema.tables import attempts, doubts, epochs


@dataclass(frozen=True, slots=True)
class Mismatch:
    """An agent has seen commits that this database lacks. These are stored in the table `doubts`."""

    seen: Position
    older_copy: bool  # False if the agent has seen another database altogether.
    settled: bool = False  # Whether an admin has accepted it with `dispatcher recover`.


def find_mismatch(connection: Connection, agent_key: str, seen: Position) -> Mismatch | None:
    if has_reached(connection, seen):
        return None
    stored = load_mismatches(connection).get(agent_key)
    if stored and stored.seen == seen:
        return stored
    current = position(connection)
    older_copy = seen.database_id == current.database_id
    # A recovery also settles the mismatches of agents that were disconnected at the time.
    since = exists().where(epochs.c.recovered, epochs.c.epoch > min(seen.epoch, current.epoch))
    return Mismatch(seen, older_copy, settled=older_copy and bool(connection.scalar(select(since))))


def load_mismatches(connection: Connection) -> dict[str, Mismatch]:
    return {
        row.cluster: Mismatch(seen=_position_from(row.seen), older_copy=row.older_copy, settled=row.settled)
        for row in connection.execute(select(doubts).order_by(doubts.c.cluster))
    }


def write_mismatches(connection: Connection, changed: Mapping[str, Mismatch | None]) -> None:
    kept = [
        {"cluster": name, "seen": _position_text(d.seen), "older_copy": d.older_copy, "settled": d.settled}
        for name, d in changed.items()
        if d
    ]
    bulk.upsert(connection, doubts, kept)
    bulk.delete(
        connection, doubts.c.cluster, [name for name, mismatch in changed.items() if mismatch is None]
    )


def _position_text(seen: Position) -> str:
    return to_json([seen.database_id, seen.epoch, seen.commit])


def _position_from(stored: Sequence[Any]) -> Position:
    database_id, epoch, commit = stored
    return Position(database_id=database_id, epoch=epoch, commit=commit)


def mark_recovered(connection: Connection) -> int:
    """Settles every mismatch. Returns how many attempts are live, which their clusters must now confirm."""
    connection.execute(doubts.update().values(settled=True))
    connection.execute(epochs.update().filter_by(epoch=position(connection).epoch).values(recovered=True))
    return connection.execute(attempts.update().where(attempts.c.live).values(unconfirmed=True)).rowcount


def unconfirmed_attempts(connection: Connection) -> set[str]:
    return set(connection.scalars(select(attempts.c.id).where(attempts.c.live, attempts.c.unconfirmed)))


def confirm_attempts(connection: Connection, ids: Sequence[str]) -> None:
    for part in bulk.chunks(ids):
        connection.execute(attempts.update().where(attempts.c.id.in_(part)).values(unconfirmed=False))
