"""What is known of this database being a restored copy, and of an admin having accepted that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass

from sqlalchemy import Connection, exists, select

from dispatcher.api.agents import Position
from dispatcher.store.connection import bulk
from dispatcher.store.queries.lease import has_reached, position
from dispatcher.store.schema.codecs import to_json
from dispatcher.store.schema.tables import attempts, doubts, epochs


@dataclass(frozen=True, slots=True)
class Doubt:
    """An agent has seen what this database has not."""

    seen: Position
    older_copy: bool  # false: it has seen another database altogether
    settled: bool = False  # by `recover`


def doubt_of(connection: Connection, cluster: str, seen: Position) -> Doubt | None:
    if has_reached(connection, seen):
        return None
    stored = load_doubts(connection).get(cluster)
    if stored and stored.seen == seen:
        return stored
    current = position(connection)
    older_copy = seen.database_id == current.database_id
    # A recovery also answers the agents that were away at the time.
    since = exists().where(epochs.c.recovered, epochs.c.epoch > min(seen.epoch, current.epoch))
    return Doubt(seen, older_copy, settled=older_copy and bool(connection.scalar(select(since))))


def load_doubts(connection: Connection) -> dict[str, Doubt]:
    return {
        row.cluster: Doubt(Position(*row.seen), row.older_copy, row.settled)
        for row in connection.execute(select(doubts).order_by(doubts.c.cluster))
    }


def write_doubts(connection: Connection, changed: Mapping[str, Doubt | None]) -> None:
    kept = [
        {"cluster": name, "seen": to_json(astuple(d.seen)), "older_copy": d.older_copy, "settled": d.settled}
        for name, d in changed.items()
        if d
    ]
    bulk.upsert(connection, doubts, kept)
    bulk.delete(connection, doubts.c.cluster, [name for name, doubt in changed.items() if doubt is None])


def mark_recovered(connection: Connection) -> int:
    """Settles every doubt. Returns how many attempts are live, which their clusters must now confirm."""
    connection.execute(doubts.update().values(settled=True))
    connection.execute(epochs.update().filter_by(epoch=position(connection).epoch).values(recovered=True))
    return connection.execute(attempts.update().where(attempts.c.live).values(unconfirmed=True)).rowcount


def unconfirmed_attempts(connection: Connection) -> set[str]:
    return set(connection.scalars(select(attempts.c.id).where(attempts.c.live, attempts.c.unconfirmed)))


def confirm_attempts(connection: Connection, ids: Sequence[str]) -> None:
    for part in bulk.chunks(ids):
        connection.execute(attempts.update().where(attempts.c.id.in_(part)).values(unconfirmed=False))
