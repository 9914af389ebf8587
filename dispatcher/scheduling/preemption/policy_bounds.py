"""Quick tests, on the queues' accounts alone, for whether `policy.py` could let a waiting job evict anyone.

A test may pass a job that then finds no victims. It must never fail one that would find some, unless
that job's queue is `near_enough` to what it deserves.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from dispatcher.model.flavors import is_accelerator
from dispatcher.model.resources import CPU
from dispatcher.scheduling.cache.allocation_table import AllocationTable
from dispatcher.scheduling.preemption.policy import STAGES, EvictionPolicy
from dispatcher.scheduling.preemption.turnover import Turnover
from dispatcher.scheduling.quota.charges import key_of, resource_of, totals
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Floats, Ints, Mask

_SLACK = 1 + 1e-9  # Sums are made in floats.


class PreemptibleBounds:
    """It is valid until an allocation or a share changes."""

    def __init__(self, state: EngineState, near_enough: float = 0) -> None:
        """The fair-share tests fail a queue that lacks only the part `near_enough` of what it deserves."""
        self._near_enough = near_enough
        self.turnover = Turnover(state)
        self._state = state
        self._classes = state.pending.gang_classes
        self._later: dict[str, Floats] = {}
        self._young: dict[str, float] = {}
        self._claimable: dict[str, Floats] = {}

    @property
    def _table(self) -> AllocationTable:
        return self._state.allocation_table

    @property
    def has_guarantees(self) -> bool:
        return bool(self._guarantee_left)

    def might_evict(self, policy: EvictionPolicy) -> bool:
        """The test for one job. If only time is in its way, it sets the policy's `protection_ends_at`."""
        if policy.outranks or policy.borrowers or policy.is_guaranteed:
            return True
        asked = policy.requests[policy.lead]
        if not self._state.may_reclaim or not any(
            queue.surplus(key) + max(asked, self._near_enough * queue.deserved.get(key, 0)) <= 0
            and self._claimable_by(key)[queue.number] >= asked
            for key in {policy.lead, key_of(policy.lead, policy.flavor)}
            for queue in policy.leaf.lineage
        ):
            return False
        if asked > self._without_young_work(policy.lead) and policy.spares_older_work_until > self._state.now:
            policy.protection_ends_at = policy.spares_older_work_until
            return False
        return bool(policy.rights(STAGES[0], short=None).by_branch)

    def might_preempt(self, rows: Ints, may_search: Mask, leaf: Queue | None = None) -> Mask:
        """The test for many waiting groups at once. It is sharper if all are in one `leaf`."""
        groups = self._state.pending.columns
        classes, leaves, priorities = groups.gang_class[rows], groups.leaf[rows], groups.priority[rows]
        might = self._might_be_guaranteed(classes, leaves)
        if self._state.may_reclaim and may_search.any():
            might |= may_search & self._might_deserve(classes, leaves)
        outranks = may_search & (priorities > self._lowest_evictable.take(leaves))
        if leaf is None:
            return might | outranks
        table = self._table
        for priority in set(priorities[outranks & ~might].tolist()):
            victims = table.evictable & ((table.leaf != leaf.number) | (table.priority < priority))
            most = {name: self._at_most(name, victims) for name in self._resources}
            might |= outranks & (priorities == priority) & ~self._classes.exceed(classes, most)
        return might

    def room_later(self, resource: str) -> Floats:
        """Returns each cluster's room once the pods that are stopping have gone."""
        if resource not in self._later:
            clusters = self._state.fit_counts.fleet.clusters
            self._later[resource] = np.array(
                [c.available_later.get(resource, 0) for c in clusters], np.float64
            )
        return self._later[resource]

    def _might_be_guaranteed(self, classes: Ints, leaves: Ints) -> Mask:
        might = np.zeros(len(classes), np.bool_)
        described = self._classes.described()
        for name, left in self._guarantee_left.items():
            asked = described.least[name].take(classes)
            unsure = ~described.one_option.take(classes)
            might |= (np.maximum(asked, 1) <= left.take(leaves)) & ((asked > 0) | unsure)
        return might

    def _might_deserve(self, classes: Ints, leaves: Ints) -> Mask:
        described = self._classes.described()
        might = self._has_rival.take(leaves)
        # A job with an accelerator may be judged on its accelerators alone.
        on_all = np.ones(len(classes), np.bool_)
        for name in filter(is_accelerator, self._resources):
            on_all &= described.least[name].take(classes) == 0
        on_all &= described.one_option.take(classes)
        for name, headroom in self._headroom.items():
            within = described.least[name].take(classes) <= headroom.take(leaves)
            might &= within if is_accelerator(name) else within | ~on_all
        return might

    @cached_property
    def _resources(self) -> list[str]:
        return list(totals(dict.fromkeys(self._classes.described().least, 0)))

    @cached_property
    def _guarantee_left(self) -> dict[str, Ints]:
        """For each resource, the most that any guarantee in each queue's lineage has left, on any flavor."""
        queues, left = self._state.queue_columns, dict[str, Ints]()
        for key in queues.guarantee_left:
            most = queues.most_in_lineage(queues.guarantee_left[key])
            left[resource_of(key)] = np.maximum(most, left.get(resource_of(key), 0))
        return left

    @cached_property
    def _headroom(self) -> dict[str, Ints]:
        """For each resource, how far any queue in each queue's lineage is below deserved, on any flavor."""
        queues = self._state.queue_columns
        headroom = {name: np.zeros(len(queues.items), np.int64) for name in self._resources}
        for key in queues.headroom:
            if resource_of(key) in headroom:
                left = queues.headroom[key]
                if self._near_enough and _can_lead(key):
                    left = left * (left >= self._near_enough * (left + queues.allocated[key]))
                most = queues.most_in_lineage(left)
                headroom[resource_of(key)] = np.maximum(most, headroom[resource_of(key)])
        return headroom

    @cached_property
    def _has_rival(self) -> Mask:
        """For each queue, whether it or a queue above it has a sibling that it might take from."""
        queues = self._state.queue_columns
        leads = filter(_can_lead, queues.allocated)
        rival = np.any([self._has_sibling_over, *(self._claimable_by(key) >= 1 for key in leads)], axis=0)
        return queues.most_in_lineage(rival.astype(np.int64)) > 0

    @cached_property
    def _has_sibling_over(self) -> Mask:
        queues = self._state.queue_columns
        over = np.zeros(len(queues.items), np.bool_)
        for key in queues.surplus:
            over |= queues.surplus[key] > 0
        has: Mask = np.bincount(queues.parent, over, len(over))[queues.parent] > over
        return has

    def _claimable_by(self, lead_key: str) -> Floats:
        """Returns how much more of a lead resource each queue could hold by fair share, if it deserves it.

        Unless a sibling is over, that is only up to what the sibling with the most holds for its weight.
        """
        if lead_key not in self._claimable:
            queues = self._state.queue_columns
            allocated, most = queues.allocated[lead_key], np.zeros(len(queues.items))
            np.maximum.at(most, queues.parent, allocated / queues.weight)
            below_level = most[queues.parent] * queues.weight * _SLACK - allocated
            self._claimable[lead_key] = np.where(self._has_sibling_over, np.inf, below_level)
        return self._claimable[lead_key]

    @cached_property
    def _lowest_evictable(self) -> Ints:
        """For each queue with waiting jobs, the lowest priority among its evictable allocations."""
        lowest = np.full(self._state.tree.numbers, 2**62)
        for leaf in self._state.pending.lines:
            if leaf.evictable:
                lowest[leaf.number] = min(leaf.evictable)
        return lowest

    def _at_most(self, resource: str, victims: Mask) -> float:
        """Returns the most room that any cluster would have without those allocations."""
        table, numbers = self._table, self._state.fit_counts.fleet.numbers
        freed = np.bincount(table.cluster[victims], table.charged[resource][victims], numbers.max() + 1)
        return float((self.room_later(resource) + freed[numbers]).max() * _SLACK)

    def _without_young_work(self, resource: str) -> float:
        """Returns the most room on any cluster without spare pods, and work within its `reclaimFreelyFor`."""
        if resource not in self._young:
            table = self._table
            freely_until = table.began + self._state.queue_columns.reclaim_freely_for.take(
                table.leaf, mode="clip"
            )
            young = (freely_until >= self._state.now) | table.claiming | (table.spare_pods > 0)
            self._young[resource] = self._at_most(resource, table.evictable & young)
        return self._young[resource]


def _can_lead(key: str) -> bool:
    return resource_of(key) == CPU or is_accelerator(resource_of(key))
