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
from dispatcher.scheduling.feasibility.checker import Feasibility, FeasibilityKey
from dispatcher.scheduling.feasibility.fit_counts import FitCounts
from dispatcher.scheduling.pending.gang_classes import GangClass, GangClasses
from dispatcher.scheduling.quota.queue_tree import Queue, QueueTree
from dispatcher.scheduling.structures.column_store import ColumnStore, bool_column, float_column, int_column

Position = tuple[int, int]  # within a queue; lowest goes first
REASONS: list[Reason | None] = [None, *Reason]  # the column `reason` holds places in this list
_GroupKey = tuple[str, int, Terms, tuple[str, ...]]  # queue, priority, terms and the clusters to avoid


class JobGroup:
    __slots__ = (
        "_columns",
        "_order",
        "_ready",
        "avoid",
        "gang_class",
        "in_demand",
        "position_in_line",
        "priority",
        "queue",
        "row",
        "size",
        "terms",
    )
    gang_class: GangClass[JobGroup]

    def __init__(self, queue: Queue, group_key: _GroupKey, columns: GroupTable) -> None:
        self.queue = queue
        _, self.priority, self.terms, self.avoid = group_key
        self.size = 0  # includes jobs in backoff, which add to demand but are not tried
        self.in_demand = 0  # how many of them the queue's demand counts
        self.position_in_line: Position | None = None  # in its queue's line
        self.row = columns.add(self)
        self._columns = columns
        self._ready: dict[int, Job] = {}  # by `seq`
        self._order: list[int] = []  # a heap; entries of jobs that left are dropped when they surface

    @property
    def feasibility(self) -> Feasibility:
        return self.gang_class.feasibility

    @property
    def whole(self) -> Resources:
        return self.gang_class.whole

    @property
    def reason(self) -> Reason | None:
        return REASONS[int(self._columns.reason[self.row])]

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
    def place(self) -> Position:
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


class GroupTable(ColumnStore[JobGroup]):
    listed = bool_column()  # It is in its queue's line: it could start, and has a job that is not in backoff.
    gang_class = int_column()  # `GangClass.row`
    leaf = int_column()  # `Queue.number`
    priority = int_column()
    time_limit = float_column(math.inf)
    seq = int_column()  # of its first job
    since = float_column()  # when its first job began to wait
    reason = int_column()  # why it waits, as an index into `REASONS`
    audited = int_column()  # the reason that the audit last recorded
    audited_at = float_column()
    failed_in = int_column()  # The last round in which it found no victims, or zero. See `SearchBudget`.


class Line:
    """A leaf's groups that could start, in order."""

    def __init__(self) -> None:
        self.places: list[Position] = []
        self.groups: list[JobGroup] = []

    def after(self, place: Position | None) -> JobGroup | None:
        index = 0 if place is None else bisect_right(self.places, place)
        return self.groups[index] if index < len(self.groups) else None


class PendingJobs:
    """Holds every pending job that is not held and has no claim. Remove a job before changing it."""

    def __init__(self, tree: QueueTree, fit_counts: FitCounts) -> None:
        self._tree = tree
        self._groups: dict[_GroupKey, JobGroup] = {}
        self.gang_classes: GangClasses[JobGroup] = GangClasses(fit_counts)
        self.lines: dict[Queue, Line] = {}  # none is empty
        self.columns = GroupTable()

    def __iter__(self) -> Iterator[JobGroup]:
        return iter(self._groups.values())

    def __len__(self) -> int:
        return len(self._groups)

    def group_of(self, job: Job) -> JobGroup:
        return self._groups[_group_key(job)]

    def add(self, jobs: Iterable[Job]) -> None:
        touched: dict[JobGroup, None] = {}
        for job in jobs:
            group_key = _group_key(job)
            group = self._groups.get(group_key) or self._new_group(group_key)
            group.add(job)
            touched[group] = None
        for group in touched:
            self._refresh(group)

    def remove(self, job: Job) -> None:
        group_key = _group_key(job)
        group = self._groups[group_key]
        group.remove(job)
        self._refresh(group)
        if not group.size:
            del self._groups[group_key]
            self.gang_classes.leave(group, group.gang_class)
            for column in (self.columns.reason, self.columns.audited, self.columns.failed_in):
                column[group.row] = 0
            self.columns.remove(group.row)

    def set_feasibility(self, gang_class: GangClass[JobGroup], feasibility: Feasibility) -> None:
        could_start = bool(gang_class.feasibility.options)
        self.gang_classes.set_feasibility(gang_class, feasibility)
        if could_start != bool(feasibility.options):
            for group in gang_class.groups:
                self._refresh(group)

    def requeue(self, leaves: Collection[Queue]) -> None:
        """Their capabilities may have changed."""
        for group in [group for group in self if group.queue in leaves] if leaves else ():
            if (key := _feasibility_key(group)) != group.gang_class.key:
                self.gang_classes.leave(group, group.gang_class)
                self._join(group, key)
                self._refresh(group)

    def _new_group(self, group_key: _GroupKey) -> JobGroup:
        group = self._groups[group_key] = JobGroup(self._tree[group_key[0]], group_key, self.columns)
        limit = math.inf if group.terms.time_limit is None else group.terms.time_limit
        self.columns.leaf[group.row] = group.queue.number
        self.columns.priority[group.row] = group.priority
        self.columns.time_limit[group.row] = limit
        self._join(group, _feasibility_key(group))
        return group

    def _join(self, group: JobGroup, key: FeasibilityKey) -> None:
        group.gang_class = self.gang_classes.join(group, key)
        self.columns.gang_class[group.row] = group.gang_class.row
        if obstacle := group.feasibility.obstacle:
            self.columns.reason[group.row] = REASONS.index(obstacle)

    def _refresh(self, group: JobGroup) -> None:
        could_start = bool(group.gang_class.feasibility.options)
        in_demand = group.size if could_start else 0
        self._tree.ask(group.queue, group.gang_class.whole, in_demand - group.in_demand)
        group.in_demand = in_demand
        place = group.place if could_start and group.is_ready else None
        if place != group.position_in_line:
            self._relist(group, place)

    def _relist(self, group: JobGroup, place: Position | None) -> None:
        line = self.lines.get(group.queue) or self.lines.setdefault(group.queue, Line())
        if group.position_in_line:
            index = bisect_left(line.places, group.position_in_line)
            del line.places[index], line.groups[index]
        group.position_in_line = place
        if place:
            index = bisect_left(line.places, place)
            line.places.insert(index, place)
            line.groups.insert(index, group)
            self.columns.listed[group.row] = True
            self.columns.seq[group.row] = group.first.seq
            self.columns.since[group.row] = group.first.waiting_since
        else:
            self.columns.listed[group.row] = False
            if not line.places:
                del self.lines[group.queue]


def _group_key(job: Job) -> _GroupKey:
    return job.queue, job.priority, job.terms, job.avoid


def _feasibility_key(group: JobGroup) -> FeasibilityKey:
    return FeasibilityKey.of(group.terms.gang, group.queue, group.avoid)
