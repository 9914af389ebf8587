"""Writing and reading decisions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, bindparam, exists, func, select, tuple_, union

from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.store import bulk
from dispatcher.store.queries.candidates import candidates_of, store_candidates
from dispatcher.store.schema import rows
from dispatcher.store.schema.tables import decisions, jobs, victims

_LAST_ID = select(func.max(decisions.c.id))
# Each page of a long audit runs these, and building one with its ids takes longer than running it.
_NAMES = select(*jobs.c["id", "name", "queue"]).where(jobs.c.id.in_(bindparam("ids")))
_VICTIMS = select(victims).where(victims.c.decision_id.in_(bindparam("ids"))).order_by(*victims.primary_key)


@dataclass(frozen=True, slots=True)
class AuditFilter:
    # Matches decisions with this job as their subject, their claimant or one of their victims.
    job: str | None = None
    queues: Collection[str] | None = None
    cluster: str | None = None
    since: float | None = None
    until: float | None = None
    # Matches decisions whose subject or one of whose victims is a job of these queues.
    concerning: Collection[str] | None = None
    as_claimant: bool = True  # Whether `job` also matches the evictions that it caused.


def add_decisions(connection: Connection, made: Sequence[Decision]) -> None:
    if not made:
        return
    last_id = connection.scalar(_LAST_ID) or 0
    numbered = list(enumerate(made, last_id + 1))
    verdicts = iter(store_candidates(connection, [d.candidates for d in made if d.candidates]))
    bulk.insert(
        connection,
        decisions,
        [rows.decision_row(n, d, next(verdicts) if d.candidates else None) for n, d in numbered],
    )
    bulk.insert(
        connection,
        victims,
        [
            rows.victim_row(decision_id=n, place=place, victim=victim)
            for n, d in numbered
            for place, victim in enumerate(d.victims)
        ],
    )


def list_decisions(
    connection: Connection, chosen: AuditFilter, after: int | None, limit: int
) -> list[tuple[int, Decision]]:
    """A page of decisions and their ids, oldest first, that follows the one whose id is `after`."""
    order = (decisions.c.time, decisions.c.id)
    query = select(decisions).order_by(*order).limit(limit)
    if after is not None:
        time = connection.scalar(select(decisions.c.time).where(decisions.c.id == after))
        pruned = time is None
        query = query.where(decisions.c.id > after if pruned else tuple_(*order) > (time, after))
    if chosen.concerning is None or chosen.job is not None:
        return decisions_of(connection, query.where(*audit_conditions(chosen)))
    # A decision concerns a queue through its subject or a victim. Each has an index, but none covers both, so
    # the two are searched apart.
    ids = query.with_only_columns(decisions.c.id).where(*audit_conditions(replace(chosen, concerning=None)))
    as_victim = select(victims.c.decision_id).where(victims.c.queue.in_(chosen.concerning))
    ways = decisions.c.queue.in_(chosen.concerning), decisions.c.id.in_(as_victim)
    either = union(*(select(ids.where(way).subquery()) for way in ways))
    return decisions_of(connection, query.where(decisions.c.id.in_(either)))


def with_names(
    connection: Connection, listed: Sequence[Decision], queues: Collection[str] | None
) -> list[Decision]:
    """Adds to each decision the names of the jobs that it is about, as far as they are in `queues`."""
    about = [[each.job, each.claimant, *(victim.job for victim in each.victims)] for each in listed]
    names = {
        job: name
        for part in bulk.chunks(list({job for ids in about for job in ids if job}))
        for job, name, queue in connection.execute(_NAMES, {"ids": part}).all()
        if queues is None or queue in queues
    }
    for decision, ids in zip(listed, about, strict=True):
        decision.names = {job: names[job] for job in ids if job and job in names}
    return list(listed)


def changed_by_request(connection: Connection, request_key: str) -> set[str]:
    """The ids of the jobs that earlier calls with this key have changed."""
    return set(connection.scalars(select(decisions.c.job_id).where(decisions.c.request_key == request_key)))


def latest_decision(connection: Connection, job_id: str, kinds: Collection[DecisionKind]) -> Decision | None:
    """The newest decision of these kinds whose subject is the job."""
    query = select(decisions).where(decisions.c.job_id == job_id, decisions.c.kind.in_(kinds))
    found = decisions_of(connection, query.order_by(decisions.c.id.desc()).limit(1))
    return found[0][1] if found else None


def decisions_of(connection: Connection, query: Select[Any]) -> list[tuple[int, Decision]]:
    """Runs a query for whole rows of `decisions`, and returns each decision with its id."""
    page = connection.execute(query).all()
    considered = candidates_of(connection, [row.verdicts or {} for row in page])
    evicted = _victims_of(connection, [row.id for row in page])
    return [
        (row.id, rows.decision_from(row, candidates, evicted[row.id]))
        for row, candidates in zip(page, considered, strict=True)
    ]


def audit_conditions(chosen: AuditFilter) -> list[ColumnElement[bool]]:
    conditions: list[ColumnElement[bool]] = []
    if chosen.job is not None:
        as_claimant = select(decisions.c.id).where(decisions.c.claimant_id == chosen.job).correlate(None)
        about_job = union(
            select(decisions.c.id).where(decisions.c.job_id == chosen.job).correlate(None),
            *[as_claimant] * chosen.as_claimant,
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


def _victims_of(connection: Connection, ids: Sequence[int]) -> dict[int, list[bulk.AnyRow]]:
    found = defaultdict(list)
    for row in connection.execute(_VICTIMS, {"ids": ids}):
        found[row.decision_id].append(row)
    return found
