"""What keeps a waiting job from starting, on each cluster and as things stand now."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from dispatcher.model.decisions import Verdict
from dispatcher.model.flavors import NO_FLAVOR
from dispatcher.model.fleet import QueueSpec, Usage
from dispatcher.model.jobs import Job
from dispatcher.model.states import Reason
from dispatcher.model.wording import amounts_text, counted, duration_text, on_flavor_text
from dispatcher.scheduling.backfill.reservation import Reservation, borrowers_of, may_borrow
from dispatcher.scheduling.cache.cluster_info import Allocation, ClusterInfo
from dispatcher.scheduling.cache.deadlines import allocation_deadline
from dispatcher.scheduling.engine import Engine
from dispatcher.scheduling.explain.blocked_jobs import blocked_text
from dispatcher.scheduling.explain.job_names import Naming, listed
from dispatcher.scheduling.explain.reservations_in_way import ReservationsInWay, Reserver
from dispatcher.scheduling.explain.shortfalls import Shortfall, shortfall
from dispatcher.scheduling.feasibility.avoidance import Avoidance
from dispatcher.scheduling.feasibility.messages import gave_up_text
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.feasibility.pool_messages import at_most_text, pools_text
from dispatcher.scheduling.feasibility.start_options import Feasibility, FeasibilityKey
from dispatcher.scheduling.placement.backtracking import NoFit
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.quota.charges import by_flavor
from dispatcher.scheduling.quota.messages import at_capability
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.state.pool_events import awaited_text
from dispatcher.scheduling.structures.work_budget import budgeted

_MOST_SETS_DESCRIBED = 1024
_NEARLY = 0.999  # This caps `part_held` where room is lacking, so that clusters with room sort first.


@dataclass(frozen=True, slots=True)
class ClusterFit:
    """Whether the job could start on one cluster and, if not, why."""

    cluster: ClusterInfo
    verdict: Verdict
    message: str
    minimum: Minimum | None = None  # the minimum with which it could start there, given room
    part_held: float = 0  # see `Shortfall`
    reservers: tuple[Reserver, ...] = ()  # the jobs whose reservations there keep it out
    flavor: str = NO_FLAVOR  # if it never fits there, the flavor that comes closest
    gave_up: bool = False  # It may have room there, but the search for a placement reached its limit.


class Situation:
    """The facts about one waiting job that explanations use. It is valid until the engine next changes."""

    def __init__(self, engine: Engine, job: Job, now: float, naming: Naming) -> None:
        state = self.state = engine.state
        self.job, self.now, self.naming = job, now, naming
        self.gang, self.leaf = job.terms.gang, state.tree.leaf_of(job)
        self.reason, self._summary = engine.why(job.id)
        self.claim = state.allocation_of.get(job.id)
        self.avoidance = state.pending.avoidance_of(job)
        feasibility = state.checker.feasibility(
            self.gang, self.leaf, job.avoid, state.clusters.values(), self.avoidance
        )
        self.options, self.left_out = feasibility.options, feasibility.left_out | self.avoidance.barred
        self.takes_turns = job.reason is None and bool(self.options)
        self.by_flavor = state.checker.by_flavor(FeasibilityKey.of(self.gang, self.leaf, job.avoid))
        self.in_way = ReservationsInWay(state, engine.reservations if self.takes_turns else None, job, now)

    @cached_property
    def flavors(self) -> list[str]:
        """The flavors that it could start on, best first."""
        if self.claim:
            return [self.claim.attempt.flavor]
        return list(dict.fromkeys(option.minimum.flavor for option in self.options))

    @cached_property
    def cluster_fits(self) -> list[ClusterFit]:
        return [self._fit_on(cluster) for cluster in self.state.clusters.values()]

    @cached_property
    def nearest(self) -> ClusterFit | None:
        """Of the clusters that could hold the job, the one that is closest to having room.

        If capabilities leave it only some flavors, that is a cluster with one of those.
        """
        usable = [fit for fit in self.cluster_fits if fit.minimum]
        usable = [fit for fit in usable if fit.minimum and not self.is_capped(fit.minimum)] or usable
        return min(usable, key=lambda f: (-f.part_held, f.cluster.preference(self.job)), default=None)

    @cached_property
    def capped_with_room(self) -> Minimum | None:
        """A minimum that has room now, and that only a capability of its flavor keeps the job from."""
        if not self.leaf.capped_flavors:
            return None
        for option in self._without_capabilities(self.state.clusters.values()).options:
            minimum = option.minimum
            gaps = [key for keys in self.leaf.capability_gaps(minimum.charges).values() for key in keys]
            only_of_flavor = gaps and all(by_flavor({key: 1}) for key in gaps)
            if only_of_flavor and any(isinstance(minimum.place_now(c), Placement) for c in option.clusters):
                return minimum
        return None

    @cached_property
    def borrowers(self) -> list[Allocation]:
        return borrowers_of(self.state, self.job)

    @cached_property
    def may_borrow_from(self) -> float | None:
        """When all the reservations in its way will lend it their room, if they ever will."""
        times = [reserver.lends_from for reserver in self.reservers if reserver.lends_from is not None]
        return (
            max(times)
            if times and len(times) == len(self.reservers) and may_borrow(self.job, self.leaf)
            else None
        )

    @cached_property
    def reservers(self) -> list[Reserver]:
        """The jobs whose reservations block this one, on nodes or under a capability."""
        found = [reserver for fit in self.cluster_fits for reserver in fit.reservers]
        found += self.in_way.under_capabilities(self.options)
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
            if allocation and allocation.live_job and allocation.booking and not allocation.booking.all_stay
        ]

    def is_capped(self, minimum: Minimum) -> bool:
        return bool(self.leaf.capability_gaps(minimum.charges))

    def least_on(self, flavor: str) -> Minimum:
        return self.state.checker.minimum(self.by_flavor[flavor], self.gang.minimum, flavor)

    @cached_property
    @budgeted()
    def message(self) -> str:
        job, nearest = self.job, self.nearest
        if self.reason is Reason.NO_ROOM and (
            undecided := [f.cluster.name for f in self.cluster_fits if f.gave_up]
        ):
            return gave_up_text(undecided) + self._aside
        if self.reason is Reason.NO_ROOM and nearest and nearest.verdict is Verdict.NO_ROOM:
            alone = sum(fit.minimum is not None for fit in self.cluster_fits) == 1
            where = nearest.cluster.name + ("" if alone else ", the nearest,")
            lack = f"{where} {nearest.message}{self._aside}"
            if capped := self.capped_with_room:
                cause = at_capability(self.leaf, capped.charges)
                return f"flavor {capped.flavor} has room, but {cause}; otherwise {lack}"
            return f"no cluster has room for it now; {lack}"
        if self.claim and self.claim.awaits_nodes:
            return f"{self._summary}; {self._provisioning_text(self.claim)}"
        if self.reason is Reason.ROOM_RESERVED and self.reservers:
            return f"it would fit, but {self._reserved_text(self.reservers)}{self._loan_text}{self._aside}"
        if self.claim and self.victims:
            victims = self.naming.text([allocation.job for allocation in self.victims])
            return (
                f"its room on {self.claim.cluster.name} is booked, and it waits for pods of {victims} to stop"
            )
        if job.not_before is not None:
            wait = duration_text(job.not_before - self.now)
            return f"it backs off for another {wait} after attempt {job.attempts}{self._aside}"
        blocked = blocked_text(self.state, job, self.naming)
        if self.reason is Reason.HELD:
            return f"it takes no turn until it is released{self._aside}{blocked and f'; then {blocked}'}"
        return blocked or self._summary

    @property
    def _aside(self) -> str:
        return f" ({self.job.message})" if self.job.message else ""

    @property
    def _loan_text(self) -> str:
        if self.may_borrow_from is not None:
            wait = self.may_borrow_from - self.now
            return f"; it may borrow the room {f'in {duration_text(wait)}' if wait > 0 else 'at any moment'}"
        if any(reserver.lends_from is None for reserver in self.reservers):
            return ""
        cause = "its queue has a minRuntime" if self.job.terms.preemptible else "it is not preemptible"
        return f"; it cannot borrow the room, since {cause}"

    def _provisioning_text(self, claim: Allocation) -> str:
        text = f"they were asked for {duration_text(self.now - claim.attempt.admitted_at)} ago"
        if deadline := allocation_deadline(claim):
            text += f", and it tries elsewhere in {duration_text(max(0, deadline[0] - self.now))}"
        return text

    def _without_capabilities(self, clusters: Iterable[ClusterInfo]) -> Feasibility:
        """Checks the job as if its queue had no capability, and still granted its flavors' tolerations."""
        queue = Queue(QueueSpec(""), Usage())
        queue.listed_flavors, queue.capped_flavors = self.leaf.listed_flavors, self.leaf.capped_flavors
        return self.state.checker.feasibility(
            self.gang, queue, self.job.avoid, clusters, Avoidance(avoided=self.left_out)
        )

    def _fit_on(self, cluster: ClusterInfo) -> ClusterFit:
        if self.claim and self.claim.cluster is cluster:
            if self.claim.awaits_nodes:
                return ClusterFit(
                    cluster, Verdict.CHOSEN, f"was asked for {awaited_text(self.claim.attempt)}"
                )
            booked = counted(len(self.claim.attempt.pods), "pod")
            return ClusterFit(
                cluster, Verdict.CHOSEN, f"has room booked for its {booked}, which is being freed"
            )
        if objection := cluster.objection(self.gang):
            return ClusterFit(cluster, objection, self._objection_text(cluster, objection))
        if not len(cluster.table) and not cluster.pools:
            verdict = Verdict.NEVER_FITS if cluster.connected else Verdict.DISCONNECTED
            return ClusterFit(cluster, verdict, "has reported no nodes")
        if minimums := [
            option.minimum
            for option in self.options
            if cluster in option.clusters or cluster in option.undecided
        ]:
            fit = self._fit_by_room(cluster, minimums)
            if fit.verdict is Verdict.NO_ROOM and fit.minimum and fit.minimum.fits_with_new_nodes(cluster):
                return replace(fit, message=f"{fit.message}; {pools_text(cluster, fit.minimum, self.now)}")
            return fit
        # The cluster is not to be blamed for a queue's capability.
        feasibility = self._without_capabilities([cluster])
        if feasibility.options:
            # The check leaves out what it can, so any other node that the job keeps off is one that it needs.
            needed = sorted(
                node for name, node in self.left_out - feasibility.left_out if name == cluster.name
            )
            if needed:
                message = (
                    f"could hold it only with node {' or '.join(needed[:3])}, which it keeps off for now"
                )
                return ClusterFit(cluster, Verdict.UNSUITABLE, message)
            if minimums := [o.minimum for o in feasibility.options if o.clusters or o.undecided]:
                return self._fit_by_room(cluster, minimums)
            return self._fit_with_new_nodes(cluster, feasibility.options[0].minimum)
        if feasibility.obstacle is not Reason.NO_USABLE_CLUSTER:
            return self._never_fits(cluster)
        return self._closed(cluster)

    def _closed(self, cluster: ClusterInfo) -> ClusterFit:
        """Says why a cluster that could hold the job does not take it."""
        if not cluster.connected:
            since = cluster.record.contact.silent_since
            silent = "" if cluster.awaited or since is None else f" for {duration_text(self.now - since)}"
            return ClusterFit(
                cluster, Verdict.DISCONNECTED, f"could hold it, but has not been connected{silent}"
            )
        if cluster.record.cordoned:
            return ClusterFit(cluster, Verdict.CORDONED, "could hold it, but is cordoned")
        if cluster.table.cordons and cluster.name not in self.job.avoid:
            closed = "cordoned or silent" if cluster.table.silent else "cordoned"
            return ClusterFit(cluster, Verdict.CORDONED, f"could hold it only with nodes that are {closed}")
        if cluster.table.silent and cluster.name not in self.job.avoid:
            silent = listed(sorted(cluster.table.silent))
            return ClusterFit(
                cluster, Verdict.DISCONNECTED, f"could hold it only with silent nodes: {silent}"
            )
        return ClusterFit(
            cluster, Verdict.UNSUITABLE, "refused its last attempt, and is left out for a while"
        )

    def _fit_with_new_nodes(self, cluster: ClusterInfo, minimum: Minimum) -> ClusterFit:
        message = f"could hold it only with new nodes; {pools_text(cluster, minimum, self.now)}"
        if self.reason is Reason.ROOM_RESERVED and (reservations := self.in_way.in_pools(cluster, minimum)):
            reservers = tuple(self.in_way.reserver(r, r.room.start) for r in reservations if r.room)
            message += f", and {self._reserved_text(list(reservers))}"
            return ClusterFit(cluster, Verdict.ROOM_RESERVED, message, reservers=reservers)
        return ClusterFit(cluster, Verdict.NO_ROOM, message)

    def _never_fits(self, cluster: ClusterInfo) -> ClusterFit:
        table, capacity = cluster.at_most
        lacks = {
            flavor: shortfall(gang, gang.minimum, flavor, table, capacity)
            for flavor, gang in self.by_flavor.items()
            if table.of_flavor(flavor).any()
        }
        if not lacks:
            message = f"has no node of flavor {' or '.join(self.by_flavor)}" if len(table) else "has no nodes"
            message += at_most_text(cluster)
            return ClusterFit(cluster, Verdict.NEVER_FITS, message, flavor=next(iter(self.by_flavor)))
        flavor = max(lacks, key=lambda flavor: lacks[flavor].part_held)
        message = (
            f"even when idle {lacks[flavor].message}{_one_flavor_text(lacks.items())}{at_most_text(cluster)}"
        )
        return ClusterFit(
            cluster, Verdict.NEVER_FITS, message, part_held=lacks[flavor].part_held, flavor=flavor
        )

    def _objection_text(self, cluster: ClusterInfo, objection: Verdict) -> str:
        if objection is Verdict.NOT_ALLOWED:
            return "is not among the job's clusters"
        if self.gang.backend and cluster.record.backend not in (None, self.gang.backend):
            return f"is a {cluster.record.backend} cluster, and the job needs a {self.gang.backend} one"
        return f"lacks {listed(sorted(cluster.record.unmet(self.gang.needs)))}"

    def _fit_by_room(self, cluster: ClusterInfo, minimums: list[Minimum]) -> ClusterFit:
        table = cluster.table
        minimums = [minimum for minimum in minimums if not self.is_capped(minimum)] or minimums
        found = {minimum: minimum.place_now(cluster) for minimum in minimums}
        fitting = [minimum for minimum in minimums if isinstance(found[minimum], Placement)]
        if not fitting:
            # Describing a choice scans the nodes for each set, so a gang of many sets has few described.
            described = minimums[
                : max(1, _MOST_SETS_DESCRIBED // len(self.gang.sets) // len(self.state.clusters))
            ]
            lacks = {
                m: shortfall(m.gang, m.counts, m.flavor, table, table.room)
                for m in [*described, minimums[-1]]
            }
            minimum = max(lacks, key=lambda minimum: lacks[minimum].part_held)
            part, message = lacks[minimum]
            if part >= 1 and NoFit.UNDECIDED in found.values():
                message = "may have room, but the search for a way to place all its pods together gave up"
                return ClusterFit(cluster, Verdict.NO_ROOM, message, minimum, _NEARLY, gave_up=True)
            message += _one_flavor_text((m.flavor, lack) for m, lack in lacks.items())
            return ClusterFit(cluster, Verdict.NO_ROOM, message, minimum, min(part, _NEARLY))
        in_its_way: dict[Reservation, None] = {}
        for minimum in fitting:
            reservations = dict.fromkeys(self.in_way.on(cluster, minimum))
            if not reservations or minimum.placer(cluster).fits(self.in_way.room_left(cluster, minimum)):
                message = (
                    f"has room for it now{on_flavor_text(minimum.flavor)} ({amounts_text(minimum.requests)})"
                )
                return ClusterFit(cluster, Verdict.FITS, message, minimum, 1)
            in_its_way |= reservations
        reservers = tuple(self.in_way.reserver(r, r.room.start) for r in in_its_way if r.room)
        message = (
            f"has room for it{on_flavor_text(fitting[0].flavor)}, but {self._reserved_text(list(reservers))}"
        )
        return ClusterFit(cluster, Verdict.ROOM_RESERVED, message, fitting[0], 1, reservers)

    def _reserved_text(self, reservers: list[Reserver]) -> str:
        text = f"the room is kept for {self.naming.text([reserver.job for reserver in reservers])}"
        starts = [reserver.start for reserver in reservers if reserver.start is not None]
        if len(reservers) == len(starts) == 1:
            return f"{text}, which can start in {duration_text(starts[0] - self.now)}"
        return text


def _one_flavor_text(lacks: Iterable[tuple[str, Shortfall]]) -> str:
    """Returns a remark for a cluster where several flavors each have room for a part of the gang."""
    with_some = {flavor for flavor, lack in lacks if lack.part_held}
    return ", and a gang gets only one flavor" if len(with_some) > 1 else ""
