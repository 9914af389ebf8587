"""Waiting jobs, in groups of like jobs: a cycle tries a group's first job and learns about them all."""

from __future__ import annotations

import heapq
from collections.abc import Collection, Iterator
from typing import NamedTuple

from dispatcher.model.jobs import Job
from dispatcher.model.specs import Terms
from dispatcher.model.states import Reason
from dispatcher.scheduling.prospects import Prospects
from dispatcher.scheduling.queues import Queue, QueueTree


class _Likeness(NamedTuple):
    queue: str
    priority: int
    terms: Terms
    avoid: tuple[str, ...]


class Group:
    def __init__(self, queue: Queue, likeness: _Likeness) -> None:
        self.queue = queue
        self.priority = likeness.priority
        self.terms = likeness.terms
        self.avoid = likeness.avoid
        self.whole = self.terms.gang.requests(self.terms.gang.whole)
        self.prospects = Prospects([])
        self.reason: Reason | None = None
        self.audited: tuple[Reason | None, float] = None, 0
        self.size = 0  # includes jobs in backoff, which add to demand but are not tried
        self.in_demand = 0  # how many of them the queue's demand counts
        self._ready: dict[int, Job] = {}  # by `seq`
        self._order: list[int] = []  # a heap; entries of jobs that left are dropped when they surface

    @property
    def is_ready(self) -> bool:
        return bool(self._ready)

    @property
    def ready(self) -> Collection[Job]:
        return self._ready.values()

    @property
    def first(self) -> Job:
        while self._order[0] not in self._ready:
            heapq.heappop(self._order)
        return self._ready[self._order[0]]

    @property
    def place(self) -> tuple[int, int]:
        """Within its queue; lowest goes first."""
        return -self.priority, self.first.seq

    def add(self, job: Job) -> None:
        self.size += 1
        if job.not_before is None:
            self._ready[job.seq] = job
            heapq.heappush(self._order, job.seq)

    def remove(self, job: Job) -> None:
        self.size -= 1
        self._ready.pop(job.seq, None)
        if len(self._order) > 2 * len(self._ready) + 1000:
            self._order = sorted(self._ready)


class Waiting:
    """Holds every pending job that is not held and has no claim. Remove a job before changing it."""

    def __init__(self, tree: QueueTree) -> None:
        self._tree = tree
        self._groups: dict[_Likeness, Group] = {}
        self.unjudged: dict[Group, None] = {}

    def __iter__(self) -> Iterator[Group]:
        return iter(self._groups.values())

    def group_of(self, job: Job) -> Group:
        return self._groups[_likeness(job)]

    def add(self, job: Job) -> None:
        likeness = _likeness(job)
        group = self._groups.get(likeness)
        if group is None:
            group = self._groups[likeness] = Group(self._tree[job.queue], likeness)
            self.unjudged[group] = None
        job.terms = group.terms  # equal, and now kept in memory once
        group.add(job)
        self._count_demand(group)

    def remove(self, job: Job) -> None:
        group = self.group_of(job)
        group.remove(job)
        self._count_demand(group)
        if not group.size:
            del self._groups[_likeness(job)]
            self.unjudged.pop(group, None)

    def doubt_all(self) -> None:
        """The fleet or a queue has changed."""
        self.unjudged.update(dict.fromkeys(self))

    def judged(self, group: Group, prospects: Prospects) -> None:
        del self.unjudged[group]
        group.prospects = prospects
        self._count_demand(group)

    def _count_demand(self, group: Group) -> None:
        in_demand = group.size if group.prospects.ways else 0
        self._tree.ask(group.queue, group.whole, in_demand - group.in_demand)
        group.in_demand = in_demand


def _likeness(job: Job) -> _Likeness:
    return _Likeness(job.queue, job.priority, job.terms, job.avoid)
