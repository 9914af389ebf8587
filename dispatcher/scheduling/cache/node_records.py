"""The nodes' records and the sweeps' tallies, with the indexes that are derived from them."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar
from zlib import crc32

from dispatcher.model.changes import Changes, Stored
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.node_records import Cordon, NodeRecord, SweepTally
from dispatcher.model.nodes import NodeId
from dispatcher.model.specs import Terms
from dispatcher.model.states import AttemptState
from dispatcher.scheduling.structures.timer_heap import TimerHeap

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")

NO_RECORD = NodeRecord()
_MOST_UNINDEXED = 2000  # Indexing more attempts than this in one step would keep a reader waiting.


def sweep_of(job: Job) -> str:
    """Jobs are of one sweep if one owner submitted them in one minute, alike but for a name's last number.

    The minute joins the jobs of a script's loop, but seldom a job with the run that mends its bug.
    """
    stem = job.name.rstrip("0123456789.")
    return f"{job.owner}/{_minute(job)}/{job.queue} {job.priority} {_digest(job.terms)} {stem}"


def owner_of(sweep: str) -> str:
    return sweep.rsplit("/", 2)[0]


def _minute(job: Job) -> int:
    return int(job.submitted_at // 60)


@lru_cache(maxsize=4096)
def _digest(terms: Terms) -> int:
    """Equal terms give the same number in every process, which `hash` and the order of a set do not."""
    durations = (terms.time_limit, terms.grace, terms.requeue_after_lost)
    parts = (
        replace(terms.gang, needs=frozenset()),
        sorted(terms.gang.needs),
        [None if each is None else float(each) for each in durations],
        terms.preemptible,
        terms.retries,
    )
    return crc32(ascii(parts).encode())


class NodeRecords:
    """Only a node that is cordoned, or has lately failed a job, has a record.

    A sweep has a tally for as long as some record holds one of its failures.
    """

    def __init__(self, changes: Callable[[], Changes]) -> None:
        self._changes = changes
        self.records: dict[NodeId, NodeRecord] = {}
        self.tallies: dict[str, SweepTally] = {}
        self.quarantined: set[NodeId] = set()
        self.failing: set[NodeId] = set()  # those for which `NodeRecord.is_failing` holds
        self.cordons: dict[str, dict[str, tuple[Cordon, ...]]] = {}  # by cluster and node
        self.timers = TimerHeap()  # by `cluster/node`
        # The remaining indexes are by sweep.
        self.failed_on: dict[str, dict[NodeId, int]] = {}  # its failures in each node's record
        self.excluded_from: dict[str, dict[NodeId, None]] = {}
        self._live: dict[str, dict[str, Attempt]] = {}
        self.examples: dict[str, Job] = {}  # if it has a tally, a job by which its waiting jobs are found
        self._unindexed: dict[str, tuple[Job, Attempt]] = {}  # the started attempts not yet in `_live`, by id

    def restore(self, stored: Stored, jobs: dict[str, Job]) -> None:
        for node, record in stored.node_records.items():
            self.put(node, record)
        self.tallies = dict(stored.sweep_tallies)
        for attempt in stored.attempts:
            if attempt.state not in (AttemptState.CLAIMING, AttemptState.ABANDONED):
                self.started(jobs[attempt.job], attempt)
        minutes = {float(sweep.split("/")[-2]) for sweep in self.tallies}
        for job in (job for job in stored.jobs if _minute(job) in minutes) if minutes else ():
            self.add_example(job)

    def __getitem__(self, node: NodeId) -> NodeRecord:
        return self.records.get(node, NO_RECORD)

    @property
    def live(self) -> dict[str, dict[str, Attempt]]:
        """Each sweep's started attempts, by id. They are indexed late, since only failures need that."""
        self._index_attempts()
        return self._live

    def started(self, job: Job, attempt: Attempt) -> None:
        self._unindexed[attempt.id] = job, attempt
        if len(self._unindexed) > _MOST_UNINDEXED:
            self._index_attempts()

    def ended(self, job: Job, attempt: Attempt) -> None:
        if not self._unindexed.pop(attempt.id, None):
            _discard(self._live, sweep_of(job), attempt.id)

    def add_example(self, job: Job) -> None:
        if (sweep := sweep_of(job)) in self.tallies and sweep not in self.examples:
            self.examples[sweep] = job.snapshot()

    def moved(self, job: Job, sweep: str, attempt: Attempt | None) -> None:
        """The job has left that sweep, since its priority has changed."""
        if attempt and attempt.id in self.live.get(sweep, ()):
            _discard(self._live, sweep, attempt.id)
            self.started(job, attempt)
        self.add_example(job)

    def put_tally(self, sweep: str, tally: SweepTally) -> None:
        self.tallies[sweep] = self._changes().sweep_tallies[sweep] = tally

    def put(self, node: NodeId, record: NodeRecord) -> None:
        before, (cluster, name) = self[node], node
        if record == before:
            return
        self._changes().node_records[node] = None if record == NO_RECORD else record
        if record == NO_RECORD:
            del self.records[node]
        else:
            self.records[node] = record
        (self.quarantined.add if record.quarantine else self.quarantined.discard)(node)
        (self.failing.add if record.is_failing else self.failing.discard)(node)
        _discard(self.cordons, cluster, name)
        if record.cordons:
            self.cordons.setdefault(cluster, {})[name] = record.cordons
        self._index_sweeps(node, before, record)
        times = [
            record.quarantine.until if record.quarantine else None,
            *(each.drain_at for each in record.cordons),
            *(each.until for each in record.exclusions.values()),
        ]
        self.timers.set(f"{cluster}/{name}", min((time for time in times if time is not None), default=None))

    def pop_due(self, now: float) -> NodeId | None:
        """Returns a node with a time in its record that has passed. The caller must clear that time."""
        if (key := self.timers.pop_due(now)) is None:
            return None
        cluster, _, name = key.partition("/")
        return cluster, name

    def _index_attempts(self) -> None:
        for job, attempt in self._unindexed.values():
            self._live.setdefault(sweep_of(job), {})[attempt.id] = attempt
        self._unindexed.clear()

    def _index_sweeps(self, node: NodeId, before: NodeRecord, record: NodeRecord) -> None:
        for sweep in before.exclusions:
            _discard(self.excluded_from, sweep, node)
        for sweep, exclusion in record.exclusions.items():
            if exclusion.until is not None:
                self.excluded_from.setdefault(sweep, {})[node] = None
        earlier = {failure.sweep for failure in before.failures}
        for sweep in earlier:
            _discard(self.failed_on, sweep, node)
        for failure in record.failures:
            counts = self.failed_on.setdefault(failure.sweep, {})
            counts[node] = counts.get(node, 0) + 1
        for sweep in earlier:
            if sweep not in self.failed_on:
                del self.tallies[sweep]
                self.examples.pop(sweep, None)
                self._changes().sweep_tallies[sweep] = None


def _discard(index: dict[str, dict[_Key, _Value]], outer: str, inner: _Key) -> None:
    if (entries := index.get(outer)) is not None:
        entries.pop(inner, None)
        if not entries:
            del index[outer]
