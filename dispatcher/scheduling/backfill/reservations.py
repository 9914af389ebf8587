"""Reserves room for waiting jobs during one pass, so that later jobs cannot overtake them for ever."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.scheduling.backfill.binding import Binding
from dispatcher.scheduling.backfill.long_waiters import LongWaiter, long_waiters, node_options
from dispatcher.scheduling.backfill.reservation import Reservation, borrowers_of, merge_max
from dispatcher.scheduling.backfill.start_forecast import StartForecasts
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.start_options import StartOption
from dispatcher.scheduling.pending.job_groups import JobGroup
from dispatcher.scheduling.plan.plans import Plan
from dispatcher.scheduling.quota.queue import CapabilityGaps, Queue
from dispatcher.scheduling.state.engine_state import EngineState


class Reservations:
    """The reservations of one pass. Each binds the jobs whose turn comes after the reserver's.

    That is not enough for a job whose queue is always last, since the jobs before it take its room. So once
    a longest waiter has been overtaken for too long it is `starving`, and its reservation binds the jobs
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
        self._longest = long_waiters(state)
        self.starving = {  # by job id
            id: self._for_long_waiter(waiter)
            for id, waiter in self._longest.items()
            if waiter.is_starving(state.now)
        }

    def __bool__(self) -> bool:
        return bool(self.active or self.starving)

    @property
    def all(self) -> list[Reservation]:
        return [*self.active.values(), *self.starving.values()]

    @property
    def long_waiting_groups(self) -> list[JobGroup]:
        """The groups of the longest waiters that have waited for at least `LONG_WAIT`."""
        return [waiter.group for waiter in self._longest.values() if waiter.has_waited_long(self._state.now)]

    def reserve_for(self, group: JobGroup) -> bool:
        """Reserves for the group's first job, which could not start in its turn. Returns whether it did."""
        job = group.first
        if job.id in self.starving:
            self._note_reserved(job)
        waiter = self._long_waiter_for_nodes(job)
        if options := node_options(group, borrowers_of(self._state, job) if waiter else ()):
            if waiter:
                self.active[group] = self._for_long_waiter(waiter._replace(options=options))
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
        if group in self.active:
            self._note_reserved(job)
        return group in self.active

    def next_loan(self) -> float:
        """Returns the next time at which one of them may begin to lend its room."""
        times = [reservation.lends_from for reservation in self.all]
        return min((time for time in times if time > self._state.now), default=math.inf)

    def contested_node(self, group: JobGroup) -> tuple[ClusterInfo, int] | None:
        """Returns a cluster and its largest node that both the group and a reserver could use, if any."""
        if not (contested := self._contested(node_options(group))):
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
        # The next longest waiter is looked for only in the next pass.
        self._longest.pop(job.id, None)
        self.starving.pop(job.id, None)
        for waiter in self._longest.values():
            self._follow_admission(waiter, job, plan, keep=keep)
        return reservers

    def reserved_against_leaf(self, leaf: Queue, priority: int) -> tuple[CapabilityGaps, float]:
        """Returns what is reserved under the leaf's capabilities, and the latest start of those reservers.

        That binds its jobs of up to this priority. One that ends later cannot backfill any of the room.
        """
        reserved: CapabilityGaps = {}
        latest = -math.inf
        starving = (r for r in self.starving.values() if priority <= r.job.priority)
        for reservation in (*self.active.values(), *starving):
            shared = reservation.capabilities.keys() & leaf.lineage
            for queue in shared if shared and not reservation.lends else ():
                start, held = reservation.under_capabilities[queue]
                latest = latest if start is None else max(latest, start)
                merge_max(reserved.setdefault(queue, {}), held)
        return reserved, latest

    def is_reserved_under(self, queue: Queue, resource: str) -> bool:
        return any(resource in r.capabilities.get(queue, ()) for r in self.active.values())

    def binding(self, job: Job, ends: float) -> Binding:
        """Returns the reservations that a job which `ends` then must respect."""
        leaf, binding = self._state.tree.leaf_of(job), list(self.active.values())
        starving = [r for r in self.starving.values() if _competes(r, leaf)]
        if own := self.starving.get(job.id):
            # Jobs that give way to a starving job do not bind it. Otherwise neither would ever start.
            binding = [r for r in binding if r.job.priority > job.priority or not _competes(own, r.leaf)]
            binding += [r for r in starving if _precedence(r.job) < _precedence(job)]
        else:
            binding += [r for r in starving if job.priority <= r.job.priority]
        return Binding(binding, job, leaf, ends)

    def _long_waiter_for_nodes(self, job: Job) -> LongWaiter | None:
        waiter = self._longest.get(job.id)
        return waiter if waiter and waiter.options and waiter.has_waited_long(self._state.now) else None

    def _note_reserved(self, job: Job) -> None:
        if job.reserved_at is None:
            self._state.will_change(job)
            job.reserved_at = self._state.now
            self._state.changes.jobs[job.id] = job

    def _follow_admission(self, waiter: LongWaiter, job: Job, plan: Plan, *, keep: bool) -> None:
        state, older = self._state, waiter.job
        if older.id in self.starving and keep:
            self.starving[older.id].follow(plan, job.ends_by(state.now))
        elif older.id in self.starving:
            self.starving[older.id] = self.starving[older.id].renewed()
        elif (
            job.seq > older.seq and older.overtaken_at is None and _competes(waiter, state.tree.leaf_of(job))
        ):
            state.will_change(older)
            older.overtaken_at = state.now
            state.changes.jobs[older.id] = older

    def _contested(self, options: list[StartOption]) -> tuple[ClusterInfo, int] | None:
        """Returns a cluster, and a bit for each node there that these options and a reserver could use."""
        for cluster, nodes in _usable_nodes(options) if self._reserved_nodes else ():
            if both := nodes & self._reserved_nodes.get(cluster, 0):
                return cluster, both
        return None

    def _for_long_waiter(self, waiter: LongWaiter) -> Reservation:
        return Reservation(self._state, self._forecasts, waiter.job, waiter.options, waiter.capabilities)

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


def _competes(holder: LongWaiter | Reservation, leaf: Queue) -> bool:
    """Whether the leaf's jobs could take what the holder reserves."""
    return bool(holder.options) or not holder.capabilities.keys().isdisjoint(leaf.lineage)


def _precedence(job: Job) -> tuple[int, float, int]:
    """Orders starving jobs, so that no two of them wait for each other. The lowest goes first."""
    return -job.priority, job.waiting_since, job.seq
