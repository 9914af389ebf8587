"""Reserves room for waiting jobs during one pass, so that later jobs cannot overtake them for ever."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.scheduling.backfill.binding import Binding
from dispatcher.scheduling.backfill.reservation import Reservation, merge_max
from dispatcher.scheduling.backfill.start_forecast import (
    StartForecasts,
)
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.start_options import StartOption, options_to_reserve
from dispatcher.scheduling.pending.job_groups import JobGroup
from dispatcher.scheduling.plan.plans import Plan
from dispatcher.scheduling.quota.queue import CapabilityGaps, Queue
from dispatcher.scheduling.state.engine_state import EngineState

LONG_WAIT = 86_400.0
OVERTAKEN_TOO_LONG = LONG_WAIT / 2


class Reservations:
    """The reservations of one pass. Each binds the jobs whose turn comes after the reserver's.

    That is not enough for a job whose queue is always last, since the jobs before it take its room. So once
    the longest waiter has been overtaken for too long it is `starving`, and its reservation binds the jobs
    before it too.
    """

    def __init__(self, state: EngineState, forecasts: StartForecasts) -> None:
        self._state = state
        self._forecasts = forecasts
        self.active: dict[JobGroup, Reservation] = {}
        # Reservations from before the last admission, by job id, which are reused if the job reserves again.
        self._earlier: dict[str, Reservation] = {}
        self.node_reservations = 0
        self._reserved_nodes: dict[ClusterInfo, int] = {}  # a bit for each node that some reserver could use
        self._longest: tuple[JobGroup, Job, list[StartOption]] | None = None
        self.starving: Reservation | None = None
        self._find_longest_waiter()

    def __bool__(self) -> bool:
        return bool(self.active or self.starving)

    @property
    def long_waiter(self) -> JobGroup | None:
        """The group of the longest waiter, if that job has waited for at least `LONG_WAIT`."""
        return self._longest[0] if self._longest and self._has_waited_long(self._longest[1]) else None

    def reserve_for(self, group: JobGroup) -> bool:
        """Reserves for the group's first job, which could not start in its turn. Returns whether it did."""
        job = group.first
        if options := _options_to_reserve(group):
            if self._longest and self._longest[1] is job and self._has_waited_long(job):
                self.active[group] = self._with_capabilities(group, options)
            elif self._contested(options):
                return False
            else:
                earlier = self._earlier.get(job.id)
                self.active[group] = earlier or Reservation(self._state, self._forecasts, job, options, {})
            self.node_reservations += 1
            for cluster, nodes in _usable_nodes(options):
                self._reserved_nodes[cluster] = self._reserved_nodes.get(cluster, 0) | nodes
        elif wanted := self._unreserved_gaps(group):
            self.active[group] = Reservation(self._state, self._forecasts, job, [], wanted)
        if group in self.active and job.reserved_at is None:
            self._state.will_change(job)
            job.reserved_at = self._state.now
            self._state.changes.jobs[job.id] = job
        return group in self.active

    def next_loan(self) -> float:
        """Returns the next time at which one of them may begin to lend its room."""
        times = [reservation.lends_from for reservation in self.active.values()]
        return min((time for time in times if time > self._state.now), default=math.inf)

    def contested_node(self, group: JobGroup) -> tuple[ClusterInfo, int] | None:
        """Returns a cluster and its largest node that both the group and a reserver could use, if any."""
        if not (contested := self._contested(_options_to_reserve(group))):
            return None
        cluster, bits = contested
        packed = np.frombuffer(bits.to_bytes((len(cluster.table) + 7) // 8, "little"), np.uint8)
        nodes = np.unpackbits(packed, bitorder="little").nonzero()[0]
        return cluster, int(nodes[cluster.scorer.worth(cluster.table.capacity)[nodes].argmax()])

    def admitted(self, job: Job, plan: Plan, *, keep: bool) -> list[JobGroup]:
        """Drops all reservations, unless told to `keep` them. Returns the groups that lost theirs."""
        ends = job.ends_by(self._state.now)
        if keep:
            reservers = []
            for reservation in self.active.values():
                reservation.follow(plan, ends)
        else:
            reservers, known = list(self.active), [*self._earlier.values(), *self.active.values()]
            self._earlier = {
                r.job.id: r for r in known if r.job is not job and not r.is_outdated_by(plan, ends)
            }
            self.active, self._reserved_nodes, self.node_reservations = {}, {}, 0
        if self._longest:
            group, waiter, options = self._longest
            if job is waiter:
                # The next longest waiter is looked for only in the next pass.
                self._longest = self.starving = None
            elif self.starving and keep:
                self.starving.follow(plan, ends)
            elif self.starving:
                self.starving = self._with_capabilities(group, options)
            elif job.seq > waiter.seq and waiter.overtaken_at is None:
                self._state.will_change(waiter)
                waiter.overtaken_at = self._state.now
                self._state.changes.jobs[waiter.id] = waiter
        return reservers

    def reserved_against_leaf(self, leaf: Queue) -> tuple[CapabilityGaps, float]:
        """Returns what is reserved under the leaf's capabilities, and the latest start of those reservers.

        A job that ends after that time cannot backfill any of the reserved room.
        """
        reserved: CapabilityGaps = {}
        latest = -math.inf
        for reservation in self.active.values():
            for queue in () if reservation.lends else reservation.capabilities.keys() & leaf.lineage:
                start, held = reservation.under_capabilities[queue]
                latest = latest if start is None else max(latest, start)
                merge_max(reserved.setdefault(queue, {}), held)
        return reserved, latest

    def is_reserved_under(self, queue: Queue, resource: str) -> bool:
        return any(resource in r.capabilities.get(queue, ()) for r in self.active.values())

    def binding(self, job: Job, ends: float) -> Binding:
        """Returns the reservations that a job which `ends` then must respect."""
        starving, binding = self.starving, list(self.active.values())
        if starving and job is starving.job:
            # Jobs that give way to the starving job do not bind it. Otherwise neither would ever start.
            binding = [reservation for reservation in binding if reservation.job.priority > job.priority]
        elif starving and job.priority <= starving.job.priority:
            binding.append(starving)
        return Binding(binding, job, self._state.tree.leaf_of(job), ends)

    def _contested(self, options: list[StartOption]) -> tuple[ClusterInfo, int] | None:
        """Returns a cluster, and a bit for each node there that these options and a reserver could use."""
        for cluster, nodes in _usable_nodes(options) if self._reserved_nodes else ():
            if both := nodes & self._reserved_nodes.get(cluster, 0):
                return cluster, both
        return None

    def _longest_waiter(self) -> tuple[JobGroup, Job, list[StartOption]] | None:
        """Finds the job that has waited longest among those that could reserve nodes."""
        pending = self._state.pending
        groups = pending.columns
        since = np.where(groups.listed, groups.since, math.inf)
        while pending.lines and (earliest := since.min()) < math.inf:
            rows = (since == earliest).nonzero()[0]
            group = groups.item(rows[groups.seq[rows].argmin()])
            if options := _options_to_reserve(group):
                return group, group.first, options
            since[group.row] = math.inf
            gang_classes, rows = (
                pending.gang_classes.described(),
                (groups.leaf == group.queue.number).nonzero()[0],
            )
            rows = rows[groups.listed[rows]]
            over = pending.gang_classes.exceed(groups.gang_class[rows], group.queue.capability_left())
            since[rows[over | ~gang_classes.reserves[groups.gang_class[rows]]]] = math.inf
        return None

    def _find_longest_waiter(self) -> None:
        self._longest = self._longest_waiter()
        if self._longest:
            group, job, options = self._longest
            overtaken_for = 0 if job.overtaken_at is None else self._state.now - job.overtaken_at
            if self._has_waited_long(job) and overtaken_for >= OVERTAKEN_TOO_LONG:
                self.starving = self._with_capabilities(group, options)

    def _has_waited_long(self, job: Job) -> bool:
        return self._state.now - job.waiting_since >= LONG_WAIT

    def _with_capabilities(self, group: JobGroup, options: list[StartOption]) -> Reservation:
        """Reserves quota as well as nodes. Otherwise other jobs take whichever is not reserved."""
        requests = options[0].minimum.charges
        wanted = {
            queue: amounts
            for queue in group.queue.lineage
            if (amounts := {name: requests[name] for name in queue.capability if name in requests})
        }
        return Reservation(self._state, self._forecasts, group.first, options, wanted)

    def _unreserved_gaps(self, group: JobGroup) -> CapabilityGaps:
        """Returns what the group should reserve under capabilities.

        That is its whole request of each resource whose capability blocks it and has no reservation yet.
        """
        option = next((option for option in group.feasibility.options if option.reservable), None)
        if option is None:
            return {}
        wanted: CapabilityGaps = {}
        for queue, gaps in group.queue.capability_gaps(option.minimum.charges).items():
            unreserved = [name for name in gaps if not self.is_reserved_under(queue, name)]
            if amounts := {name: option.minimum.charges[name] for name in unreserved}:
                wanted[queue] = amounts
        return wanted


def _usable_nodes(options: list[StartOption]) -> Iterator[tuple[ClusterInfo, int]]:
    return (
        (cluster, option.minimum.usable_nodes(cluster)) for option in options for cluster in option.reservable
    )


def _options_to_reserve(group: JobGroup) -> list[StartOption]:
    """Returns the group's best start option on each flavor, of those that lack only room on nodes."""
    return options_to_reserve(
        o for o in group.feasibility.options if not group.queue.capability_gaps(o.minimum.charges)
    )
