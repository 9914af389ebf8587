"""Room kept for waiting jobs during one pass, so that later jobs cannot pass them for ever."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.scheduling.backfill.start_forecast import (
    MOST_GUESSED,
    ReservedRoom,
    needs_no_guess,
    soonest_under_capability,
)
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.feasibility.checker import Way
from dispatcher.scheduling.pending.job_groups import Group
from dispatcher.scheduling.placement.node_table import Ints
from dispatcher.scheduling.plan.plans import Plan
from dispatcher.scheduling.quota.queue_tree import Lacks, Queue
from dispatcher.scheduling.state.engine_state import State

LONG_WAIT = 86_400.0
OVERTAKEN_TOO_LONG = LONG_WAIT / 2


class Reservation:
    """The details are worked out only when some later job wants room."""

    def __init__(self, state: State, job: Job, way: Way | None, capabilities: Lacks) -> None:
        self.job = job
        self.way = way  # None: it keeps no nodes
        self.capabilities = capabilities
        self.room_is_known = False
        self._state = state

    @cached_property
    def room(self) -> ReservedRoom | None:
        self.room_is_known = True
        return self._state.forecasts.soonest_room(self.job, self.way, self._state.now) if self.way else None

    @cached_property
    def under_capabilities(self) -> dict[Queue, tuple[float | None, dict[str, int]]]:
        return {
            queue: soonest_under_capability(queue, wanted, self._state.run_of.values())
            for queue, wanted in self.capabilities.items()
        }

    def is_outdated_by(self, plan: Plan, ends: float) -> bool:
        if plan.takings or self.capabilities:
            return True
        room = self.room if self.room_is_known else None
        if (
            self.way
            and len(self.way.sites) > MOST_GUESSED
            and not needs_no_guess(room, self.job, self._state.now)
        ):
            return True  # other clusters may be the nearest now
        if room is None or room.site is not plan.site:
            return False
        return _ends_in_time(ends, room.start) or bool(room.whole[:, plan.placement.nodes].any())


class Reservations:
    """They are added as the order is walked, so each binds the jobs after it.

    That is not enough for a job whose queue is always last, since those before it take its room.
    So once the longest waiter has been overtaken for too long, it binds those before it too.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self.standing: dict[Group, Reservation] = {}
        self._earlier: dict[str, Reservation] = {}  # by job: still good, should it reserve again
        self._ways: list[Way] = []  # of those that keep nodes
        self._longest: tuple[Group, Job, Way] | None = None
        self.starving: Reservation | None = None
        self._find_longest_waiter()

    def __bool__(self) -> bool:
        return bool(self.standing or self.starving)

    @property
    def node_keepers(self) -> int:
        return len(self._ways)

    @property
    def long_waiter(self) -> Group | None:
        return self._longest[0] if self._longest and self._has_waited_long(self._longest[1]) else None

    def reserve_for(self, group: Group) -> bool:
        """The group's first job has had its turn, and cannot start. Returns whether it reserves."""
        job = group.first
        if way := _way_to_reserve(group):
            if self._longest and self._longest[1] is job and self._has_waited_long(job):
                self.standing[group] = self._with_capabilities(group, way)
            elif self._contested(way):
                return False
            else:
                earlier = self._earlier.get(job.id)
                self.standing[group] = earlier or Reservation(self._state, job, way, {})
            self._ways.append(way)
        elif wanted := self._unreserved_lacks(group):
            self.standing[group] = Reservation(self._state, job, None, wanted)
        return group in self.standing

    def contested_node(self, group: Group) -> tuple[Site, int] | None:
        """The largest node that both the group and a reserver could use, on some cluster that has any."""
        way = _way_to_reserve(group)
        if not way or not (contested := self._contested(way)):
            return None
        site, bits = contested
        packed = np.frombuffer(bits.to_bytes((len(site.table) + 7) // 8, "little"), np.uint8)
        nodes = np.unpackbits(packed, bitorder="little").nonzero()[0]
        return site, int(nodes[site.packer.worth(site.table.capacity)[nodes].argmax()])

    def admitted(self, job: Job, plan: Plan) -> list[Group]:
        """Drops all reservations, since the order may have changed, and returns whose they were."""
        reservers, ends = list(self.standing), job.ends_by(self._state.now)
        kept = [*self._earlier.values(), *self.standing.values()]
        self._earlier = {r.job.id: r for r in kept if r.job is not job and not r.is_outdated_by(plan, ends)}
        self.standing, self._ways = {}, []
        if self._longest:
            group, waiter, way = self._longest
            if job is waiter:
                # The next longest waiter counts from the next pass.
                self._longest = self.starving = None
            elif self.starving:
                self.starving = self._with_capabilities(group, way)
            elif job.seq > waiter.seq and waiter.overtaken_at is None:
                self._state.will_change(waiter)
                waiter.overtaken_at = self._state.now
                self._state.changes.jobs[waiter.id] = waiter
        return reservers

    def sites_kept_from(self, job: Job, sites: list[Site]) -> list[Site]:
        rooms = [r.room for r in self.binding(job) if r.way and not set(sites).isdisjoint(r.way.sites)]
        return list(dict.fromkeys(room.site for room in rooms if room and room.site in sites))

    def kept_on(self, site: Site, job: Job, ends: float, *, whole: bool = False) -> Ints | None:
        """What the job must leave on each node. A preemptor frees room early, so it leaves the `whole`."""
        kept = None
        for reservation in self.binding(job):
            room = reservation.room if reservation.way and site in reservation.way.sites else None
            if room and room.site is site and not _ends_in_time(ends, room.start):
                amounts = room.whole if whole else room.held
                kept = amounts if kept is None else np.maximum(kept, amounts)
        return kept

    def are_all_below(self, job: Job) -> bool:
        """Whether every job whose nodes it must leave has a lower priority."""
        return all(r.job.priority < job.priority for r in self.binding(job) if r.way)

    def kept_under_capabilities(self, job: Job, ends: float) -> Lacks:
        kept: Lacks = {}
        lineage = self._state.tree[job.queue].lineage
        for reservation in self.binding(job):
            for queue in reservation.capabilities.keys() & lineage:
                start, held = reservation.under_capabilities[queue]
                if not _ends_in_time(ends, start):
                    _keep_most(kept.setdefault(queue, {}), held)
        return kept

    def kept_from_all_in(self, leaf: Queue) -> tuple[Lacks, float]:
        """What is kept under capabilities, and the latest that a job may end and use some of it."""
        kept: Lacks = {}
        latest = -math.inf
        for reservation in self.standing.values():
            for queue in reservation.capabilities.keys() & leaf.lineage:
                start, held = reservation.under_capabilities[queue]
                latest = latest if start is None else max(latest, start)
                _keep_most(kept.setdefault(queue, {}), held)
        return kept, latest

    def is_reserved_under(self, queue: Queue, resource: str) -> bool:
        return any(resource in r.capabilities.get(queue, ()) for r in self.standing.values())

    def binding(self, job: Job) -> Iterator[Reservation]:
        starving = self.starving
        if starving and job is starving.job:
            # If each bound the other, neither would ever start.
            yield from (r for r in self.standing.values() if not self._gives_way(r.job, job))
            return
        yield from self.standing.values()
        if starving and self._gives_way(job, starving.job):
            yield starving

    def _gives_way(self, job: Job, starving: Job) -> bool:
        gang, leaf = job.terms.gang, self._state.tree[job.queue]
        return job.priority <= starving.priority and not leaf.is_guaranteed(gang.requests(gang.minimum))

    def _contested(self, way: Way) -> tuple[Site, int] | None:
        """A cluster, and a bit for each node there that both this way and a reserver could use."""
        for earlier in self._ways:
            for site in self._state.census.grid.chosen(way.where & earlier.where):
                if both := way.minimum.usable_nodes(site) & earlier.minimum.usable_nodes(site):
                    return site, both
        return None

    def _longest_waiter(self) -> tuple[Group, Job, Way] | None:
        waiting = self._state.waiting
        groups = waiting.columns
        since = np.where(groups["listed"], groups["since"], math.inf)
        while waiting.lines and (earliest := since.min()) < math.inf:
            rows = (since == earliest).nonzero()[0]
            group = groups.item(rows[groups["seq"][rows].argmin()])
            if way := _way_to_reserve(group):
                return group, group.first, way
            since[group.row] = math.inf
            kinds, rows = waiting.kinds.described(), (groups["leaf"] == group.queue.number).nonzero()[0]
            rows = rows[groups["listed"][rows]]
            over = waiting.kinds.exceed(groups["kind"][rows], group.queue.capability_left())
            since[rows[over | ~kinds["reserves"][groups["kind"][rows]]]] = math.inf
        return None

    def _find_longest_waiter(self) -> None:
        self._longest = self._longest_waiter()
        if self._longest:
            group, job, way = self._longest
            overtaken_for = 0 if job.overtaken_at is None else self._state.now - job.overtaken_at
            if self._has_waited_long(job) and overtaken_for >= OVERTAKEN_TOO_LONG:
                self.starving = self._with_capabilities(group, way)

    def _has_waited_long(self, job: Job) -> bool:
        return self._state.now - job.waiting_since >= LONG_WAIT

    def _with_capabilities(self, group: Group, way: Way) -> Reservation:
        """Or its own queue could fill its capability while it waits for nodes, and the other way about."""
        requests = way.minimum.requests
        wanted = {
            queue: amounts
            for queue in group.queue.lineage
            if (amounts := {name: requests[name] for name in queue.spec.capability if name in requests})
        }
        return Reservation(self._state, group.first, way, wanted)

    def _unreserved_lacks(self, group: Group) -> Lacks:
        """Its whole request of each resource under a capability that it is the first to be blocked by."""
        way = next((way for way in group.prospects.ways if way.sites), None)
        if way is None:
            return {}
        wanted: Lacks = {}
        for queue, lacks in group.queue.lacks(way.minimum.requests).items():
            unreserved = [name for name in lacks if not self.is_reserved_under(queue, name)]
            if amounts := {name: way.minimum.requests[name] for name in unreserved}:
                wanted[queue] = amounts
        return wanted


def _way_to_reserve(group: Group) -> Way | None:
    """Its best way that lacks only room on nodes."""
    ways = group.prospects.ways
    return next((way for way in ways if way.sites and not group.queue.lacks(way.minimum.requests)), None)


def _keep_most(kept: dict[str, int], held: dict[str, int]) -> None:
    kept.update({name: max(amount, kept.get(name, 0)) for name, amount in held.items()})


def _ends_in_time(ends: float, start: float | None) -> bool:
    return start is not None and ends <= start
