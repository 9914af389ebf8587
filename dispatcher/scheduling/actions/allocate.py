"""Plans a start for a job in room that is free now. It changes nothing."""

from __future__ import annotations

from dispatcher.model.jobs import Job
from dispatcher.model.states import Reason
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.checker import Feasibility, StartOption
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.plan.plans import Choice, Plan, best
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import EngineState

_CLOSEST_FIRST = [Reason.ROOM_RESERVED, Reason.NO_ROOM, Reason.QUEUE_AT_CAPABILITY]
SCAN_ABOVE = 2  # On this many clusters or fewer, placing the gang on each is quicker than scanning the fleet.


def choose(
    state: EngineState, job: Job, feasibility: Feasibility, reservations: Reservations
) -> Choice | Reason:
    """Returns the best plan of the first start option that has one.

    If none has, it returns the wait reason of the option that came closest to starting.
    """
    leaf, reasons = state.tree[job.queue], []
    for option in state.checker.options_for_now(job.terms.gang, leaf, feasibility):
        found = _choose(state, job, leaf, option, reservations)
        if isinstance(found, Choice):
            return found
        reasons.append(found)
    return min(reasons, key=_CLOSEST_FIRST.index, default=Reason.NO_ROOM)


def _choose(
    state: EngineState, job: Job, leaf: Queue, option: StartOption, reservations: Reservations
) -> Choice | Reason:
    minimum, ends = option.minimum, job.ends_by(state.now)
    if leaf.capability_gaps(minimum.requests):
        return Reason.QUEUE_AT_CAPABILITY
    clusters = _with_room(state, option)
    if not clusters:
        return Reason.NO_ROOM
    if reservations and leaf.capability_gaps(
        minimum.requests, reservations.reserved_under_capabilities(job, ends)
    ):
        return Reason.ROOM_RESERVED
    plans, reserved = [], set()
    for cluster in reservations.clusters_reserved_against(job, clusters):
        if (reserved_room := reservations.reserved_on(cluster, job, ends)) is not None:
            reserved.add(cluster)
            if isinstance(placement := minimum.place_around(cluster, reserved_room), Placement):
                plans.append(Plan(cluster, minimum, placement))
    others = [cluster for cluster in clusters if cluster not in reserved] if reserved else clusters
    possible = [*others, *(plan.cluster for plan in plans)]
    plans += _promising_plans(state, job, minimum, others)
    return Choice(best(job, plans), possible) if plans else Reason.ROOM_RESERVED


def _with_room(state: EngineState, option: StartOption) -> list[ClusterInfo]:
    minimum, clusters = option.minimum, option.clusters + option.undecided
    if len(clusters) > SCAN_ABOVE:
        fit_counts = state.fit_counts
        clusters = fit_counts.fleet.chosen(minimum.might_fit(fit_counts, fit_counts.now) & option.anywhere)
        if minimum.is_plain:
            return clusters
    return [cluster for cluster in clusters if isinstance(minimum.place_now(cluster), Placement)]


def _promising_plans(
    state: EngineState, job: Job, minimum: Minimum, clusters: list[ClusterInfo]
) -> list[Plan]:
    """Returns plans that include the best one on those clusters.

    Clusters whose score bound shows that they cannot win are skipped.
    """
    if len(clusters) <= SCAN_ABOVE or not minimum.is_plain:
        return [_plan(minimum, cluster) for cluster in clusters]
    least, index_of = (
        state.score_bounds.lowest_scores(*minimum.needs[0]).tolist(),
        state.fit_counts.fleet.index_of,
    )
    bounds = [
        (cluster.preference(job), (least[index_of[cluster]], 0), cluster.scorer.size, cluster.name)
        for cluster in clusters
    ]
    chosen: Plan | None = None
    for bound in sorted(bounds):
        if chosen and chosen.rank(job) < bound:
            break
        plan = _plan(minimum, state.clusters[bound[-1]])
        chosen = best(job, [chosen, plan]) if chosen else plan
    return [chosen] if chosen else []


def _plan(minimum: Minimum, cluster: ClusterInfo) -> Plan:
    placement = minimum.place_now(cluster)
    assert isinstance(placement, Placement)
    return Plan(cluster, minimum, placement)
