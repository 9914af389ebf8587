"""The reservations that keep room from one waiting job."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.scheduling.backfill.binding import Binding
from dispatcher.scheduling.backfill.reservation import Reservation
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.explain.jobs_ahead import goes_before
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.feasibility.start_options import StartOption
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Ints


class Reserver(NamedTuple):
    """A job that has a reservation, and when it can start if time limits tell."""

    job: Job
    start: float | None
    lends_from: float | None = None  # when it lends its room, which it does only if it has no known start


class ReservationsInWay:
    def __init__(self, state: EngineState, last_pass: Reservations | None, job: Job, now: float) -> None:
        """`last_pass` is None for a job that takes no turn, since no reservation binds that."""
        self._state, self._last_pass, self._job, self._now = state, last_pass, job, now
        self._leaf = state.tree.leaf_of(job)
        self._binding_of: dict[Minimum, list[Reservation]] = {}

    def room_left(self, cluster: ClusterInfo, minimum: Minimum) -> Ints:
        """Returns the cluster's free room, less what is reserved for other jobs."""
        reserved = [r.room.held for r in self.on(cluster, minimum) if r.room]
        room: Ints = (
            np.maximum(cluster.table.room - reduce(np.maximum, reserved), 0)
            if reserved
            else cluster.table.room
        )
        return room

    @cached_property
    def _reservations(self) -> list[Reservation]:
        """The reservations of the last complete pass that bind the job."""
        state, last_pass = self._state, self._last_pass
        if last_pass is None:
            return []
        return [
            reservation
            for reservation in last_pass.binding(self._job, math.inf).reservations
            if reservation.job.id in state.jobs
            and (
                reservation is last_pass.starving.get(reservation.job.id)
                or goes_before(state, reservation.job, self._job, self._now)
            )
        ]

    def _binding(self, minimum: Minimum) -> list[Reservation]:
        """Returns those of its reservations that neither a guarantee nor a loan gets the minimum past."""
        if minimum not in self._binding_of:
            binding = Binding(self._reservations, self._job, self._leaf, math.inf)
            self._binding_of[minimum] = binding.past_guarantee(minimum).past_loans().reservations
        return self._binding_of[minimum]

    def on(self, cluster: ClusterInfo, minimum: Minimum) -> Iterator[Reservation]:
        """Yields the reservations that keep room from the minimum on nodes that it may use."""
        table = cluster.table
        for reservation in self._binding(minimum):
            room = reservation.room if cluster in reservation.clusters else None
            # Nodes may have been added or removed since the reservation was made.
            is_here = room and room.cluster is cluster and room.held.shape == table.room.shape
            if (
                room
                and is_here
                and not self._ends_by(room.start)
                and any(room.held[:, table.view(shape).allowed].any() for shape, _ in minimum.needs)
            ):
                yield reservation

    def in_pools(self, cluster: ClusterInfo, minimum: Minimum) -> list[Reservation]:
        """Returns the reservations that keep any of the cluster's nodes, present or future, from it."""
        rooms = ((r, r.room) for r in self._binding(minimum) if cluster in r.clusters)
        return [reservation for reservation, room in rooms if room and room.cluster is cluster]

    def under_capabilities(self, options: list[StartOption]) -> Iterator[Reserver]:
        for minimum in (
            option.minimum for option in options if not self._leaf.capability_gaps(option.minimum.charges)
        ):
            for reservation in self._binding(minimum):
                for queue in self._leaf.lineage:
                    if queue in reservation.capabilities:
                        start, held = reservation.under_capabilities[queue]
                        if not self._ends_by(start) and self._leaf.capability_gaps(
                            minimum.charges, {queue: held}
                        ):
                            yield self.reserver(reservation, start)

    def reserver(self, reservation: Reservation, start: float | None) -> Reserver:
        """Leaves out a start that has passed, since time limits are then not what holds that job up."""
        if start is None:
            return Reserver(
                reservation.job,
                None,
                lends_from=None if reservation.needs_new_nodes else reservation.lends_from,
            )
        return Reserver(reservation.job, start if start > self._now else None)

    def _ends_by(self, start: float | None) -> bool:
        return start is not None and self._job.ends_by(self._now) <= start
