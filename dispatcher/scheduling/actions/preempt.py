"""Plans a start for a job that lacks room, by evicting other jobs. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from dispatcher.model.resources import MAX_AMOUNT
from dispatcher.scheduling.backfill.binding import Binding
from dispatcher.scheduling.backfill.reservation import may_borrow
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.start_options import StartOption
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.plan.evictions import PlanCost, plan_cost
from dispatcher.scheduling.plan.plans import Choice, Plan, best
from dispatcher.scheduling.preemption.cluster_cost_bounds import ClusterCostBounds
from dispatcher.scheduling.preemption.domain_order import cheapest_first
from dispatcher.scheduling.preemption.policy import STAGES, EvictionPolicy, Stage
from dispatcher.scheduling.preemption.policy_bounds import PreemptibleBounds
from dispatcher.scheduling.preemption.preemptees import Preemptees
from dispatcher.scheduling.preemption.victim_selection import GOOD_ENOUGH_WORK, PreemptionProblem, victims_for
from dispatcher.scheduling.structures.arrays import Ints, Mask, add_at

MOST_DOMAINS_COMPARED, MOST_DOMAINS_TRIED = 8, 32


def choose(
    option: StartOption,
    policy: EvictionPolicy,
    bounds: PreemptibleBounds,
    binding: Binding,
    nodes: Mask | None = None,
) -> Choice | None:
    """Returns the cheapest plan of the first stage that has any, or None if no victims would make room.

    `nodes` holds a growing gang to some nodes of its cluster.
    """
    preemptees_for = cache(partial(Preemptees, policy))
    # The last stage allows the most, so a cluster that it cannot help is left out of all stages.
    everyone = preemptees_for(policy.rights(STAGES[-1], short=None))
    binding = binding.past_guarantee(option.minimum)
    problems = list(_problems(option, everyone, bounds, binding, nodes))
    tried: set[tuple[ClusterInfo, Preemptees, bool]] = set()
    for stage in STAGES if problems else ():
        rights = cache(partial(policy.rights, stage))
        candidates = []
        for problem in problems:
            preemptees = preemptees_for(rights(problem.short))
            # A plan that rests on an assumption can fail its confirmation in one stage and pass in the last.
            search = problem.cluster, preemptees, preemptees.rights.assumed and stage.cover_from_below
            if search not in tried and (preemptees is everyone or _might_be_solved(problem, preemptees)):
                candidates.append((problem, preemptees))
            tried.add(search)
        if choice := _cheapest(option, stage, candidates):
            return _with_loans(choice, policy, binding)
    return None


def _with_loans(choice: Choice, policy: EvictionPolicy, binding: Binding) -> Choice | None:
    """The room of a borrower is still reserved once it has gone, so the job can only borrow it in turn."""
    lent = {lender for eviction in choice.plan.evictions for lender in eviction.allocation.attempt.lenders}
    lenders = tuple(each.job.id for each in binding.reservations if each.job.id in lent)
    if lenders and (policy.growing or not may_borrow(policy.job, policy.leaf)):
        return None
    return choice._replace(plan=replace(choice.plan, lenders=lenders))


def _cheapest(
    option: StartOption, stage: Stage, candidates: list[tuple[PreemptionProblem, Preemptees]]
) -> Choice | None:
    """Plans victims on the clusters in the order of their lower bounds, until none could be cheaper."""
    cost_bounds = cache(ClusterCostBounds)
    costs = {
        problem.cluster: cost_bounds(preemptees).on(problem.cluster, problem.shortage)
        if len(candidates) > 1 and problem.shortage
        else plan_cost([])
        for problem, preemptees in candidates
    }
    plans: list[Plan] = []
    for problem, preemptees in sorted(
        candidates, key=lambda each: (costs[each[0].cluster], each[0].cluster.preference(each[1].policy.job))
    ):
        if _is_outdone(costs[problem.cluster], plans):
            break
        if found := _closest(option, stage, problem, preemptees):
            plans.append(best(preemptees.policy.job, found))
            costs[problem.cluster] = plan_cost(plans[-1].evictions)
    if not plans:
        return None
    chosen = best(candidates[0][1].policy.job, plans)
    costlier = {cluster for cluster, each in costs.items() if each > costs[chosen.cluster]}
    return Choice(chosen, costlier.union(plan.cluster for plan in plans), costlier)


def _is_outdone(lowest_cost: PlanCost, plans: list[Plan]) -> bool:
    """A plan whose victims lose no work is good enough, even if another could do with fewer pods."""
    return any(
        cost < lowest_cost or (cost[:2] <= lowest_cost[:2] and cost[3] and cost[2] <= GOOD_ENOUGH_WORK)
        for cost in (plan_cost(plan.evictions) for plan in plans)
    )


def _problems(
    option: StartOption,
    preemptees: Preemptees,
    bounds: PreemptibleBounds,
    binding: Binding,
    nodes: Mask | None,
) -> Iterator[PreemptionProblem]:
    """Yields what the job lacks on each cluster where the preemptees might make up for it."""
    minimum, policy = option.minimum, preemptees.policy
    clusters = _with_enough_in_total(option, preemptees, bounds)
    reserved_quota = binding.under_capabilities() if clusters else {}
    gaps = policy.leaf.capability_gaps(minimum.charges, reserved_quota) if clusters else {}
    if any(preemptees.most_under(q, key) < n for q, lacks in gaps.items() for key, n in lacks.items()):
        return
    # A growing gang books nothing while its victims stop, so the quota that they free would go to a reserver.
    if policy.growing and any(key in reserved_quota.get(q, ()) for q, lacks in gaps.items() for key in lacks):
        return
    for cluster in clusters:
        placer, later = minimum.placer(cluster), cluster.table.later
        if placer.is_out_of_work:
            return
        open_nodes = np.ones(len(cluster.table), np.bool_) if nodes is None else nodes
        problem = PreemptionProblem(cluster, placer, room=later, open=open_nodes, shortage={}, gaps=gaps)
        # Reservations and shortages are costly to work out, so the test without them comes first.
        if not placer.fits(_room_without(problem, preemptees)):
            continue
        if (reserved := binding.reserved_on(cluster, whole=True)) is not None:
            problem = _without_reserved(
                _without_companions(reserved, cluster, policy), problem, swap=not policy.growing
            )
            if not placer.fits(_room_without(problem, preemptees)):
                continue
        as_it_is = reserved is None and nodes is None
        shortage = (
            minimum.shortage(cluster) if as_it_is else placer.shortage(problem.room.clip(0) * problem.open)
        )
        problem = problem._replace(shortage=shortage)
        if not _holds_enough(problem, preemptees):
            continue
        yield problem


def _with_enough_in_total(
    option: StartOption, preemptees: Preemptees, bounds: PreemptibleBounds
) -> list[ClusterInfo]:
    fleet, enough = preemptees.state.fit_counts.fleet, option.where.copy()
    for name in sorted(option.minimum.requests, key=lambda name: name != preemptees.policy.lead):
        lacking = min(option.minimum.requests[name], MAX_AMOUNT) - bounds.room_later(name)
        if (enough & (lacking > 0)).any():
            enough &= preemptees.most_by_cluster(name)[fleet.numbers] >= lacking
    return fleet.chosen(enough)


def _without_companions(reserved: Ints, cluster: ClusterInfo, policy: EvictionPolicy) -> Ints:
    """Where the job's accelerators are reserved they alone bind it, since its companions come with them."""
    names = cluster.table.resources
    rows = np.array([name != policy.lead and name in policy.companions for name in names])
    if not rows.any() or policy.lead not in names:
        return reserved
    return np.where(rows[:, None] & (reserved[names.index(policy.lead)] > 0), 0, reserved)


def _without_reserved(reserved: Ints, problem: PreemptionProblem, *, swap: bool) -> PreemptionProblem:
    """Returns the problem without the reserved room.

    The job may `swap` with a victim on a reserved node, since a reservation does not bind room that the job
    frees itself. A growing gang books nothing while its victims stop, so it would lose such room.
    """
    room, rows = problem.room, [row for shape_pods in problem.placer.shapes for row in shape_pods.view.rows]
    spare = np.minimum(room, np.maximum(room - reserved, 0))
    open_nodes = problem.open & (swap | (reserved <= np.maximum(room, 0))[rows].all(axis=0))
    return problem._replace(room=spare, open=open_nodes)


def _might_be_solved(problem: PreemptionProblem, preemptees: Preemptees) -> bool:
    """Whether the preemptees hold enough on the cluster's nodes. Most waiting jobs fail these quick tests."""
    return not problem.shortage or (
        _holds_enough(problem, preemptees) and problem.placer.fits(_room_without(problem, preemptees))
    )


def _holds_enough(problem: PreemptionProblem, preemptees: Preemptees) -> bool:
    number = problem.cluster.number
    return not problem.shortage or (
        len(preemptees) > 0
        and all(preemptees.most_by_cluster(name)[number] >= n for name, n in problem.shortage.items())
    )


def _room_without(problem: PreemptionProblem, preemptees: Preemptees) -> Ints:
    """Returns the room on the open nodes if every preemptee were evicted."""
    room, pods = problem.room.copy(), preemptees.pods_on(problem.cluster)
    add_at(room, pods.nodes, pods.amounts)
    open_room: Ints = np.maximum(room, 0) * problem.open
    return open_room


def _closest(
    option: StartOption, stage: Stage, problem: PreemptionProblem, preemptees: Preemptees
) -> list[Plan]:
    """Returns plans within a preferred domain, unless those need more victims or more important ones."""
    plans = list(_solutions(option, stage, problem, preemptees))
    if plans and (cheapest := best(preemptees.policy.job, plans)).placement.spread:
        whole, priority, _, pods = plan_cost(cheapest.evictions)
        for placer in problem.placer.narrowed:
            closer = [
                plan
                for plan in _solutions(option, stage, problem._replace(placer=placer), preemptees)
                if (cost := plan_cost(plan.evictions))[:2] <= (whole, priority)
                and cost[3] <= pods
                and plan.placement.spread < cheapest.placement.spread
            ]
            if closer:
                return closer
    return plans


def _solutions(
    option: StartOption, stage: Stage, problem: PreemptionProblem, preemptees: Preemptees
) -> Iterator[Plan]:
    """Yields a plan for the cluster or, for a gang that keeps to a domain, for each of the most promising."""
    plans = 0
    for nodes in _areas(problem, preemptees):
        if found := victims_for(problem._replace(open=nodes), preemptees, stage):
            evictions, room = found
            if isinstance(placement := problem.placer.place(room), Placement):
                yield Plan(problem.cluster, option.minimum, placement, evictions, in_free_room=False)
                plans += 1
        if plans >= MOST_DOMAINS_COMPARED or (plans and problem.placer.is_out_of_work):
            return


def _areas(problem: PreemptionProblem, preemptees: Preemptees) -> Iterable[Mask]:
    if (domains := problem.placer.domains) is None:
        return [problem.open]
    among = problem.placer.domains_that_might_fit(_room_without(problem, preemptees))
    if len(among) > MOST_DOMAINS_COMPARED:
        among = cheapest_first(problem, preemptees, domains, among)[:MOST_DOMAINS_TRIED]
    return (problem.open & (domains == domain) for domain in among)
