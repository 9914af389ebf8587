"""Writing and reading decisions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, Table, exists, func, select, tuple_, union

from dispatcher.model.decisions import Decision
from dispatcher.store import bulk, rows
from dispatcher.store.tables import candidates, decisions, victims


@dataclass(frozen=True, slots=True)
class AuditFilter:
    job: str | None = None  # also as a victim, and as the claimant of another job's room
    queues: Collection[str] | None = None
    cluster: str | None = None
    since: float | None = None
    until: float | None = None
    concerning: Collection[str] | None = None  # queues whose job is the subject or a victim


def add_decisions(connection: Connection, made: Sequence[Decision]) -> None:
    if not made:
        return
    last_id = connection.scalar(select(func.max(decisions.c.id))) or 0
    numbered = list(enumerate(made, last_id + 1))
    bulk.insert(connection, decisions, [rows.decision_row(*pair) for pair in numbered])
    bulk.insert(
        connection,
        candidates,
        [rows.candidate_row(n, *placed) for n, d in numbered for placed in enumerate(d.candidates)],
    )
    bulk.insert(
        connection,
        victims,
        [rows.victim_row(n, *placed) for n, d in numbered for placed in enumerate(d.victims)],
    )


def list_decisions(
    connection: Connection, chosen: AuditFilter, after: int | None, limit: int
) -> list[tuple[int, Decision]]:
    """A page of decisions and their ids, oldest first, that follows the one whose id is `after`."""
    order = (decisions.c.time, decisions.c.id)
    query = select(decisions).where(*_conditions(chosen)).order_by(*order).limit(limit)
    if after is not None:
        time = connection.scalar(select(decisions.c.time).where(decisions.c.id == after))
        pruned = time is None
        query = query.where(decisions.c.id > after if pruned else tuple_(*order) > (time, after))
    page = connection.execute(query).all()
    ids = [row.id for row in page]
    considered, evicted = _details(connection, candidates, ids), _details(connection, victims, ids)
    return [(row.id, rows.decision_from(row, considered[row.id], evicted[row.id])) for row in page]


def _conditions(chosen: AuditFilter) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    if chosen.job is not None:
        about_job = union(
            select(decisions.c.id).where(decisions.c.job_id == chosen.job).correlate(None),
            select(decisions.c.id).where(decisions.c.claimant_id == chosen.job).correlate(None),
            select(victims.c.decision_id).where(victims.c.job_id == chosen.job),
        )
        conditions.append(decisions.c.id.in_(about_job))
    if chosen.queues is not None:
        conditions.append(decisions.c.queue.in_(chosen.queues))
    if chosen.cluster is not None:
        conditions.append(decisions.c.cluster == chosen.cluster)
    if chosen.since is not None:
        conditions.append(decisions.c.time >= chosen.since)
    if chosen.until is not None:
        conditions.append(decisions.c.time < chosen.until)
    if chosen.concerning is not None:
        as_victim = exists().where(
            victims.c.decision_id == decisions.c.id, victims.c.queue.in_(chosen.concerning)
        )
        conditions.append(decisions.c.queue.in_(chosen.concerning) | as_victim)
    return conditions


def _details(connection: Connection, table: Table, ids: Sequence[int]) -> dict[int, list[rows.AnyRow]]:
    details = defaultdict(list)
    query = select(table).where(table.c.decision_id.in_(ids)).order_by(table.c.decision_id, table.c.place)
    for row in connection.execute(query):
        details[row.decision_id].append(row)
    return details
