"""Plans a start for a job that lacks room, by evicting other jobs. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.checker import StartOption
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.plan.evictions import PlanCost, plan_cost
from dispatcher.scheduling.plan.plans import Choice, Plan, best
from dispatcher.scheduling.preemption.cluster_cost_bounds import ClusterCostBounds
from dispatcher.scheduling.preemption.policy import EvictionPolicy
from dispatcher.scheduling.preemption.preemptees import Preemptees
from dispatcher.scheduling.preemption.victim_selection import PreemptionProblem, victims_for
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Ints, add_at


class _CandidateCluster(NamedTuple):
    """A cluster that passes the quick tests, with a lower bound on the cost of any plan there."""

    lowest_cost: PlanCost
    problems: list[PreemptionProblem]


def choose(
    state: EngineState, job: Job, option: StartOption, policy: EvictionPolicy, reservations: Reservations
) -> Choice | None:
    """Returns the plan with the cheapest victims on any cluster, or None if no victims would make room."""
    candidates = _candidate_clusters(state, job, option, policy, reservations)
    plans: list[Plan] = []
    for candidate in sorted(candidates.values(), key=lambda candidate: candidate.lowest_cost):
        if plans and _is_outdone(candidate, plans):
            break
        for problem in candidate.problems:
            if found := list(_solutions(state, option.minimum, problem, policy.preemptees(problem.short))):
                plans.append(best(job, found))
                break
    if not plans:
        return None
    chosen = best(job, plans)
    costs = {cluster: candidate.lowest_cost for cluster, candidate in candidates.items()} | {
        p.cluster: plan_cost(p.evictions) for p in plans
    }
    costlier = {cluster for cluster, each in costs.items() if each > costs[chosen.cluster]}
    return Choice(chosen, costlier.union(plan.cluster for plan in plans), costlier)


def _is_outdone(candidate: _CandidateCluster, plans: list[Plan]) -> bool:
    """Whether some plan already costs less than any plan on the candidate cluster could."""
    return any(plan_cost(plan.evictions) < candidate.lowest_cost for plan in plans)


def _candidate_clusters(
    state: EngineState, job: Job, option: StartOption, policy: EvictionPolicy, reservations: Reservations
) -> dict[ClusterInfo, _CandidateCluster]:
    leaf, minimum, ends = state.tree[job.queue], option.minimum, job.ends_by(state.now)
    gaps = leaf.capability_gaps(minimum.requests, reservations.reserved_under_capabilities(job, ends))
    passed: dict[ClusterInfo, list[PreemptionProblem]] = {}
    for cluster in policy.within_reach(option):
        everywhere = np.ones(len(cluster.table), np.bool_)
        problem = PreemptionProblem(
            cluster,
            minimum.placer(cluster),
            room=cluster.table.later,
            open=everywhere,
            shortage=minimum.shortage(cluster),
            gaps=gaps,
        )
        problems = [each for each in _variants(problem, policy) if _might_be_solved(each, policy)]
        # Reservations are costly to work out, so only clusters that pass without them get this far.
        if problems and (reserved := reservations.reserved_on(cluster, job, ends, whole=True)) is not None:
            swap = leaf.is_guaranteed(minimum.requests) or reservations.are_all_below(job)
            problem = _without_reserved(reserved, problem, swap=swap)
            problems = [each for each in _variants(problem, policy) if _might_be_solved(each, policy)]
        if problems:
            passed[cluster] = problems
    bounds = cache(ClusterCostBounds)

    def lowest_cost(problem: PreemptionProblem) -> PlanCost:
        if len(passed) == 1 or not problem.shortage:
            return plan_cost([])
        return bounds(policy.preemptees(problem.short)).on(problem.cluster, problem.shortage)

    return {
        cluster: _CandidateCluster(min(map(lowest_cost, problems)), problems)
        for cluster, problems in passed.items()
    }


def _variants(problem: PreemptionProblem, policy: EvictionPolicy) -> Iterator[PreemptionProblem]:
    """Yields the problem and, where nodes lack different resources, variants that are short of only one.

    A variant is made for each resource whose release alone would let the gang fit. Otherwise one node that is
    out of memory would stop all reclaim of CPUs.
    """
    yield problem
    if len(problem.shortage) > 1 and not any(problem.shortage.values()):
        for name in filter(policy.might_reclaim, problem.shortage):
            if problem.placer.fits_with_all_of(name, np.maximum(problem.room, 0) * problem.open):
                yield problem._replace(shortage={name: 0})


def _without_reserved(reserved: Ints, problem: PreemptionProblem, *, swap: bool) -> PreemptionProblem:
    """Returns the problem without the reserved room.

    A node that does not yet have all of its reserved room free is closed to the job, unless `swap` lets the
    job take a victim's place there.
    """
    room, rows = problem.room, [row for shape_pods in problem.placer.shapes for row in shape_pods.view.rows]
    spare = np.minimum(room, np.maximum(room - reserved, 0))
    open_nodes = problem.open & (swap | (reserved <= np.maximum(room, 0))[rows].all(axis=0))
    shortage = problem.placer.shortage(np.maximum(spare, 0) * open_nodes)
    return problem._replace(room=spare, open=open_nodes, shortage=shortage)


def _might_be_solved(problem: PreemptionProblem, policy: EvictionPolicy) -> bool:
    """Whether the preemptees hold enough to solve the problem. Most waiting jobs fail these quick tests."""
    preemptees = policy.preemptees(problem.short)
    for queue, gaps in problem.gaps.items():
        if any(preemptees.most_under(queue, name) < amount for name, amount in gaps.items()):
            return False
    return not problem.shortage or (
        problem.cluster.number in preemptees.clusters
        and all(
            preemptees.most_on(problem.cluster, name) >= amount for name, amount in problem.shortage.items()
        )
        and problem.placer.fits(_room_without(problem, preemptees))
    )


def _room_without(problem: PreemptionProblem, preemptees: Preemptees) -> Ints:
    """Returns the room on the open nodes if every preemptee were evicted."""
    room, pods = problem.room.copy(), preemptees.pods_on(problem.cluster)
    add_at(room, pods.nodes, pods.amounts)
    open_room: Ints = np.maximum(room, 0) * problem.open
    return open_room


def _solutions(
    state: EngineState, minimum: Minimum, problem: PreemptionProblem, preemptees: Preemptees
) -> Iterator[Plan]:
    """Yields a plan for each domain in which victims can make room."""
    for domain in problem.placer.domains_that_might_fit(_room_without(problem, preemptees)):
        within = problem._replace(open=problem.open & domain)
        if found := victims_for(state, within, preemptees):
            evictions, room = found
            if isinstance(placement := problem.placer.place(room), Placement):
                yield Plan(problem.cluster, minimum, placement, evictions, in_free_room=False)
