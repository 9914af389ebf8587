"""Stores the last lines of pods' logs, so that they can be read after the pods are gone."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import Connection, exists, select

from dispatcher.model.logs import Tail
from dispatcher.store import bulk
from dispatcher.store.schema.documents import POD
from dispatcher.store.schema.tables import attempts, log_tails


def add_tails(
    connection: Connection, cluster: str, tails: Mapping[str, Sequence[Tail]], node: str = ""
) -> None:
    """Stores tails only for that cluster's attempts, once for each, so that no agent can fill the table.

    The agent of a single node adds those of its own pods.
    """
    kept = (
        _of_node(connection, cluster, node, tails) if node else _first_of_attempts(connection, cluster, tails)
    )
    rows = [
        {"attempt_id": attempt, "pod": t.pod, "data": t.data, "ends": json.dumps(t.ends), "cut": t.cut}
        for attempt, t in kept
    ]
    bulk.insert_missing(connection, log_tails, rows)


def _first_of_attempts(
    connection: Connection, cluster: str, tails: Mapping[str, Sequence[Tail]]
) -> Iterator[tuple[str, Tail]]:
    stored = exists().where(log_tails.c.attempt_id == attempts.c.id)
    known = select(attempts.c.id, attempts.c.cluster).where(attempts.c.id.in_(tails), ~stored)
    for attempt, its_cluster in connection.execute(known).all():
        yield from ((attempt, tail) for tail in tails[attempt] if its_cluster == cluster)


def _of_node(
    connection: Connection, cluster: str, node: str, tails: Mapping[str, Sequence[Tail]]
) -> Iterator[tuple[str, Tail]]:
    known = select(attempts.c.id, attempts.c.cluster, attempts.c.pods).where(attempts.c.id.in_(tails))
    for attempt, its_cluster, pods in connection.execute(known).all():
        # A pod that an elastic gang lost may have come back on another node, and the later one counts.
        node_of = {pod.name: pod.node for pod in map(POD.load, pods)} if its_cluster == cluster else {}
        yield from ((attempt, tail) for tail in tails[attempt] if node_of.get(tail.pod) == node)


def read_tails(connection: Connection, attempt: str) -> list[Tail]:
    found = connection.execute(select(log_tails).filter_by(attempt_id=attempt))
    return [Tail(row.pod, row.data, tuple(row.ends), row.cut) for row in found]
