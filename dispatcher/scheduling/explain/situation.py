"""What keeps a waiting job from starting, on each cluster and as things stand now."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from dispatcher.model.decisions import Verdict
from dispatcher.model.jobs import Job
from dispatcher.model.states import Reason
from dispatcher.model.wording import amounts_text, counted, duration_text
from dispatcher.scheduling.backfill.reservation import Reservation
from dispatcher.scheduling.cache.cluster_info import Allocation, ClusterInfo
from dispatcher.scheduling.engine import Engine
from dispatcher.scheduling.explain.job_names import Naming, listed
from dispatcher.scheduling.explain.jobs_ahead import goes_before
from dispatcher.scheduling.explain.shortfalls import shortfall
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.structures.arrays import Ints

_NEARLY = 0.999  # This caps `part_held` where room is lacking, so that clusters with room sort first.


class Reserver(NamedTuple):
    """A job that has a reservation, and when it can start if time limits tell."""

    job: Job
    start: float | None


@dataclass(frozen=True, slots=True)
class ClusterFit:
    """Whether the job could start on one cluster and, if not, why."""

    cluster: ClusterInfo
    verdict: Verdict
    message: str
    minimum: Minimum | None = None  # the minimum with which it could start there, given room
    part_held: float = 0  # see `Shortfall`
    reservers: tuple[Reserver, ...] = ()  # the jobs whose reservations there keep it out


class Situation:
    """The facts about one waiting job that explanations use. It is valid until the engine next changes."""

    def __init__(self, engine: Engine, job: Job, now: float, naming: Naming) -> None:
        self._engine = engine
        state = self.state = engine.state
        self.job, self.now, self.naming = job, now, naming
        self.gang, self.leaf = job.terms.gang, state.tree.leaf_of(job)
        self.reason, self._summary = engine.why(job.id)
        self.claim = state.allocation_of.get(job.id)
        self.options = state.checker.feasibility(
            self.gang, self.leaf, job.avoid, state.clusters.values()
        ).options
        self.takes_turns = job.reason is None and bool(self.options)

    @cached_property
    def cluster_fits(self) -> list[ClusterFit]:
        return [self._fit_on(cluster) for cluster in self.state.clusters.values()]

    @cached_property
    def nearest(self) -> ClusterFit | None:
        """Of the clusters that could hold the job, the one that is closest to having room."""
        usable = [fit for fit in self.cluster_fits if fit.minimum]
        return min(usable, key=lambda f: (-f.part_held, f.cluster.preference(self.job)), default=None)

    @cached_property
    def reservers(self) -> list[Reserver]:
        """The jobs whose reservations block this one, on nodes or under a capability."""
        found = [reserver for fit in self.cluster_fits for reserver in fit.reservers]
        found += self._reservers_under_capabilities()
        return list({reserver.job.id: reserver for reserver in found}.values())

    @cached_property
    def victims(self) -> list[Allocation]:
        """The victims that the job's claim still waits for."""
        if self.claim is None:
            return []
        awaited = (self.state.allocations.get(attempt) for attempt in self.claim.attempt.awaits)
        return [
            allocation
            for allocation in awaited
            if allocation
            and allocation.live_job
            and allocation.booking
            and not allocation.booking.staying.all()
        ]

    def room_for_it(self, cluster: ClusterInfo) -> Ints:
        """Returns the cluster's free room, less what is reserved for other jobs."""
        reserved = [r.room.held for r in self._reservations_on(cluster) if r.room]
        room: Ints = (
            np.maximum(cluster.table.room - reduce(np.maximum, reserved), 0)
            if reserved
            else cluster.table.room
        )
        return room

    @cached_property
    def message(self) -> str:
        job, nearest = self.job, self.nearest
        if self.reason is Reason.NO_ROOM and nearest and nearest.verdict is Verdict.NO_ROOM:
            alone = sum(fit.minimum is not None for fit in self.cluster_fits) == 1
            where = nearest.cluster.name + ("" if alone else ", the nearest,")
            return f"no cluster has room for it now; {where} {nearest.message}{self._aside}"
        if self.reason is Reason.ROOM_RESERVED and self.reservers:
            return f"it would fit, but {self._reserved_text(self.reservers)}{self._aside}"
        if self.claim and self.victims:
            victims = self.naming.text([allocation.job for allocation in self.victims])
            return (
                f"its room on {self.claim.cluster.name} is booked, and it waits for pods of {victims} to stop"
            )
        if job.not_before is not None:
            wait = duration_text(job.not_before - self.now)
            return f"it backs off for another {wait} after attempt {job.attempts}{self._aside}"
        if self.reason is Reason.HELD:
            return f"it takes no turn until it is released{self._aside}"
        return self._summary

    @property
    def _aside(self) -> str:
        return f" ({self.job.message})" if self.job.message else ""

    def _fit_on(self, cluster: ClusterInfo) -> ClusterFit:
        if self.claim and self.claim.cluster is cluster:
            booked = counted(len(self.claim.attempt.pods), "pod")
            return ClusterFit(
                cluster, Verdict.CHOSEN, f"has room booked for its {booked}, which is being freed"
            )
        if objection := cluster.objection(self.gang):
            return ClusterFit(cluster, objection, self._objection_text(cluster, objection))
        if not len(cluster.table):
            verdict = Verdict.NEVER_FITS if cluster.connected else Verdict.DISCONNECTED
            return ClusterFit(cluster, verdict, "has reported no nodes")
        if minimums := [
            option.minimum
            for option in self.options
            if cluster in option.clusters or cluster in option.undecided
        ]:
            return self._fit_by_room(cluster, minimums)
        # Check it against the root queue, so that the cluster is not blamed for a queue's capability.
        feasibility = self.state.checker.feasibility(
            self.gang, self.state.tree.root, self.job.avoid, [cluster]
        )
        if feasibility.options:
            return self._fit_by_room(cluster, [option.minimum for option in feasibility.options])
        if feasibility.obstacle is not Reason.NO_USABLE_CLUSTER:
            part, lack = shortfall(self.gang, self.gang.minimum, cluster.table, cluster.table.capacity)
            return ClusterFit(cluster, Verdict.NEVER_FITS, f"even when idle {lack}", part_held=part)
        if not cluster.connected:
            silent = "" if cluster.awaited else f" for {duration_text(self.now - cluster.since)}"
            return ClusterFit(
                cluster, Verdict.DISCONNECTED, f"could hold it, but has not been connected{silent}"
            )
        if cluster.record.cordoned:
            return ClusterFit(cluster, Verdict.CORDONED, "could hold it, but is cordoned")
        return ClusterFit(
            cluster, Verdict.UNSUITABLE, "refused its last attempt, and is left out for a while"
        )

    def _objection_text(self, cluster: ClusterInfo, objection: Verdict) -> str:
        if objection is Verdict.NOT_ALLOWED:
            return "is not among the job's clusters"
        if self.gang.backend and cluster.record.backend not in (None, self.gang.backend):
            return f"is a {cluster.record.backend} cluster, and the job needs a {self.gang.backend} one"
        return f"lacks {listed(sorted(cluster.record.unmet(self.gang.needs)))}"

    def _fit_by_room(self, cluster: ClusterInfo, minimums: list[Minimum]) -> ClusterFit:
        fitting = [minimum for minimum in minimums if isinstance(minimum.place_now(cluster), Placement)]
        if not fitting:
            gaps = [(shortfall(self.gang, m.counts, cluster.table, cluster.table.room), m) for m in minimums]
            (part, message), minimum = max(gaps, key=lambda lack: lack[0].part_held)
            return ClusterFit(cluster, Verdict.NO_ROOM, message, minimum, min(part, _NEARLY))
        reservers = tuple(self._reserver(r, r.room.start) for r in self._reservations_on(cluster) if r.room)
        if reservers and not any(
            minimum.placer(cluster).fits(self.room_for_it(cluster)) for minimum in fitting
        ):
            message = f"has room for it, but {self._reserved_text(list(reservers))}"
            return ClusterFit(cluster, Verdict.ROOM_RESERVED, message, fitting[0], 1, reservers)
        message = f"has room for it now ({amounts_text(fitting[0].requests)})"
        return ClusterFit(cluster, Verdict.FITS, message, fitting[0], 1)

    def _reserved_text(self, reservers: list[Reserver]) -> str:
        text = f"the room is kept for {self.naming.text([reserver.job for reserver in reservers])}"
        starts = [reserver.start for reserver in reservers if reserver.start is not None]
        if len(reservers) == len(starts) == 1:
            return f"{text}, which can start in {duration_text(starts[0] - self.now)}"
        return text

    @cached_property
    def _reservations(self) -> list[Reservation]:
        """The reservations of the last complete pass that bind the job."""
        state, last_pass = self.state, self._engine.reservations
        if not self.takes_turns or last_pass is None:
            return []
        return [
            reservation
            for reservation in last_pass.binding(self.job, math.inf).reservations
            if reservation.job.id in state.jobs
            and (reservation is last_pass.starving or goes_before(state, reservation.job, self.job, self.now))
        ]

    def _reservations_on(self, cluster: ClusterInfo) -> Iterator[Reservation]:
        for reservation in self._reservations:
            room = reservation.room if cluster in reservation.clusters else None
            # Nodes may have been added or removed since the reservation was made.
            is_here = room and room.cluster is cluster and room.held.shape == cluster.table.room.shape
            if room and is_here and not self._ends_by(room.start):
                yield reservation

    def _reservers_under_capabilities(self) -> Iterator[Reserver]:
        within = [
            option.minimum.charges
            for option in self.options
            if not self.leaf.capability_gaps(option.minimum.charges)
        ]
        for reservation in self._reservations:
            for queue in self.leaf.lineage:
                if queue in reservation.capabilities:
                    start, held = reservation.under_capabilities[queue]
                    if not self._ends_by(start) and any(
                        self.leaf.capability_gaps(r, {queue: held}) for r in within
                    ):
                        yield self._reserver(reservation, start)

    def _reserver(self, reservation: Reservation, start: float | None) -> Reserver:
        """Leaves out a start that has passed, since time limits are then not what holds that job up."""
        return Reserver(reservation.job, start if start is not None and start > self.now else None)

    def _ends_by(self, start: float | None) -> bool:
        return start is not None and self.job.ends_by(self.now) <= start
