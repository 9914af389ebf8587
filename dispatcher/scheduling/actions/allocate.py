"""Plans a start for a job in room that is free now. It changes nothing."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import replace

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.model.nodes import NodeId
from dispatcher.model.states import Reason
from dispatcher.scheduling.backfill.binding import Binding
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.avoidance import Avoidance
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.feasibility.start_options import Feasibility, StartOption
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.plan.plans import Choice, Plan, best, best_choice
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.state.bad_nodes.node_evidence import MOST_SUSPECTS
from dispatcher.scheduling.state.engine_state import EngineState

_CLOSEST_FIRST = [Reason.ROOM_RESERVED, Reason.NO_ROOM, Reason.QUEUE_AT_CAPABILITY]
SCAN_ABOVE = 2  # On this many clusters or fewer, placing the gang on each is quicker than scanning the fleet.
MOST_COMPARED = 4  # With room on this many clusters or fewer, a gang is placed on each to compare them.
_COMPARED_OF_MANY = 2


def choose(
    state: EngineState, job: Job, feasibility: Feasibility, reservations: Reservations
) -> Choice | Reason:
    """Returns the best plan, or else the wait reason of the start option that came closest to starting.

    A node that has refused or failed the job is used only if no other has room. One that has failed its
    latest jobs is used only if no other is as good, since their failures may have been their own.
    """

    def off(nodes: Set[NodeId], choice: Choice) -> Choice:
        """Returns a choice that uses none of the nodes if there is one, and otherwise the given one."""
        cluster = choice.plan.cluster
        if all((cluster.name, cluster.table.nodes[n].name) not in nodes for n in choice.plan.placement.nodes):
            return choice
        avoided = frozenset(nodes)
        avoidance = Avoidance(barred=avoided | feasibility.left_out, avoided=avoided)
        others = state.checker.feasibility(
            job.terms.gang, state.tree.leaf_of(job), job.avoid, nodes=avoidance
        )
        elsewhere = _choose_among(state, job, others, reservations)
        return elsewhere if isinstance(elsewhere, Choice) else choice

    found, failing = _choose_among(state, job, feasibility, reservations), state.node_records.failing
    if not isinstance(found, Choice) or not (job.avoided_nodes or failing):
        return found
    own = {(each.cluster, each.node) for each in job.avoided_nodes}
    found = off(own, found)
    if 0 < len(failing) <= MOST_SUSPECTS:
        other = off(failing | own, found)
        if _is_as_good(job, other.plan, found.plan):
            return other
    return found


def _is_as_good(job: Job, plan: Plan, other: Plan) -> bool:
    return (
        plan.cluster.preference(job) <= other.cluster.preference(job)
        and (plan.minimum.flavor, plan.minimum.counts) == (other.minimum.flavor, other.minimum.counts)
        and not plan.lenders
    )


def _choose_among(
    state: EngineState, job: Job, feasibility: Feasibility, reservations: Reservations
) -> Choice | Reason:
    """Reserved room that the job has a right to, or may borrow, is used only if there is no other."""
    leaf, binding = state.tree.leaf_of(job), reservations.binding(job, job.ends_by(state.now))
    reasons: dict[StartOption, Reason] = {}

    def around_reservations(option: StartOption) -> Choice | None:
        found = _choose(state, job, leaf, option, binding)
        if isinstance(found, Choice):
            return found
        reasons[option] = found
        return None

    def in_reserved_room(option: StartOption) -> Choice | None:
        not_guaranteed = binding.past_guarantee(option.minimum)
        for fewer in dict.fromkeys([not_guaranteed, not_guaranteed.past_loans()]):
            if fewer is not binding and isinstance(found := _choose(state, job, leaf, option, fewer), Choice):
                return found._replace(plan=replace(found.plan, lenders=not_guaranteed.lenders_of(found.plan)))
        return None

    return (
        best_choice(job, state.checker.options_for_now(leaf, feasibility), around_reservations)
        or best_choice(
            job, [o for o, reason in reasons.items() if reason is Reason.ROOM_RESERVED], in_reserved_room
        )
        or min(reasons.values(), key=_CLOSEST_FIRST.index, default=Reason.NO_ROOM)
    )


def _choose(
    state: EngineState, job: Job, leaf: Queue, option: StartOption, binding: Binding
) -> Choice | Reason:
    minimum = option.minimum
    if leaf.capability_gaps(minimum.charges):
        return Reason.QUEUE_AT_CAPABILITY
    clusters = _with_room(state, job, option)
    if not clusters:
        return Reason.NO_ROOM
    if binding and leaf.capability_gaps(minimum.charges, binding.under_capabilities()):
        return Reason.ROOM_RESERVED
    plans, reserved = [], set()
    for cluster in binding.clusters_among(clusters):
        if (reserved_room := binding.reserved_on(cluster)) is not None:
            reserved.add(cluster)
            if isinstance(placement := minimum.place_around(cluster, reserved_room), Placement):
                plans.append(Plan(cluster, minimum, placement))
    others = [cluster for cluster in clusters if cluster not in reserved] if reserved else clusters
    possible = [*others, *(plan.cluster for plan in plans)]
    plans += _promising_plans(state, job, minimum, others)
    return Choice(best(job, plans), possible) if plans else Reason.ROOM_RESERVED


def _with_room(state: EngineState, job: Job, option: StartOption) -> list[ClusterInfo]:
    minimum, clusters, fit_counts = option.minimum, option.clusters + option.undecided, state.fit_counts
    if len(clusters) > SCAN_ABOVE:
        if minimum.is_plain and len(clusters) > MOST_COMPARED and not fit_counts.is_current:
            # While room is plentiful, the scan that ranks the clusters also shows where the gang fits.
            [(shape, pods)] = minimum.needs
            nodes = state.best_nodes.scan(shape).nodes * option.anywhere
            if np.count_nonzero(nodes >= pods) == np.count_nonzero(nodes) > MOST_COMPARED:
                return fit_counts.fleet.chosen(nodes >= pods)
        clusters = fit_counts.fleet.chosen(minimum.might_fit(fit_counts, fit_counts.now) & option.anywhere)
        if minimum.is_plain:
            return clusters
        clusters.sort(key=lambda cluster: cluster.preference(job))  # The budget may not last for all.
    return [cluster for cluster in clusters if isinstance(minimum.place_now(cluster), Placement)]


def _promising_plans(
    state: EngineState, job: Job, minimum: Minimum, clusters: list[ClusterInfo]
) -> list[Plan]:
    """Returns plans for all of a few clusters or, of many, for those whose best node packs best."""
    if len(clusters) <= MOST_COMPARED or not minimum.is_plain:
        return [_plan(minimum, cluster) for cluster in clusters]
    [(shape, pods)], index_of = minimum.needs, state.fit_counts.fleet.index_of
    waste = state.best_nodes.scan(shape).waste.tolist()
    ranked = sorted([(c.preference(job), waste[index_of[c]], c.scorer.size, c.name) for c in clusters])
    plans: list[Plan] = []
    for preference, least, _, name in ranked[:MOST_COMPARED]:
        plans.append(_plan(minimum, state.clusters[name]))
        # One pod's best node is the best plan, unless it costs more than expected by stranding a device.
        as_expected = plans[-1].placement.waste <= least
        if as_expected or preference > ranked[0][0] or (pods > 1 and len(plans) == _COMPARED_OF_MANY):
            break
    return plans


def _plan(minimum: Minimum, cluster: ClusterInfo) -> Plan:
    placement = minimum.place_now(cluster)
    assert isinstance(placement, Placement)
    return Plan(cluster, minimum, placement)
