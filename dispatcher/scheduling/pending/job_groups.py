"""Waiting jobs, in groups of like jobs: a cycle tries a group's first job and learns about them all."""

from __future__ import annotations

import heapq
import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator

from dispatcher.model.jobs import Job
from dispatcher.model.resources import Resources
from dispatcher.model.specs import Terms
from dispatcher.model.states import Reason
from dispatcher.scheduling.feasibility.checker import Case, Prospects
from dispatcher.scheduling.feasibility.fit_counts import Census
from dispatcher.scheduling.pending.gang_classes import Kind, Kinds
from dispatcher.scheduling.preemption.search_budget import NEVER_FAILED
from dispatcher.scheduling.quota.queue_tree import Queue, QueueTree
from dispatcher.scheduling.structures.column_store import Columns

Place = tuple[int, int]  # within a queue; lowest goes first
REASONS: list[Reason | None] = [None, *Reason]  # the column `reason` holds places in this list
_Likeness = tuple[str, int, Terms, tuple[str, ...]]  # queue, priority, terms and the clusters to avoid


class Group:
    __slots__ = (
        "_columns", "_order", "_ready", "avoid", "in_demand", "kind", "listed_at", "priority", "queue", "row",
        "size", "terms",
    )  # fmt: skip
    kind: Kind

    def __init__(self, queue: Queue, likeness: _Likeness, columns: Columns[Group]) -> None:
        self.queue = queue
        _, self.priority, self.terms, self.avoid = likeness
        self.size = 0  # includes jobs in backoff, which add to demand but are not tried
        self.in_demand = 0  # how many of them the queue's demand counts
        self.listed_at: Place | None = None  # in its queue's line
        self.row = columns.add(self)
        self._columns = columns
        self._ready: dict[int, Job] = {}  # by `seq`
        self._order: list[int] = []  # a heap; entries of jobs that left are dropped when they surface

    @property
    def prospects(self) -> Prospects:
        return self.kind.prospects

    @property
    def whole(self) -> Resources:
        return self.kind.whole

    @property
    def reason(self) -> Reason | None:
        return REASONS[int(self._columns["reason"][self.row])]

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
    def place(self) -> Place:
        return -self.priority, self.first.seq

    def add(self, job: Job) -> None:
        self.size += 1
        job.terms = self.terms  # equal, and now kept in memory once
        if job.not_before is None:
            self._ready[job.seq] = job
            heapq.heappush(self._order, job.seq)

    def remove(self, job: Job) -> None:
        self.size -= 1
        self._ready.pop(job.seq, None)
        if len(self._order) > 2 * len(self._ready) + 1000:
            self._order = sorted(self._ready)


class Line:
    """A leaf's groups that could start, in order."""

    def __init__(self) -> None:
        self.places: list[Place] = []
        self.groups: list[Group] = []

    def after(self, place: Place | None) -> Group | None:
        index = 0 if place is None else bisect_right(self.places, place)
        return self.groups[index] if index < len(self.groups) else None


class Waiting:
    """Holds every pending job that is not held and has no claim. Remove a job before changing it."""

    def __init__(self, tree: QueueTree, census: Census) -> None:
        self._tree = tree
        self._groups: dict[_Likeness, Group] = {}
        self.kinds = Kinds(census)
        self.lines: dict[Queue, Line] = {}  # none is empty
        self.columns: Columns[Group] = Columns(
            listed=False,
            kind=0,
            leaf=0,
            priority=0,
            time_limit=math.inf,
            seq=0,  # this and `since` are its first job's
            since=0.0,
            reason=0,
            audited=0,  # the reason that the audit has,
            audited_at=0.0,  # and since when
            failed_in=NEVER_FAILED,  # see `Ration`
        )

    def __iter__(self) -> Iterator[Group]:
        return iter(self._groups.values())

    def __len__(self) -> int:
        return len(self._groups)

    def group_of(self, job: Job) -> Group:
        return self._groups[_likeness(job)]

    def add(self, jobs: Iterable[Job]) -> None:
        touched: dict[Group, None] = {}
        for job in jobs:
            likeness = _likeness(job)
            group = self._groups.get(likeness) or self._new_group(likeness)
            group.add(job)
            touched[group] = None
        for group in touched:
            self._refresh(group)

    def remove(self, job: Job) -> None:
        likeness = _likeness(job)
        group = self._groups[likeness]
        group.remove(job)
        self._refresh(group)
        if not group.size:
            del self._groups[likeness]
            self.kinds.leave(group, group.kind)
            self.columns.put(group.row, reason=0, audited=0, failed_in=NEVER_FAILED)
            self.columns.remove(group.row)

    def judged(self, kind: Kind, prospects: Prospects) -> None:
        could_start = bool(kind.prospects.ways)
        self.kinds.judged(kind, prospects)
        if could_start != bool(prospects.ways):
            for group in kind.groups:
                self._refresh(group)

    def requeue(self, leaves: Collection[Queue]) -> None:
        """Their capabilities may have changed."""
        for group in [group for group in self if group.queue in leaves] if leaves else ():
            if (case := _case(group)) != group.kind.case:
                self.kinds.leave(group, group.kind)
                self._join(group, case)
                self._refresh(group)

    def _new_group(self, likeness: _Likeness) -> Group:
        group = self._groups[likeness] = Group(self._tree[likeness[0]], likeness, self.columns)
        limit = math.inf if group.terms.time_limit is None else group.terms.time_limit
        self.columns.put(group.row, leaf=group.queue.number, priority=group.priority, time_limit=limit)
        self._join(group, _case(group))
        return group

    def _join(self, group: Group, case: Case) -> None:
        group.kind = self.kinds.join(group, case)
        self.columns.put(group.row, kind=group.kind.row)
        if obstacle := group.prospects.obstacle:
            self.columns.put(group.row, reason=REASONS.index(obstacle))

    def _refresh(self, group: Group) -> None:
        could_start = bool(group.kind.prospects.ways)
        in_demand = group.size if could_start else 0
        self._tree.ask(group.queue, group.kind.whole, in_demand - group.in_demand)
        group.in_demand = in_demand
        place = group.place if could_start and group.is_ready else None
        if place != group.listed_at:
            self._relist(group, place)

    def _relist(self, group: Group, place: Place | None) -> None:
        line = self.lines.get(group.queue) or self.lines.setdefault(group.queue, Line())
        if group.listed_at:
            index = bisect_left(line.places, group.listed_at)
            del line.places[index], line.groups[index]
        group.listed_at = place
        if place:
            index = bisect_left(line.places, place)
            line.places.insert(index, place)
            line.groups.insert(index, group)
            self.columns.put(group.row, listed=True, seq=place[1], since=group.first.waiting_since)
        else:
            self.columns.put(group.row, listed=False)
            if not line.places:
                del self.lines[group.queue]


def _likeness(job: Job) -> _Likeness:
    return job.queue, job.priority, job.terms, job.avoid


def _case(group: Group) -> Case:
    return Case.of(group.terms.gang, group.queue, group.avoid)
