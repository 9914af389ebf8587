"""Stores the last lines of pods' logs, so that they can be read after the pods are gone."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, exists, select

from dispatcher.model.logs import Tail
from dispatcher.store import bulk
from dispatcher.store.schema.tables import attempts, log_tails


def add_tails(connection: Connection, cluster: str, tails: Mapping[str, Sequence[Tail]]) -> None:
    """Stores tails only for that cluster's attempts, once for each, so that no agent can fill the table."""
    stored = exists().where(log_tails.c.attempt_id == attempts.c.id)
    known = select(attempts.c.id, attempts.c.cluster).where(attempts.c.id.in_(tails), ~stored)
    rows = [
        {"attempt_id": attempt, "pod": t.pod, "data": t.data, "ends": json.dumps(t.ends), "cut": t.cut}
        for attempt, its_cluster in connection.execute(known).all()
        if its_cluster == cluster
        for t in tails[attempt]
    ]
    bulk.insert_missing(connection, log_tails, rows)


def read_tails(connection: Connection, attempt: str) -> list[Tail]:
    found = connection.execute(select(log_tails).filter_by(attempt_id=attempt))
    return [Tail(row.pod, row.data, tuple(row.ends), row.cut) for row in found]
