"""Reading what happened in a window of time, a page of jobs at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, func, select

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.specs import Terms
from dispatcher.model.states import AttemptState
from dispatcher.store import bulk
from dispatcher.store.queries.retention import pruned_until
from dispatcher.store.schema import rows
from dispatcher.store.schema.documents import POD, TERMS
from dispatcher.store.schema.tables import attempts, decisions, former_pods, jobs, labels, terms

_JOBS_IN_PAGE = 500
_TERMS_KEPT = 5_000  # The most terms that are cached from one page to the next.


@dataclass(frozen=True, slots=True)
class Window:
    """Selects the jobs that were live at some moment between `since` and `until`."""

    since: float
    until: float
    queues: Collection[str] | None = None
    only_started: bool = False


@dataclass(frozen=True, slots=True)
class JobHistory:
    job: Job
    attempts: list[Attempt]  # In the order of their numbers. A claim is left out, and no pod is.
    label: str  # The job's value of the label that was asked for.


class HistoryPages:
    """Reads a window's jobs. Pages follow `seq`, so a job that ends between two pages is still read once."""

    def __init__(self, window: Window, label: str | None = None) -> None:
        self.more = True
        self._window = window
        self._label = label
        self._seqs: range | None = None  # The `seq`s that are still to be read.
        self._terms: dict[str, Terms] = {}

    def read(self, connection: Connection) -> list[JobHistory]:
        seqs = self._seqs or _seqs_in(connection, self._window)
        page = connection.execute(_jobs_among(seqs, self._window).limit(_JOBS_IN_PAGE)).all()
        self._seqs = range(page[-1].seq + 1 if len(page) == _JOBS_IN_PAGE else seqs.stop, seqs.stop)
        self.more = bool(self._seqs)

        self._load_terms(connection, {row.terms_id for row in page})
        found = {job.id: job for job in rows.jobs_from([page], self._terms)}
        tried = defaultdict(list)
        query = select(attempts).where(attempts.c.job_id.in_(found)).order_by(attempts.c.number)
        for row in connection.execute(query):
            if row.state != AttemptState.CLAIMING:
                tried[row.job_id].append(rows.attempt_from(row, found[row.job_id].terms))
        _add_former_pods(connection, [attempt for each in tried.values() for attempt in each])
        values = _label_values(connection, self._label, {row.spec_id for row in page}) if self._label else {}
        return [JobHistory(found[row.id], tried[row.id], values.get(row.spec_id, "")) for row in page]

    def _load_terms(self, connection: Connection, ids: set[str]) -> None:
        if len(self._terms) > _TERMS_KEPT:
            self._terms.clear()
        stored = connection.execute(select(terms).where(terms.c.id.in_(ids - self._terms.keys())))
        self._terms.update((row.id, TERMS.load(row.terms)) for row in stored)


def _add_former_pods(connection: Connection, tried: list[Attempt]) -> None:
    elastic = {each.id: each for each in tried if each.pods and each.pods[-1].serial >= len(each.pods)}
    for ids in bulk.chunks(list(elastic)):
        for row in connection.execute(select(former_pods).where(former_pods.c.attempt_id.in_(ids))):
            elastic[row.attempt_id].pods.append(POD.load(row.pod))
    for attempt in elastic.values():
        attempt.pods.sort()


def _seqs_in(connection: Connection, window: Window) -> range:
    """A range of `seq`s that includes every job of the window."""
    # Adding 0 keeps the query planner from scanning all of history in the order of `seq`.
    finished = select(func.min(jobs.c.seq + 0)).where(jobs.c.finished_at >= window.since)
    live = select(func.min(jobs.c.seq)).where(jobs.c.live)
    firsts = [connection.scalar(query) for query in (live, finished)]
    end = (connection.scalar(select(func.max(jobs.c.seq))) or 0) + 1
    return range(min((first for first in firsts if first is not None), default=end), end)


def _jobs_among(seqs: range, window: Window) -> Select[*tuple[Any, ...]]:
    query = bulk.select_plain(jobs).where(
        jobs.c.seq.between(seqs.start, seqs.stop - 1),
        func.coalesce(jobs.c.finished_at, window.since) >= window.since,
        jobs.c.submitted_at < window.until,
    )
    if window.queues is not None:
        query = query.where(jobs.c.queue.in_(window.queues))
    if window.only_started:
        query = query.where(jobs.c.attempts > 0)
    return query.order_by(jobs.c.seq)


def _label_values(connection: Connection, key: str, spec_ids: Iterable[int]) -> dict[int, str]:
    query = select(labels.c.spec_id, labels.c.value).where(
        labels.c.spec_id.in_(spec_ids), labels.c.key == key
    )
    return {row.spec_id: row.value for row in connection.execute(query)}


def holds_of(connection: Connection, job_ids: Collection[str]) -> dict[str, list[tuple[float, bool]]]:
    """For each job, the times at which it was held (True) and released (False), in order."""
    query = select(decisions.c.job_id, decisions.c.time, decisions.c.kind).where(
        decisions.c.job_id.in_(job_ids),
        decisions.c.kind.in_([DecisionKind.HOLD.value, DecisionKind.RELEASE.value]),
    )
    holds = defaultdict(list)
    for job_id, time, kind in connection.execute(query.order_by(decisions.c.id)):
        holds[job_id].append((time, kind == DecisionKind.HOLD))
    return holds


def cluster_changes(
    connection: Connection, kinds: Iterable[DecisionKind], until: float
) -> list[tuple[float, str, DecisionKind]]:
    query = select(decisions.c.time, decisions.c.cluster, decisions.c.kind, decisions.c.nodes).where(
        decisions.c.job_id.is_(None),
        decisions.c.time < until,
        decisions.c.kind.in_([kind.value for kind in kinds]),
    )
    found = connection.execute(query.order_by(decisions.c.time, decisions.c.id))
    return [
        (time, cluster, DecisionKind(kind)) for time, cluster, kind, node in found if cluster and not node
    ]


def pruned_in(connection: Connection, window: Window) -> float | None:
    """When the last pruned job finished, or None if no pruned job can have been in the window."""
    last = pruned_until(connection)
    return last if last is not None and last >= window.since else None
