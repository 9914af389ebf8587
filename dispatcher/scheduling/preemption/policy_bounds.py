"""Quick upper bounds on what `policy.py` lets a job evict. A change to that rule needs a change here.

A bound may be too high, which costs a search that finds nothing. It must never be too low.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from dispatcher.model.resources import MAX_AMOUNT, Amounts
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Floats, Ints, Mask

_SLACK = 1 + 1e-9  # The sums are made in floats.


class PreemptibleBounds:
    """It is valid until an allocation or a share changes."""

    def __init__(self, state: EngineState) -> None:
        self._state = state
        self._table = state.allocation_table
        self._classes = state.pending.gang_classes
        self._releasing: dict[str, Floats] = {}
        self._fair_share: dict[str, Floats] = {}
        self._rows_by_leaf: dict[Queue, Ints] = {}

    def clusters(self, leaf: Queue, priority: int, requests: Amounts, *, fair_share: bool) -> Mask:
        """The clusters where one job could get its requests without a guarantee."""
        enough = np.ones(len(self._state.fit_counts.fleet.clusters), np.bool_)
        for name, amount in requests.items():
            enough &= self._at_most(name, leaf, priority, fair_share=fair_share) >= min(amount, MAX_AMOUNT)
        return enough

    def might_preempt(self, rows: Ints, may_search: Mask, leaf: Queue | None = None) -> Mask:
        """Which of those waiting groups might find victims. The test is sharper if all are in one `leaf`."""
        groups = self._state.pending.columns
        classes, leaves, priorities = groups.gang_class[rows], groups.leaf[rows], groups.priority[rows]
        might = self._might_reclaim(classes, leaves, may_search)
        outranks = may_search & (priorities > self._lowest_evictable.take(leaves))
        if leaf is None:
            return might | outranks
        for priority in set(priorities[outranks].tolist()):
            most = {
                name: self._at_most(name, leaf, priority, fair_share=self._state.may_reclaim).max()
                for name in self._classes.described().least
            }
            might |= outranks & (priorities == priority) & ~self._classes.exceed(classes, most)
        return might

    def _might_reclaim(self, classes: Ints, leaves: Ints, may_search: Mask) -> Mask:
        might = np.zeros(len(classes), np.bool_)
        if not self._any_over_deserved:
            return might
        queues, described = self._state.queue_columns, self._classes.described()
        if queues.guaranteed.any():
            for name in described.least:
                left = queues.most_in_lineage(queues.guarantee_left[name]).take(leaves)
                asked = described.least[name].take(classes)
                might |= (left > 0) & (asked <= left) & ((asked > 0) | ~described.one_option.take(classes))
        if not may_search.any():
            return might
        places = (may_search & self._within_fair_share_bound.take(classes)).nonzero()[0]
        for name in described.least if len(places) else ():
            headroom = np.maximum(queues.most_in_lineage(queues.headroom[name]), 0)
            places = places[described.least[name].take(classes[places]) <= headroom.take(leaves[places])]
        might[places] = True
        return might

    @cached_property
    def _any_over_deserved(self) -> bool:
        queues = self._state.queue_columns
        return self._state.may_reclaim and any(queues.surplus[name].max() > 0 for name in self._table.charged)

    @cached_property
    def _within_fair_share_bound(self) -> Mask:
        """For each gang class, whether fair-share reclaim could free enough for it on some cluster."""
        described = self._classes.described()
        most = {name: self._at_most(name, fair_share=True).max() for name in described.least}
        return ~self._classes.exceed(np.arange(len(described.items)), most)

    @cached_property
    def _lowest_evictable(self) -> Ints:
        """For each queue with waiting jobs, the lowest priority among its evictable allocations."""
        lowest = np.full(self._state.tree.numbers, 2**62)
        for leaf in self._state.pending.lines:
            if leaf.evictable:
                lowest[leaf.number] = min(leaf.evictable)
        return lowest

    def _at_most(
        self, resource: str, leaf: Queue | None = None, priority: int = 0, *, fair_share: bool
    ) -> Floats:
        """For each cluster: the room once stopping pods are gone, plus what evictions could add to it."""
        if resource not in self._releasing:
            later = [
                cluster.available_later.get(resource, 0) for cluster in self._state.fit_counts.fleet.clusters
            ]
            self._releasing[resource] = np.array(later, np.float64)
        amounts = self._releasing[resource]
        if fair_share:
            amounts = amounts + self._by_fair_share(resource)
        if leaf and leaf.evictable and min(leaf.evictable) < priority:
            rows = self._rows_of(leaf)
            rows = rows[self._table.priority[rows] < priority]
            amounts = amounts + self._by_cluster(
                self._table.cluster[rows], self._table.charged[resource][rows]
            )
        return amounts * _SLACK

    def _by_fair_share(self, resource: str) -> Floats:
        """No queue loses more than its surplus on any one cluster, or with any one victim."""
        if resource not in self._fair_share:
            table, queues = self._table, self._state.queue_columns
            surplus = queues.most_in_lineage(queues.surplus[resource])
            charged, spare = table.charged[resource], surplus[table.leaf]
            may_lose = (charged <= spare) | (table.spare_pods > 0)
            rows = (table.evictable & (spare > 0) & (charged > 0) & may_lose).nonzero()[0]
            pairs, pair = np.unique(
                table.cluster[rows] * len(surplus) + table.leaf[rows], return_inverse=True
            )
            clusters, leaves = np.divmod(pairs, len(surplus))
            held = np.minimum(np.bincount(pair, charged[rows]), surplus[leaves])
            self._fair_share[resource] = self._by_cluster(clusters, held)
        return self._fair_share[resource]

    def _rows_of(self, leaf: Queue) -> Ints:
        if leaf not in self._rows_by_leaf:
            self._rows_by_leaf[leaf] = (self._table.evictable & (self._table.leaf == leaf.number)).nonzero()[
                0
            ]
        return self._rows_by_leaf[leaf]

    def _by_cluster(self, clusters: Ints, amounts: Ints) -> Floats:
        numbers = self._state.fit_counts.fleet.numbers
        return np.bincount(clusters, amounts, numbers.max() + 1)[numbers].astype(np.float64)
