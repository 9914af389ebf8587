"""Reserves room for waiting jobs during one pass, so that later jobs cannot overtake them for ever."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.scheduling.backfill.start_forecast import (
    MOST_GUESSED,
    ReservedRoom,
    StartForecasts,
    needs_no_guess,
    soonest_under_capability,
)
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.checker import StartOption
from dispatcher.scheduling.pending.job_groups import JobGroup
from dispatcher.scheduling.plan.plans import Plan
from dispatcher.scheduling.quota.queue_tree import CapabilityGaps, Queue
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Ints

LONG_WAIT = 86_400.0
OVERTAKEN_TOO_LONG = LONG_WAIT / 2


class Reservation:
    """Room reserved for one job, on nodes, under capabilities, or both.

    Which room that is gets worked out only when some later job wants room.
    """

    def __init__(
        self,
        state: EngineState,
        forecasts: StartForecasts,
        job: Job,
        option: StartOption | None,
        capabilities: CapabilityGaps,
    ) -> None:
        self.job = job
        self.option = option  # None if it reserves no nodes
        self.capabilities = capabilities
        self.room_is_known = False
        self._state = state
        self._forecasts = forecasts

    @cached_property
    def room(self) -> ReservedRoom | None:
        self.room_is_known = True
        return self._forecasts.soonest_room(self.job, self.option, self._state.now) if self.option else None

    @cached_property
    def under_capabilities(self) -> dict[Queue, tuple[float | None, dict[str, int]]]:
        """For each queue, when its capability will have room and how much is reserved until then."""
        return {
            queue: soonest_under_capability(queue, wanted, self._state.allocation_of.values())
            for queue, wanted in self.capabilities.items()
        }

    def is_outdated_by(self, plan: Plan, ends: float) -> bool:
        """Whether it must be worked out again after a job that `ends` then is admitted with that plan."""
        if plan.evictions or self.capabilities:
            return True
        room = self.room if self.room_is_known else None
        if (
            self.option
            and len(self.option.clusters) > MOST_GUESSED
            and not needs_no_guess(room, self.job, self._state.now)
        ):
            return True  # The admission may have changed which clusters are closest to having room.
        if room is None or room.cluster is not plan.cluster:
            return False
        return _ends_in_time(ends, room.start) or bool(room.whole[:, plan.placement.nodes].any())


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
        self._options: list[StartOption] = []  # those of the active reservations on nodes
        self._longest: tuple[JobGroup, Job, StartOption] | None = None
        self.starving: Reservation | None = None
        self._find_longest_waiter()

    def __bool__(self) -> bool:
        return bool(self.active or self.starving)

    @property
    def node_reservations(self) -> int:
        return len(self._options)

    @property
    def long_waiter(self) -> JobGroup | None:
        """The group of the longest waiter, if that job has waited for at least `LONG_WAIT`."""
        return self._longest[0] if self._longest and self._has_waited_long(self._longest[1]) else None

    def reserve_for(self, group: JobGroup) -> bool:
        """Reserves for the group's first job, which could not start in its turn. Returns whether it did."""
        job = group.first
        if option := _option_to_reserve(group):
            if self._longest and self._longest[1] is job and self._has_waited_long(job):
                self.active[group] = self._with_capabilities(group, option)
            elif self._contested(option):
                return False
            else:
                earlier = self._earlier.get(job.id)
                self.active[group] = earlier or Reservation(self._state, self._forecasts, job, option, {})
            self._options.append(option)
        elif wanted := self._unreserved_gaps(group):
            self.active[group] = Reservation(self._state, self._forecasts, job, None, wanted)
        return group in self.active

    def contested_node(self, group: JobGroup) -> tuple[ClusterInfo, int] | None:
        """Returns a cluster and its largest node that both the group and a reserver could use, if any."""
        option = _option_to_reserve(group)
        if not option or not (contested := self._contested(option)):
            return None
        cluster, bits = contested
        packed = np.frombuffer(bits.to_bytes((len(cluster.table) + 7) // 8, "little"), np.uint8)
        nodes = np.unpackbits(packed, bitorder="little").nonzero()[0]
        return cluster, int(nodes[cluster.scorer.worth(cluster.table.capacity)[nodes].argmax()])

    def admitted(self, job: Job, plan: Plan) -> list[JobGroup]:
        """Drops all reservations, since an admission may change the order.

        Returns the groups that had them.
        """
        reservers, ends = list(self.active), job.ends_by(self._state.now)
        known = [*self._earlier.values(), *self.active.values()]
        self._earlier = {r.job.id: r for r in known if r.job is not job and not r.is_outdated_by(plan, ends)}
        self.active, self._options = {}, []
        if self._longest:
            group, waiter, option = self._longest
            if job is waiter:
                # The next longest waiter is looked for only in the next pass.
                self._longest = self.starving = None
            elif self.starving:
                self.starving = self._with_capabilities(group, option)
            elif job.seq > waiter.seq and waiter.overtaken_at is None:
                self._state.will_change(waiter)
                waiter.overtaken_at = self._state.now
                self._state.changes.jobs[waiter.id] = waiter
        return reservers

    def clusters_reserved_against(self, job: Job, clusters: list[ClusterInfo]) -> list[ClusterInfo]:
        """Returns those of the clusters that have a reservation which binds the job."""
        rooms = [
            r.room for r in self.binding(job) if r.option and not set(clusters).isdisjoint(r.option.clusters)
        ]
        return list(dict.fromkeys(room.cluster for room in rooms if room and room.cluster in clusters))

    def reserved_on(self, cluster: ClusterInfo, job: Job, ends: float, *, whole: bool = False) -> Ints | None:
        """Returns the room on each node that a job which `ends` then must leave for reservers, if any.

        A job that preempts passes `whole`. It takes room that a reserver expects to be freed later, so it
        must leave all that the reserver needs.
        """
        reserved = None
        for reservation in self.binding(job):
            room = reservation.room if reservation.option and cluster in reservation.option.clusters else None
            if room and room.cluster is cluster and not _ends_in_time(ends, room.start):
                amounts = room.whole if whole else room.held
                reserved = amounts if reserved is None else np.maximum(reserved, amounts)
        return reserved

    def are_all_below(self, job: Job) -> bool:
        """Whether every node reservation that binds the job belongs to a job of lower priority."""
        return all(r.job.priority < job.priority for r in self.binding(job) if r.option)

    def reserved_under_capabilities(self, job: Job, ends: float) -> CapabilityGaps:
        """Returns the room under each capability that a job which `ends` then must leave for reservers."""
        reserved: CapabilityGaps = {}
        lineage = self._state.tree[job.queue].lineage
        for reservation in self.binding(job):
            for queue in reservation.capabilities.keys() & lineage:
                start, held = reservation.under_capabilities[queue]
                if not _ends_in_time(ends, start):
                    _merge_max(reserved.setdefault(queue, {}), held)
        return reserved

    def reserved_against_leaf(self, leaf: Queue) -> tuple[CapabilityGaps, float]:
        """Returns what is reserved under the leaf's capabilities, and the latest start of those reservers.

        A job that ends after that time cannot backfill any of the reserved room.
        """
        reserved: CapabilityGaps = {}
        latest = -math.inf
        for reservation in self.active.values():
            for queue in reservation.capabilities.keys() & leaf.lineage:
                start, held = reservation.under_capabilities[queue]
                latest = latest if start is None else max(latest, start)
                _merge_max(reserved.setdefault(queue, {}), held)
        return reserved, latest

    def is_reserved_under(self, queue: Queue, resource: str) -> bool:
        return any(resource in r.capabilities.get(queue, ()) for r in self.active.values())

    def binding(self, job: Job) -> Iterator[Reservation]:
        """Yields the reservations that the job must respect."""
        starving = self.starving
        if starving and job is starving.job:
            # Jobs that give way to the starving job do not bind it. Otherwise neither would ever start.
            yield from (r for r in self.active.values() if not self._gives_way(r.job, job))
            return
        yield from self.active.values()
        if starving and self._gives_way(job, starving.job):
            yield starving

    def _gives_way(self, job: Job, starving: Job) -> bool:
        gang, leaf = job.terms.gang, self._state.tree[job.queue]
        return job.priority <= starving.priority and not leaf.is_guaranteed(gang.requests(gang.minimum))

    def _contested(self, option: StartOption) -> tuple[ClusterInfo, int] | None:
        """Returns a cluster, and a bit for each node there that both this option and a reserver could use."""
        for earlier in self._options:
            for cluster in self._state.fit_counts.fleet.chosen(option.where & earlier.where):
                if both := option.minimum.usable_nodes(cluster) & earlier.minimum.usable_nodes(cluster):
                    return cluster, both
        return None

    def _longest_waiter(self) -> tuple[JobGroup, Job, StartOption] | None:
        """Finds the job that has waited longest among those that could reserve nodes."""
        pending = self._state.pending
        groups = pending.columns
        since = np.where(groups.listed, groups.since, math.inf)
        while pending.lines and (earliest := since.min()) < math.inf:
            rows = (since == earliest).nonzero()[0]
            group = groups.item(rows[groups.seq[rows].argmin()])
            if option := _option_to_reserve(group):
                return group, group.first, option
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
            group, job, option = self._longest
            overtaken_for = 0 if job.overtaken_at is None else self._state.now - job.overtaken_at
            if self._has_waited_long(job) and overtaken_for >= OVERTAKEN_TOO_LONG:
                self.starving = self._with_capabilities(group, option)

    def _has_waited_long(self, job: Job) -> bool:
        return self._state.now - job.waiting_since >= LONG_WAIT

    def _with_capabilities(self, group: JobGroup, option: StartOption) -> Reservation:
        """Reserves quota as well as nodes. Otherwise other jobs take whichever is not reserved."""
        requests = option.minimum.requests
        wanted = {
            queue: amounts
            for queue in group.queue.lineage
            if (amounts := {name: requests[name] for name in queue.spec.capability if name in requests})
        }
        return Reservation(self._state, self._forecasts, group.first, option, wanted)

    def _unreserved_gaps(self, group: JobGroup) -> CapabilityGaps:
        """Returns what the group should reserve under capabilities.

        That is its whole request of each resource whose capability blocks it and has no reservation yet.
        """
        option = next((option for option in group.feasibility.options if option.clusters), None)
        if option is None:
            return {}
        wanted: CapabilityGaps = {}
        for queue, gaps in group.queue.capability_gaps(option.minimum.requests).items():
            unreserved = [name for name in gaps if not self.is_reserved_under(queue, name)]
            if amounts := {name: option.minimum.requests[name] for name in unreserved}:
                wanted[queue] = amounts
        return wanted


def _option_to_reserve(group: JobGroup) -> StartOption | None:
    """Returns the group's best start option that lacks only room on nodes."""
    options = group.feasibility.options
    return next(
        (
            option
            for option in options
            if option.clusters and not group.queue.capability_gaps(option.minimum.requests)
        ),
        None,
    )


def _merge_max(reserved: dict[str, int], held: dict[str, int]) -> None:
    reserved.update({name: max(amount, reserved.get(name, 0)) for name, amount in held.items()})


def _ends_in_time(ends: float, start: float | None) -> bool:
    """Whether a job that `ends` then is gone by the reserver's `start`, and so may backfill."""
    return start is not None and ends <= start
