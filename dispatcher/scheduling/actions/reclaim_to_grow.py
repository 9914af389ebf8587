"""Takes pods above other jobs' minimums for elastic gangs that have a right to more than they hold.

The gang notes its victims in `Attempt.awaits`. Until their pods are gone, no other gang grows on its cluster.
"""

from __future__ import annotations

import math
from collections import Counter

from dispatcher.model.specs import Shape
from dispatcher.scheduling.actions import preempt
from dispatcher.scheduling.actions.admit import evict_for
from dispatcher.scheduling.actions.missing_pods import MissingPods, missing_pods
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.feasibility.start_options import StartOption
from dispatcher.scheduling.plan.plans import Plan
from dispatcher.scheduling.preemption.policy import EvictionPolicy
from dispatcher.scheduling.preemption.policy_bounds import PreemptibleBounds
from dispatcher.scheduling.quota.queue_order import queue_rank
from dispatcher.scheduling.state.engine_state import EngineState

MOST_EVICTIONS = 1024  # A gang takes about this many pods in one turn, and more once those have gone.
_MOST_SHAPES_TRIED = 16


def reclaim(state: EngineState, reservations: Reservations) -> float:
    """Serves at most one gang on each cluster. Returns when time alone may let another be served."""
    table, retry_at = state.allocation_table, math.inf
    spare = table.evictable & (table.spare_pods > 0)
    donors = Counter(table.cluster[spare].tolist())
    served = {allocation.cluster for allocation in state.growable if allocation.attempt.awaits}
    hopeful = [each for each in state.growable if donors[each.cluster.number] > spare[each.row]]
    state.tree.refresh_shares()
    bounds = PreemptibleBounds(state)
    for allocation in sorted(hopeful, key=lambda each: _turn(state, each)):
        if allocation.may_get_pods and allocation.cluster not in served:
            search = _Search(state, allocation, bounds, reservations)
            if plan := search.largest_plan():
                state.will_change(allocation.job)
                allocation.attempt.awaits = evict_for(state, allocation.job, plan)
                state.changes.attempts[allocation.attempt.id] = allocation.attempt
                served.add(allocation.cluster)
                bounds = PreemptibleBounds(state)
            retry_at = min(retry_at, search.retry_at)
    return retry_at


def _turn(state: EngineState, allocation: Allocation) -> tuple[object, ...]:
    job = allocation.job
    return (
        [queue_rank(state.tree, queue, state.now) for queue in state.tree.leaf_of(job).lineage[::-1]],
        -job.priority,
        job.seq,
    )


class _Search:
    """Finds the most pods of one set that a gang has the right to make room for."""

    def __init__(
        self,
        state: EngineState,
        allocation: Allocation,
        bounds: PreemptibleBounds,
        reservations: Reservations,
    ) -> None:
        self.retry_at = math.inf
        self._state = state
        self._allocation = allocation
        self._bounds = bounds
        self._binding = reservations.binding(allocation.job, allocation.ends_by)

    def largest_plan(self) -> Plan | None:
        failed: set[Shape] = set()
        for missing in missing_pods(self._state, self._allocation):
            if missing.pod_set.shape not in failed and len(failed) < _MOST_SHAPES_TRIED:
                # One pod is tried first, since most gangs have no right even to that.
                if (plan := self._plan(missing, 1)) is None:
                    failed.add(missing.pod_set.shape)
                elif (plan := self._largest(missing, plan)).evictions:
                    return plan
        return None

    def _largest(self, missing: MissingPods, plan: Plan) -> Plan:
        """Bisects from the `plan` for one pod, until it has planned as many evictions as one turn may."""
        low, high = 1, min(missing.pods, MOST_EVICTIONS // max(1, len(plan.evictions)))
        count, planned = high, 0
        while low < high and planned < MOST_EVICTIONS:
            if found := self._plan(missing, count):
                plan, low, planned = found, count, planned + len(found.evictions)
            else:
                high = count - 1
            count = (low + high + 1) // 2
        return plan

    def _plan(self, missing: MissingPods, count: int) -> Plan | None:
        state, allocation, minimum = self._state, self._allocation, missing.some(count)
        policy = EvictionPolicy(state, allocation.job, minimum, self._bounds.turnover, growing=True)
        if not self._bounds.might_evict(policy):
            return None
        there = state.fit_counts.fleet.mask([allocation.cluster])
        option = StartOption(
            minimum, clusters=[allocation.cluster], undecided=[], where=there, anywhere=there
        )
        choice = preempt.choose(option, policy, self._bounds, self._binding, missing.open_nodes())
        self.retry_at = min(self.retry_at, policy.protection_ends_at)
        return choice.plan if choice else None
