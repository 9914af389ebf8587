"""Reading what happened in a window of time, a page of jobs at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, func, select

from dispatcher.model.decisions import Kind
from dispatcher.model.jobs import Attempt, Job
from dispatcher.store import bulk, rows
from dispatcher.store.documents import TERMS
from dispatcher.store.retention import pruned_until
from dispatcher.store.tables import attempts, decisions, jobs, labels, terms

_JOBS_IN_PAGE = 500


@dataclass(frozen=True, slots=True)
class Window:
    """The jobs that were live at some moment of it."""

    since: float
    until: float
    queues: Collection[str] | None = None
    only_started: bool = False


@dataclass(frozen=True, slots=True)
class Record:
    job: Job
    attempts: list[Attempt]  # by number; a claim is not among them
    label: str  # the value of the label that was asked for


def seqs_in(connection: Connection, window: Window) -> range:
    """All of its jobs are among these. Pages go by `seq`, so a job that ends meanwhile is still read once."""
    # Adding 0 keeps the planner from walking all of history in the order of `seq`.
    finished = select(func.min(jobs.c.seq + 0)).where(jobs.c.finished_at >= window.since)
    firsts = [
        connection.scalar(query) for query in (select(func.min(jobs.c.seq)).where(jobs.c.live), finished)
    ]
    end = (connection.scalar(select(func.max(jobs.c.seq))) or 0) + 1
    return range(min((first for first in firsts if first is not None), default=end), end)


def read_page(
    connection: Connection, window: Window, seqs: range, label: str | None = None
) -> tuple[list[Record], range]:
    """The window's first jobs among `seqs`, and the `seqs` that are left."""
    query = bulk.select_plain(jobs).where(
        jobs.c.seq.between(seqs.start, seqs.stop - 1),
        func.coalesce(jobs.c.finished_at, window.since) >= window.since,
        jobs.c.submitted_at < window.until,
    )
    if window.queues is not None:
        query = query.where(jobs.c.queue.in_(window.queues))
    if window.only_started:
        query = query.where(jobs.c.attempts > 0)
    page = connection.execute(query.order_by(jobs.c.seq).limit(_JOBS_IN_PAGE)).all()
    left = range(page[-1].seq + 1 if len(page) == _JOBS_IN_PAGE else seqs.stop, seqs.stop)

    stored = connection.execute(select(terms).where(terms.c.id.in_({row.terms_id for row in page})))
    shared = {row.id: TERMS.load(row.terms) for row in stored}
    found = {job.id: job for job in rows.jobs_from(page, shared)}
    tried = defaultdict(list)
    for row in connection.execute(
        select(attempts).where(attempts.c.job_id.in_(found)).order_by(attempts.c.number)
    ):
        if row.number <= found[row.job_id].attempts:
            tried[row.job_id].append(rows.attempt_from(row, found[row.job_id].terms))
    values = {} if label is None else _label_values(connection, label, {row.spec_id for row in page})
    return [Record(found[row.id], tried[row.id], values.get(row.spec_id, "")) for row in page], left


def _label_values(connection: Connection, key: str, spec_ids: Iterable[int]) -> dict[int, str]:
    query = select(labels.c.spec_id, labels.c.value).where(
        labels.c.spec_id.in_(spec_ids), labels.c.key == key
    )
    return {row.spec_id: row.value for row in connection.execute(query)}


def holds_of(connection: Connection, job_ids: Collection[str]) -> dict[str, list[tuple[float, bool]]]:
    """When each was held (true) and released, in order."""
    query = select(decisions.c.job_id, decisions.c.time, decisions.c.kind).where(
        decisions.c.job_id.in_(job_ids), decisions.c.kind.in_([Kind.HOLD.value, Kind.RELEASE.value])
    )
    holds = defaultdict(list)
    for job_id, time, kind in connection.execute(query.order_by(decisions.c.id)):
        holds[job_id].append((time, kind == Kind.HOLD))
    return holds


def cluster_changes(
    connection: Connection, kinds: Iterable[Kind], until: float
) -> list[tuple[float, str, Kind]]:
    query = select(decisions.c.time, decisions.c.cluster, decisions.c.kind).where(
        decisions.c.job_id.is_(None),
        decisions.c.time < until,
        decisions.c.kind.in_([kind.value for kind in kinds]),
    )
    found = connection.execute(query.order_by(decisions.c.time, decisions.c.id))
    return [(time, cluster, Kind(kind)) for time, cluster, kind in found if cluster]


def pruned_in(connection: Connection, window: Window) -> float | None:
    """When the last pruned job finished, if it may have been one of the window's."""
    last = pruned_until(connection)
    return last if last is not None and last >= window.since else None
