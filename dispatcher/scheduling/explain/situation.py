"""What a waiting job is up against, on each cluster and as things stand now."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from dispatcher.model.decisions import Verdict
from dispatcher.model.jobs import Job
from dispatcher.model.states import Reason
from dispatcher.model.wording import amounts_text, counted, duration_text
from dispatcher.scheduling.backfill.reservations import Reservation
from dispatcher.scheduling.cache.cluster_info import Run, Site
from dispatcher.scheduling.engine import Engine
from dispatcher.scheduling.explain.job_names import Naming, listed
from dispatcher.scheduling.explain.jobs_ahead import goes_before
from dispatcher.scheduling.explain.shortfalls import shortfall
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.placement.node_table import Ints

_NEARLY = 0.999  # a cluster that lacks room comes after those that have it


class Keeper(NamedTuple):
    """A job for which room is kept, and when time limits say that it can start."""

    job: Job
    start: float | None


@dataclass(frozen=True, slots=True)
class Footing:
    """How the job stands on one cluster."""

    site: Site
    verdict: Verdict
    message: str
    minimum: Minimum | None = None  # with which it could start there, given room
    part_held: float = 0  # see `Shortfall`
    keepers: tuple[Keeper, ...] = ()  # whose reservations there keep it out


class Situation:
    """Good only until the engine next changes."""

    def __init__(self, engine: Engine, job: Job, now: float, naming: Naming) -> None:
        state = self.state = engine.state
        self.job, self.now, self.naming = job, now, naming
        self.gang, self.leaf = job.terms.gang, state.tree[job.queue]
        self.reason, self._summary = engine.why(job.id)
        self.claim = state.run_of.get(job.id)
        self.ways = state.judge.prospects(self.gang, self.leaf, job.avoid, state.sites.values()).ways
        self.takes_turns = job.reason is None and bool(self.ways)

    @cached_property
    def footings(self) -> list[Footing]:
        return [self._footing(site) for site in self.state.sites.values()]

    @cached_property
    def nearest(self) -> Footing | None:
        """Of the clusters that could take it, the one that is closest to doing so."""
        usable = [footing for footing in self.footings if footing.minimum]
        return min(usable, key=lambda f: (-f.part_held, f.site.preference(self.job)), default=None)

    @cached_property
    def keepers(self) -> list[Keeper]:
        """Those whose reservations are in its way, on nodes or under a capability."""
        found = [keeper for footing in self.footings for keeper in footing.keepers]
        found += self._keepers_under_capabilities()
        return list({keeper.job.id: keeper for keeper in found}.values())

    @cached_property
    def victims(self) -> list[Run]:
        """Those that its claim still waits for."""
        if self.claim is None:
            return []
        awaited = (self.state.runs.get(attempt) for attempt in self.claim.attempt.awaits)
        return [run for run in awaited if run and run.owner and run.booking and not run.booking.staying.all()]

    def room_for_it(self, site: Site) -> Ints:
        """What is free there, and not kept for others."""
        kept = [r.room.held for r in self._reservations_on(site) if r.room]
        room: Ints = np.maximum(site.table.room - reduce(np.maximum, kept), 0) if kept else site.table.room
        return room

    @cached_property
    def message(self) -> str:
        job, nearest = self.job, self.nearest
        if self.reason is Reason.NO_ROOM and nearest and nearest.verdict is Verdict.NO_ROOM:
            alone = sum(footing.minimum is not None for footing in self.footings) == 1
            where = nearest.site.name + ("" if alone else ", the nearest,")
            return f"no cluster has room for it now; {where} {nearest.message}{self._aside}"
        if self.reason is Reason.ROOM_RESERVED and self.keepers:
            return f"it would fit, but {self._kept_text(self.keepers)}{self._aside}"
        if self.claim and self.victims:
            victims = self.naming.text([run.job for run in self.victims])
            return f"its room on {self.claim.site.name} is booked, and it waits for pods of {victims} to stop"
        if job.not_before is not None:
            wait = duration_text(job.not_before - self.now)
            return f"it backs off for another {wait} after attempt {job.attempts}{self._aside}"
        if self.reason is Reason.HELD:
            return f"it takes no turn until it is released{self._aside}"
        return self._summary

    @property
    def _aside(self) -> str:
        return f" ({self.job.message})" if self.job.message else ""

    def _footing(self, site: Site) -> Footing:
        if self.claim and self.claim.site is site:
            booked = counted(len(self.claim.attempt.pods), "pod")
            return Footing(site, Verdict.CHOSEN, f"has room booked for its {booked}, which is being freed")
        if objection := site.objection(self.gang):
            return Footing(site, objection, self._objection_text(site, objection))
        if not len(site.table):
            verdict = Verdict.NEVER_FITS if site.connected else Verdict.DISCONNECTED
            return Footing(site, verdict, "has reported no nodes")
        if minimums := [way.minimum for way in self.ways if site in way.sites or site in way.undecided]:
            return self._footing_by_room(site, minimums)
        # Judged as if in no queue, since a capability is no fault of the cluster's.
        prospects = self.state.judge.prospects(self.gang, self.state.tree.root, self.job.avoid, [site])
        if prospects.ways:
            return self._footing_by_room(site, [way.minimum for way in prospects.ways])
        if prospects.obstacle is not Reason.NO_USABLE_CLUSTER:
            part, lack = shortfall(self.gang, self.gang.minimum, site.table, site.table.capacity)
            return Footing(site, Verdict.NEVER_FITS, f"even when idle {lack}", part_held=part)
        if not site.connected:
            silent = "" if site.awaited else f" for {duration_text(self.now - site.since)}"
            return Footing(site, Verdict.DISCONNECTED, f"could hold it, but has not been connected{silent}")
        if site.record.cordoned:
            return Footing(site, Verdict.CORDONED, "could hold it, but is cordoned")
        return Footing(site, Verdict.UNSUITABLE, "refused its last attempt, and is left out for a while")

    def _objection_text(self, site: Site, objection: Verdict) -> str:
        if objection is Verdict.NOT_ALLOWED:
            return "is not among the job's clusters"
        if self.gang.backend and site.record.backend not in (None, self.gang.backend):
            return f"is a {site.record.backend} cluster, and the job needs a {self.gang.backend} one"
        return f"lacks {listed(sorted(self.gang.needs - (site.record.offers or set())))}"

    def _footing_by_room(self, site: Site, minimums: list[Minimum]) -> Footing:
        fitting = [minimum for minimum in minimums if isinstance(minimum.place_now(site), Placement)]
        if not fitting:
            lacks = [(shortfall(self.gang, m.counts, site.table, site.table.room), m) for m in minimums]
            (part, message), minimum = max(lacks, key=lambda lack: lack[0].part_held)
            return Footing(site, Verdict.NO_ROOM, message, minimum, min(part, _NEARLY))
        keepers = tuple(self._keeper(r, r.room.start) for r in self._reservations_on(site) if r.room)
        if keepers and not any(minimum.layout(site).fits(self.room_for_it(site)) for minimum in fitting):
            message = f"has room for it, but {self._kept_text(list(keepers))}"
            return Footing(site, Verdict.ROOM_RESERVED, message, fitting[0], 1, keepers)
        message = f"has room for it now ({amounts_text(fitting[0].requests)})"
        return Footing(site, Verdict.FITS, message, fitting[0], 1)

    def _kept_text(self, keepers: list[Keeper]) -> str:
        text = f"the room is kept for {self.naming.text([keeper.job for keeper in keepers])}"
        starts = [keeper.start for keeper in keepers if keeper.start is not None]
        if len(keepers) == len(starts) == 1:
            return f"{text}, which can start in {duration_text(starts[0] - self.now)}"
        return text

    @cached_property
    def _reservations(self) -> list[Reservation]:
        """Those of the last cycle that bind it."""
        state, standing = self.state, self.state.reservations
        if not self.takes_turns or standing is None:
            return []
        return [
            reservation
            for reservation in standing.binding(self.job)
            if reservation.job.id in state.jobs
            and (reservation is standing.starving or goes_before(state, reservation.job, self.job, self.now))
        ]

    def _reservations_on(self, site: Site) -> Iterator[Reservation]:
        for reservation in self._reservations:
            room = reservation.room if reservation.way and site in reservation.way.sites else None
            # Nodes may have come or gone since that cycle.
            is_here = room and room.site is site and room.held.shape == site.table.room.shape
            if room and is_here and not self._ends_by(room.start):
                yield reservation

    def _keepers_under_capabilities(self) -> Iterator[Keeper]:
        within = [way.minimum.requests for way in self.ways if not self.leaf.lacks(way.minimum.requests)]
        for reservation in self._reservations:
            for queue in self.leaf.lineage:
                if queue in reservation.capabilities:
                    start, held = reservation.under_capabilities[queue]
                    if not self._ends_by(start) and any(self.leaf.lacks(r, {queue: held}) for r in within):
                        yield self._keeper(reservation, start)

    def _keeper(self, reservation: Reservation, start: float | None) -> Keeper:
        """A start that has passed says nothing: something other than time holds that job up."""
        return Keeper(reservation.job, start if start is not None and start > self.now else None)

    def _ends_by(self, start: float | None) -> bool:
        return start is not None and self.job.ends_by(self.now) <= start
