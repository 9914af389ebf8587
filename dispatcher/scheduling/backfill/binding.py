"""What reservations keep from one job, and which of them it may get past."""

from __future__ import annotations

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.scheduling.backfill.cluster_forecast import ReservedRoom
from dispatcher.scheduling.backfill.reservation import Reservation, ends_in_time, may_borrow, merge_max
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.plan.plans import Plan
from dispatcher.scheduling.quota.queue import CapabilityGaps, Queue
from dispatcher.scheduling.structures.arrays import Ints


class Binding:
    """The reservations that a job must respect. It may backfill those that it `ends` in time for."""

    def __init__(self, reservations: list[Reservation], job: Job, leaf: Queue, ends: float) -> None:
        self.reservations = reservations
        self._job = job
        self._leaf = leaf
        self._ends = ends

    def __len__(self) -> int:
        return len(self.reservations)

    def clusters_among(self, clusters: list[ClusterInfo]) -> list[ClusterInfo]:
        """Returns those of the clusters that have reserved room."""
        if not self.reservations:
            return []
        rooms = [r.room for r in self.reservations if not r.clusters.isdisjoint(clusters)]
        return list(dict.fromkeys(room.cluster for room in rooms if room and room.cluster in clusters))

    def reserved_on(self, cluster: ClusterInfo, *, whole: bool = False) -> Ints | None:
        """Returns the room on each node that the job must leave for reservers, if any.

        A job that preempts passes `whole`. It takes room that a reserver expects to be freed later, so it
        must leave all that the reserver needs.
        """
        reserved = None
        for reservation in self.reservations:
            if room := self.room_of(reservation, cluster):
                amounts = room.whole if whole else room.held
                reserved = amounts if reserved is None else np.maximum(reserved, amounts)
        return reserved

    def reserved_in_pools(self, cluster: ClusterInfo) -> dict[str, int]:
        """Returns how many more nodes of each pool the job must leave for reservers to ask for."""
        reserved: dict[str, int] = {}
        for reservation in self.reservations:
            if room := self.room_of(reservation, cluster):
                merge_max(reserved, dict(room.new_nodes))
        return reserved

    def room_of(self, reservation: Reservation, cluster: ClusterInfo) -> ReservedRoom | None:
        """Returns the reservation's room if it is on that cluster, and the job cannot backfill it."""
        room = reservation.room if cluster in reservation.clusters else None
        return room if room and room.cluster is cluster and not ends_in_time(self._ends, room.start) else None

    def under_capabilities(self) -> CapabilityGaps:
        """Returns the room under each of its capabilities that the job must leave for reservers."""
        reserved: CapabilityGaps = {}
        for reservation in self.reservations:
            for queue in reservation.capabilities.keys() & self._leaf.lineage:
                start, held = reservation.under_capabilities[queue]
                if not ends_in_time(self._ends, start):
                    merge_max(reserved.setdefault(queue, {}), held)
        return reserved

    def past_guarantee(self, minimum: Minimum) -> Binding:
        """Leaves out the reservations of jobs outside a guarantee that covers this one.

        A guarantee is honoured at once. Otherwise the job could evict others, and yet not use idle room.
        """
        lineage = self._leaf.lineage if self.reservations else []
        covering = [q for q in lineage if q.covers(minimum.requests, minimum.flavor, minimum.charges)]
        return self._only([r for r in self.reservations if all(q in r.leaf.lineage for q in covering)])

    def past_loans(self) -> Binding:
        """Leaves out the reservations that lend their room, if the job could be evicted at any time."""
        if not may_borrow(self._job, self._leaf):
            return self
        return self._only([reservation for reservation in self.reservations if not reservation.lends])

    def without(self, reservers: tuple[str, ...]) -> Binding:
        return self._only([r for r in self.reservations if r.job.id not in reservers])

    def lenders_of(self, plan: Plan) -> tuple[str, ...]:
        """Returns the ids of the jobs whose reserved room the plan takes some of."""
        return tuple(r.job.id for r in self.reservations if self._takes_from(r, plan))

    def _takes_from(self, reservation: Reservation, plan: Plan) -> bool:
        alone = self._only([reservation])
        if self._leaf.capability_gaps(plan.minimum.charges, alone.under_capabilities()):
            return True
        room = self.room_of(reservation, plan.cluster)
        if room is None:
            return False
        taken = plan.minimum.placer(plan.cluster).amounts(plan.placement)
        return bool((taken > np.maximum(plan.cluster.table.room - room.held, 0)).any())

    def _only(self, reservations: list[Reservation]) -> Binding:
        same = len(reservations) == len(self.reservations)
        return self if same else Binding(reservations, self._job, self._leaf, self._ends)
