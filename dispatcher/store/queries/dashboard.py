"""Lists jobs and decisions for the dashboard, newest first, at a cost that does not grow with history.

Each list comes with the key to pass as `before` for the next page, or None at the end. If a filter has no
index, one page searches only `ROWS_SEARCHED` rows, so it may be short although more pages follow.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sqlalchemy import ColumnElement, Connection, func, select, tuple_

from dispatcher.api.views import JobSummary
from dispatcher.model.decisions import Decision
from dispatcher.model.states import JobState
from dispatcher.store import bulk
from dispatcher.store.queries.audit import AuditFilter, audit_conditions, decisions_of
from dispatcher.store.queries.jobs import SUMMARIES, JobFilter, job_conditions, summaries_of
from dispatcher.store.schema.tables import decisions, jobs

ROWS_SEARCHED = 200_000


@dataclass(frozen=True, slots=True)
class JobSearch:
    chosen: JobFilter
    name: str = ""  # Part of a job's name, or a job's whole id.
    cluster: str = ""


def newest_jobs(
    connection: Connection, search: JobSearch, before: int | None, limit: int
) -> tuple[list[JobSummary], int | None]:
    end = (connection.scalar(select(func.max(jobs.c.seq))) or 0) + 1
    end = min(before or end, end)
    only_live = search.chosen.states and not any(state.final for state in search.chosen.states)
    start = 0 if only_live else end - ROWS_SEARCHED
    query = SUMMARIES.where(jobs.c.seq >= start, jobs.c.seq < end, *_conditions(search))
    found = connection.execute(query.order_by(jobs.c.seq.desc()).limit(limit + 1)).all()
    if len(found) > limit:
        return summaries_of(connection, found[:limit]), found[limit - 1].seq
    unsearched = connection.execute(select(jobs.c.seq).where(jobs.c.seq < start).limit(1)).first()
    return summaries_of(connection, found), start if unsearched else None


def count_by_state(connection: Connection, search: JobSearch) -> tuple[Counter[JobState], bool]:
    """Counts the jobs that match in all but their state, and says whether that is all of them.

    Every live job is counted, and the finished ones among the newest `ROWS_SEARCHED` jobs.
    """
    start = (connection.scalar(select(func.max(jobs.c.seq))) or 0) + 1 - ROWS_SEARCHED
    counts: Counter[JobState] = Counter()
    for final in (False, True):
        chosen = replace(search.chosen, states=[state for state in JobState if state.final is final])
        query = select(jobs.c.state, func.count()).where(*_conditions(replace(search, chosen=chosen)))
        query = query.where(jobs.c.seq >= start) if final else query
        counts.update({JobState(state): n for state, n in connection.execute(query.group_by(jobs.c.state))})
    older = select(jobs.c.seq).where(~jobs.c.live, jobs.c.seq < start).limit(1)
    return counts, connection.execute(older).first() is None


def _conditions(search: JobSearch) -> list[ColumnElement[bool]]:
    conditions = job_conditions(search.chosen)
    if search.name:
        conditions.append(jobs.c.name.icontains(search.name, autoescape=True) | (jobs.c.id == search.name))
    if search.cluster:
        conditions.append(jobs.c.cluster == search.cluster)
    return conditions


def newest_decisions(
    connection: Connection, chosen: AuditFilter, kind: str, before: int | None, limit: int
) -> tuple[list[tuple[int, Decision]], int | None]:
    key, order = tuple_(decisions.c.time, decisions.c.id), (decisions.c.time.desc(), decisions.c.id.desc())
    period = audit_conditions(AuditFilter(since=chosen.since, until=chosen.until))
    if before is not None:
        time = connection.scalar(select(decisions.c.time).where(decisions.c.id == before))
        pruned = time is None
        period.append(decisions.c.id < before if pruned else key < (time, before))
    query = select(decisions).where(*period, *audit_conditions(chosen))
    if kind:
        query = query.where(decisions.c.kind == kind)
    edge = None
    if chosen.job is None and (kind or chosen.concerning is not None):
        keys = select(decisions.c.time, decisions.c.id).where(*period).order_by(*order)
        if edge := connection.execute(keys.offset(ROWS_SEARCHED).limit(1)).first():
            query = query.where(key >= tuple(edge))
    found = decisions_of(connection, query.order_by(*order).limit(limit + 1))
    if len(found) > limit:
        return found[:limit], found[limit - 1][0]
    return found, edge.id if edge else None


def job_names(connection: Connection, ids: Sequence[str], queues: Collection[str] | None) -> dict[str, str]:
    """The name of each of these jobs, by id. Jobs outside `queues` are left out."""
    named = select(jobs.c.id, jobs.c.name, jobs.c.queue)
    return {
        job_id: name
        for part in bulk.chunks(ids)
        for job_id, name, queue in connection.execute(named.where(jobs.c.id.in_(part)))
        if queues is None or queue in queues
    }
