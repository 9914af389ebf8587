"""Orders the domains of a cluster by an estimate of what the victims for a gang would cost in each."""

from __future__ import annotations

import numpy as np

from dispatcher.scheduling.preemption.preemptees import Preemptees
from dispatcher.scheduling.preemption.victim_selection import PreemptionProblem
from dispatcher.scheduling.structures.arrays import Floats, Ints, add_at

_WHOLE = 2**40  # A pod's level is its job's priority, plus this much if only the whole job can go.
_MOST_LEVELS = 8  # Any levels beyond this many are merged into one.


def cheapest_first(
    problem: PreemptionProblem, preemptees: Preemptees, domains: Ints, among: list[int]
) -> list[int]:
    """Returns the domains `among`, ordered as plans are: by the victims' highest level, then by work lost.

    `domains` has each node's domain.
    """
    pods = preemptees.pods_on(problem.cluster)
    pods = pods.only(problem.open[pods.nodes])
    levels = preemptees.order[pods.preemptees] + _WHOLE * (preemptees.spare_pods[pods.preemptees] <= 0)
    present = np.unique(levels)
    capacity = [
        preemptees.state.tree.capacity.get(name) or np.inf for name in problem.cluster.table.resources
    ]
    sizes = np.array([preemptees.charged(name) for name in problem.cluster.table.resources])[
        :, pods.preemptees
    ]
    # A whole job's work is shared among its pods in the domain, since it is lost only once.
    _, pair, together = np.unique(
        pods.preemptees * (domains.max() + 1) + domains[pods.nodes], return_inverse=True, return_counts=True
    )
    sizes = np.where(levels > _WHOLE // 2, sizes / together[pair], pods.amounts)
    work = (sizes / np.array(capacity)[:, None]).max(axis=0, initial=0) * preemptees.age[pods.preemptees]
    unplaced, ordered = np.array(among), []
    for level in [-(2**62), *present[:-1][: _MOST_LEVELS - 1].tolist(), *present[-1:].tolist()]:
        room, taken = problem.room.copy(), levels <= level
        add_at(room, pods.nodes, pods.amounts * taken)
        room = np.maximum(room, 0) * problem.open
        enough = np.isin(unplaced, problem.placer.domains_that_might_fit(room))
        by_node = np.bincount(pods.nodes, work * taken, len(domains)).astype(np.float64)
        lost = _work_lost(problem, domains, room, by_node)
        ordered += sorted(unplaced[enough].tolist(), key=lost.tolist().__getitem__)
        unplaced = unplaced[~enough]
    return ordered


def _work_lost(problem: PreemptionProblem, domains: Ints, room: Ints, work: Floats) -> Floats:
    """Returns, for each domain, the work lost on the cheapest nodes that make room for the largest shape."""
    shape_pods = max(problem.placer.shapes, key=lambda each: each.pods)
    before = shape_pods.view.fit_count(np.maximum(problem.room, 0) * problem.open)
    gained = shape_pods.view.fit_count(room) - before
    missing = np.maximum(shape_pods.pods - np.bincount(domains, before), 1)
    prices = work / np.maximum(gained, 1)
    order = np.lexsort((prices, domains))
    earlier = gained[order].cumsum() - gained[order]
    earlier -= earlier[domains[order].searchsorted(domains[order])]
    used = np.clip(missing[domains[order]] - earlier, 0, gained[order])
    lost: Floats = np.bincount(domains[order], used * prices[order]).astype(np.float64)
    return lost
