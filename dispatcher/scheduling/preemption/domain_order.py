"""Orders the domains of a cluster by an estimate of what the victims for a gang would cost in each."""

from __future__ import annotations

import numpy as np

from dispatcher.scheduling.preemption.pod_costs import rooms_by_level
from dispatcher.scheduling.preemption.preemptees import Preemptees
from dispatcher.scheduling.preemption.victim_selection import PreemptionProblem
from dispatcher.scheduling.structures.arrays import Floats, Ints, taken_in_each


def cheapest_first(
    problem: PreemptionProblem, preemptees: Preemptees, domains: Ints, among: list[int]
) -> list[int]:
    """Returns the domains `among`, ordered as plans are: by the victims' highest level, then by work lost.

    `domains` has each node's domain.
    """
    pods = preemptees.pods_on(problem.cluster)
    pods = pods.only(problem.open[pods.nodes])
    unplaced, ordered = np.array(among), []
    for room, work in rooms_by_level(problem.cluster.table, preemptees, pods, problem.room, domains):
        enough = np.isin(unplaced, problem.placer.domains_that_might_fit(room * problem.open))
        lost = _work_lost(problem, domains, room * problem.open, work)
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
    used = taken_in_each(domains, gained, prices, missing.astype(np.int64))
    return np.bincount(domains, used * prices).astype(np.float64)
