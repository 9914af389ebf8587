"""Waiting jobs, in groups that differ in nothing that matters to scheduling.

A pass tries only a group's first job. If that cannot start, neither can the others.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right, insort
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import attrgetter

from dispatcher.model.jobs import Job
from dispatcher.model.nodes import NodeId
from dispatcher.model.resources import NOTHING, Resources
from dispatcher.model.specs import Terms
from dispatcher.model.states import Reason
from dispatcher.scheduling.feasibility.avoidance import NO_AVOIDANCE, Avoidance, avoidance_of
from dispatcher.scheduling.feasibility.fit_counts import FitCounts
from dispatcher.scheduling.feasibility.start_options import Feasibility, FeasibilityKey
from dispatcher.scheduling.pending.gang_classes import GangClass, GangClasses
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_tree import QueueTree
from dispatcher.scheduling.structures.column_store import ColumnStore, bool_column, float_column, int_column
from dispatcher.scheduling.structures.stepping import ShouldYield

Position = tuple[int, int]  # A job's position within its queue. The lowest goes first.
REASONS: list[Reason | None] = [None, *Reason]  # The column `reason` holds indexes into this list.
# A new group searches for victims at once only if it is among this many first groups of its line.
_NEW_WITHIN = 32
# The marks of a group that has not searched for victims yet: it may do so at once, or it waits for the round.
NEW, PASSED_OVER = 0, -1
_SEQ = attrgetter("seq")
MOST_AT_ONCE = 1_000  # If more jobs than this come together, the cycle sorts them into groups, in steps.
# The leaf, the priority, the terms, and the clusters and the nodes to avoid.
_GroupKey = tuple[Queue, int, Terms, tuple[str, ...], Avoidance]


def job_position(job: Job) -> Position:
    """Returns the key that orders a queue's jobs: highest priority, then earliest submission."""
    return -job.priority, job.seq


class JobGroup:
    """The waiting jobs that have the same queue, priority, terms, and clusters and nodes to avoid."""

    __slots__ = (
        "_columns",
        "_head",
        "_ready",
        "avoid",
        "avoidance",
        "counted",
        "demand",
        "gang_class",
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
        _, self.priority, self.terms, self.avoid, self.avoidance = group_key
        self.size = 0  # This includes jobs in backoff, which add to demand but are not tried.
        self.demand = NOTHING  # what the queue's demand counts for each of its jobs
        self.counted = 0  # for how many jobs it does so
        self.position_in_line: Position | None = None  # None while it is not in its queue's line
        self.row = columns.add(self)
        self._columns = columns
        # The jobs that are not in backoff, sorted by `seq`. A list takes a fraction of a dict's memory.
        self._ready: list[Job] = []
        self._head = 0  # The entries before this index have left. They are deleted many at a time.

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
        return self._ready[self._head :]

    @property
    def first(self) -> Job:
        return self._ready[self._head]

    @property
    def position(self) -> Position:
        return job_position(self.first)

    def add(self, job: Job) -> None:
        self.size += 1
        job.terms = self.terms  # The terms are equal, so sharing one object saves memory.
        if job.not_before is None:
            if self._ready and job.seq < self._ready[-1].seq:
                insort(self._ready, job, self._head, key=_SEQ)
            else:
                self._ready.append(job)

    def remove(self, job: Job) -> None:
        self.size -= 1
        ready = self._ready
        if ready and ready[self._head].seq == job.seq:
            self._head += 1
        else:
            index = bisect_left(ready, job.seq, self._head, key=_SEQ)
            if index < len(ready) and ready[index].seq == job.seq:
                del ready[index]
        if 8 * self._head >= len(ready):
            del ready[: self._head]
            self._head = 0


class GroupTable(ColumnStore[JobGroup]):
    """One row for each group, so that the prefilter can test all of them at once."""

    listed = bool_column()  # It is in its queue's line: it could start, and has a job that is not in backoff.
    gang_class = int_column()  # `GangClass.row`
    leaf = int_column()  # `Queue.number`
    priority = int_column()
    time_limit = float_column(math.inf)
    seq = int_column()  # `Job.seq` of its first job
    since = float_column()  # when its first job began to wait
    reason = int_column()  # why it waits, as an index into `REASONS`
    audited = int_column()  # the reason that the audit last recorded
    audited_at = float_column()
    failed_in = int_column()  # `NEW`, `PASSED_OVER`, or the `SearchBudget.round` of its last failed search


class Line:
    """A leaf queue's groups that could start, sorted by position."""

    def __init__(self) -> None:
        self.positions: list[Position] = []
        self.groups: list[JobGroup] = []

    def after(self, position: Position | None) -> JobGroup | None:
        """Returns the first group after that position or, given None, the first of all."""
        index = 0 if position is None else bisect_right(self.positions, position)
        return self.groups[index] if index < len(self.groups) else None


class PendingJobs:
    """Holds every pending job that takes turns and has no claim. Remove a job before changing it."""

    def __init__(self, tree: QueueTree, fit_counts: FitCounts) -> None:
        self._tree = tree
        self._groups: dict[_GroupKey, JobGroup] = {}
        self.gang_classes: GangClasses[JobGroup] = GangClasses(fit_counts)
        self.lines: dict[Queue, Line] = {}  # none is empty
        self.columns = GroupTable()
        self._excluded: dict[_GroupKey, Avoidance] = {}
        self._ungrouped: OrderedDict[int, Job] = OrderedDict()  # by `seq`; see `add_later`

    def __iter__(self) -> Iterator[JobGroup]:
        return iter(self._groups.values())

    def __len__(self) -> int:
        return len(self._groups)

    def group_of(self, job: Job) -> JobGroup:
        if self._ungrouped and self._ungrouped.pop(job.seq, None) is not None:
            self.add([job])
        return self._groups[self._key_of(job)]

    def avoidance_of(self, job: Job) -> Avoidance:
        """Returns the nodes that the job keeps off whenever it waits."""
        return self._excluded.get(self._key_of(job)) or avoidance_of(job)

    def group_like(self, job: Job) -> JobGroup | None:
        """Returns the group of jobs that are like this one and avoid nothing. It may have finished."""
        leaf = self._tree.existing_leaf_of(job)
        return self._groups.get((leaf, job.priority, job.terms, (), NO_AVOIDANCE)) if leaf else None

    def excludes(self, nodes: Mapping[JobGroup, frozenset[NodeId]]) -> bool:
        """Whether `exclude` would change nothing."""
        return _by_key(nodes) == self._excluded

    def exclude(self, nodes: Mapping[JobGroup, frozenset[NodeId]]) -> None:
        """Makes these groups, which `group_like` gave, avoid those nodes. It replaces the last call's."""
        before, self._excluded = self._excluded, _by_key(nodes)
        for group_key in before | self._excluded:
            avoidance = self._excluded.get(group_key, NO_AVOIDANCE)
            if (group := self._groups.get(group_key)) and group.avoidance != avoidance:
                group.avoidance = avoidance
                self.gang_classes.leave(group, group.gang_class)
                self._join(group, _feasibility_key(group))
                self._refresh(group)

    def are_alike(self, job: Job, other: Job) -> bool:
        return self._key_of(job) == self._key_of(other)

    def add(self, jobs: Iterable[Job]) -> None:
        touched: dict[JobGroup, None] = {}
        for job in jobs:
            group_key = self._key_of(job)
            group = self._groups.get(group_key) or self._new_group(group_key)
            group.add(job)
            touched[group] = None
        for group in touched:
            self._refresh(group)

    def add_later(self, jobs: Iterable[Job]) -> None:
        """Leaves the work of `add` to `group_new`, which must finish before any job has a turn."""
        self._ungrouped.update({job.seq: job for job in jobs})

    def group_new(self, should_yield: ShouldYield) -> bool:
        """Returns false if it yielded before the end."""
        if self._ungrouped:
            self.add(self._take_ungrouped(should_yield))
        return not self._ungrouped

    def _take_ungrouped(self, should_yield: ShouldYield) -> Iterator[Job]:
        while self._ungrouped:
            yield self._ungrouped.popitem(last=False)[1]
            if self._ungrouped and not len(self._ungrouped) % 100 and should_yield():
                return
        self._ungrouped.clear()  # An emptied dict would keep its memory.

    def remove(self, job: Job) -> None:
        if self._ungrouped and self._ungrouped.pop(job.seq, None) is not None:
            return
        group_key = self._key_of(job)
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
        before = gang_class.feasibility
        self.gang_classes.set_feasibility(gang_class, feasibility)
        if (bool(before.options), before.demand) != (bool(feasibility.options), feasibility.demand):
            for group in gang_class.groups:
                self._refresh(group)

    def requeue(self, leaves: Collection[Queue]) -> None:
        """Moves those leaves' groups to the right gang classes, since their capabilities may have changed."""
        for group in [group for group in self if group.queue in leaves] if leaves else ():
            if (key := _feasibility_key(group)) != group.gang_class.key:
                self.gang_classes.leave(group, group.gang_class)
                self._join(group, key)
                self._refresh(group)

    def _key_of(self, job: Job) -> _GroupKey:
        avoidance = avoidance_of(job) if job.avoided_nodes else NO_AVOIDANCE
        return self._tree.leaf_of(job), job.priority, job.terms, job.avoid, avoidance

    def _new_group(self, group_key: _GroupKey) -> JobGroup:
        group = self._groups[group_key] = JobGroup(group_key[0], group_key, self.columns)
        if self._excluded:
            group.avoidance = self._excluded.get(group_key, group.avoidance)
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
        """Brings the group's part of its queue's demand, and its entry in the line, up to date."""
        could_start = bool(group.gang_class.feasibility.options)
        before, counted, demand = group.demand, group.counted, group.feasibility.demand
        if demand != before:
            self._tree.ask(group.queue, before, -counted)
            counted = 0
        self._tree.ask(group.queue, demand, group.size - counted)
        group.demand, group.counted = demand, group.size
        position = group.position if could_start and group.is_ready else None
        if position != group.position_in_line:
            self._relist(group, position)

    def _relist(self, group: JobGroup, position: Position | None) -> None:
        line = self.lines.get(group.queue) or self.lines.setdefault(group.queue, Line())
        if group.position_in_line:
            index = bisect_left(line.positions, group.position_in_line)
            del line.positions[index], line.groups[index]
        group.position_in_line = position
        if position:
            index = bisect_left(line.positions, position)
            line.positions.insert(index, position)
            line.groups.insert(index, group)
            self.columns.listed[group.row] = True
            if index >= _NEW_WITHIN and not self.columns.failed_in[group.row]:
                self.columns.failed_in[group.row] = PASSED_OVER
            self.columns.seq[group.row] = group.first.seq
            self.columns.since[group.row] = group.first.waiting_since
        else:
            self.columns.listed[group.row] = False
            if not line.positions:
                del self.lines[group.queue]


def _feasibility_key(group: JobGroup) -> FeasibilityKey:
    return FeasibilityKey.of(group.terms.gang, group.queue, group.avoid, group.avoidance)


def _by_key(nodes: Mapping[JobGroup, frozenset[NodeId]]) -> dict[_GroupKey, Avoidance]:
    return {
        (group.queue, group.priority, group.terms, (), NO_AVOIDANCE): Avoidance(avoided=excluded)
        for group, excluded in nodes.items()
    }
