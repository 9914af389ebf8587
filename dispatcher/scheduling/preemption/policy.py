"""Who may be preempted for a waiting job. The rules are applied to all of the fleet's runs at once."""

from __future__ import annotations

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dispatcher.model.decisions import Rule
from dispatcher.model.jobs import Job
from dispatcher.model.resources import Resources
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.checker import StartOption
from dispatcher.scheduling.preemption.policy_bounds import PreemptibleBounds
from dispatcher.scheduling.preemption.preemptees import Preemptees
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Floats, Ints, Mask

WAIT_COUNTS = 4  # each second that a claimant waits exposes work that is this many seconds older
_NEXT_MOMENT = 1.0
_OWN, _NONE = 0, -1  # in place of a branch: the claimant's own queue, and a queue that it may not take from


class EvictionPolicy:
    """What one claimant may take. `protection_ends_at` is when time alone will add to it."""

    def __init__(self, state: EngineState, bounds: PreemptibleBounds, job: Job, requests: Resources) -> None:
        self._state = state
        self._job = job
        self._leaf = state.tree[job.queue]
        self._requests = requests
        self._bounds = bounds
        self._reclaim = state.may_reclaim
        self._preemptees: dict[frozenset[str], Preemptees] = {}
        self.protection_ends_at = math.inf

    def might_allow_any(self) -> bool:
        """A quick test, made before anything is known of what the job is short of."""
        return bool(self._rules) or any(priority < self._job.priority for priority in self._leaf.evictable)

    @property
    def by_guarantee(self) -> bool:
        return any(Rule.GUARANTEE in rules for rules in self._rules.values())

    def might_reclaim(self, resource: str) -> bool:
        return resource in self._rules

    def within_reach(self, option: StartOption) -> list[ClusterInfo]:
        """A quick test on each cluster's totals."""
        if self.by_guarantee:
            return option.clusters
        state, fair_share = self._state, bool(self._rules)
        enough = self._bounds.clusters(self._leaf, self._job.priority, self._requests, fair_share=fair_share)
        return state.fit_counts.fleet.chosen(enough & option.where)

    def preemptees(self, short: frozenset[str]) -> Preemptees:
        if short not in self._preemptees:
            self._preemptees[short] = self._find(short)
        return self._preemptees[short]

    @cached_property
    def _rules(self) -> dict[str, set[Rule]]:
        """By which it might reclaim each resource."""
        rules: dict[str, set[Rule]] = {}
        for queue in self._leaf.lineage if self._reclaim else ():
            for name in queue.parent.children_over_deserved() if queue.parent else ():
                if name in self._requests and (rule := self._rule(queue, frozenset([name]))):
                    rules.setdefault(name, set()).add(rule)
        return rules

    def _find(self, short: frozenset[str]) -> Preemptees:
        allocation_table, queue_columns, (branch_of, fair_share) = (
            self._state.allocation_table,
            self._state.queue_columns,
            self._branches(short),
        )
        branch = branch_of.take(allocation_table.leaf)
        may = (allocation_table.in_shares & (branch > _OWN)) | (
            (branch == _OWN) & (allocation_table.priority < self._job.priority)
        )
        rows = (may & allocation_table.evictable).nonzero()[0]
        may_lose = self._may_lose(branch[rows], fair_share, rows, short)
        if not may_lose.all():
            some = may_lose | (allocation_table.spare_pods[rows] > 0)
            rows, may_lose = rows[some], may_lose[some]
        branch, leaves, began = branch[rows], allocation_table.leaf[rows], allocation_table.began[rows]
        claiming = allocation_table.claiming[rows]
        # Gentle reclaim reaches a run once now - began <= freely + WAIT_COUNTS * (now - waiting_since).
        reach = WAIT_COUNTS * self._job.waiting_since - queue_columns.reclaim_freely_for[leaves]
        old = fair_share[branch] & may_lose & ~claiming
        whole = may_lose & ~self._yet_to_come((reach - began) / (WAIT_COUNTS - 1), old)
        min_runtime = queue_columns.min_runtime[leaves]
        may = (whole | (allocation_table.spare_pods[rows] > 0)) & ~(claiming & (min_runtime > 0))
        may &= ~self._yet_to_come(began + _NEXT_MOMENT, may & (began >= self._state.now))
        may &= ~self._yet_to_come(began + min_runtime, may)
        return Preemptees(
            self._state, rows=rows[may], branch=branch[may], fair_share=fair_share, may_go_whole=whole[may]
        )

    def _branches(self, short: frozenset[str]) -> tuple[Ints, Mask]:
        """For each leaf, the branch as which it loses; and for each branch, whether only gently."""
        queue_columns, queues = self._state.queue_columns, self._state.tree.numbers
        branch_of, fair_share = np.full(queues, _NONE), np.zeros(queues, np.bool_)
        if not short:
            return branch_of, fair_share
        branch_of[self._leaf.number] = _OWN
        for ours in self._leaf.lineage if self._reclaim else ():
            if ours.parent and (rule := self._rule(ours, short)):
                below = queue_columns.branches_below(ours.parent)
                over_deserved = np.any([queue_columns.spare(name) for name in short], axis=0)[below]
                branch_of[over_deserved] = below[over_deserved]
                fair_share[below[over_deserved]] = rule is Rule.FAIR_SHARE
        return branch_of, fair_share

    def _may_lose(self, branch: Ints, fair_share: Mask, rows: Ints, short: frozenset[str]) -> Mask:
        """Gentle reclaim takes no whole job that would leave its branch below deserved."""
        may = np.ones(len(rows), np.bool_)
        for name in short if fair_share.any() else ():
            most = np.where(fair_share, self._state.queue_columns.spare(name), 2**63 - 1)
            may &= self._state.allocation_table.charged[name][rows] <= most[branch]
        return may

    def _rule(self, ours: Queue, short: frozenset[str]) -> Rule | None:
        """By which rule this branch may reclaim from its siblings."""
        requests = self._requests
        if not ours.stays_within(ours.deserved, requests, short):
            return None
        if ours.stays_within(ours.guarantee, requests, short):
            return Rule.GUARANTEE
        return Rule.FAIR_SHARE if ours.stays_within(ours.deserved, requests, requests) else None

    def _yet_to_come(self, times: Floats, among: Mask) -> Mask:
        future: Mask = among & (times > self._state.now)
        self.protection_ends_at = min(
            self.protection_ends_at, float(times.min(where=future, initial=math.inf))
        )
        return future


class BranchLoss(NamedTuple):
    """What a branch has lost of each resource that the claimant is short of."""

    rows: list[tuple[str, int, int, int]]  # resource, the branch's surplus, lost in all, lost to one victim

    @staticmethod
    def none_yet(branch: Queue, short: frozenset[str]) -> BranchLoss:
        return BranchLoss([(name, branch.surplus(name), 0, 0) for name in short])

    def plus(self, amounts: Resources) -> BranchLoss:
        return BranchLoss(
            [
                (name, surplus, lost + amounts[name], max(most, amounts[name]))
                for name, surplus, lost, most in self.rows
            ]
        )

    def is_allowed(self, rule: Rule) -> bool:
        """The branch must be above its deserved before each victim, so the largest counts as the last."""
        return any(surplus > lost - most for _, surplus, lost, most in self.rows) and (
            rule is Rule.GUARANTEE or all(lost <= max(0, surplus) for _, surplus, lost, _ in self.rows)
        )
