"""The allocations that one claimant may evict, as arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dispatcher.model.decisions import Rule
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.plan.evictions import Preemptee
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Floats, Ints, Mask


class PreempteePods(NamedTuple):
    """The preemptees' pods on one cluster, without those that were already told to stop."""

    preemptees: Ints
    nodes: Ints
    amounts: Ints  # resources x pods
    booked_at: Floats

    def only(self, which: Mask) -> PreempteePods:
        return self if which.all() else PreempteePods(*(array.compress(which, axis=-1) for array in self))


class Preemptees:
    """They are numbered from zero. A `Preemptee` object is made only for those that a search looks at."""

    def __init__(
        self, state: EngineState, *, rows: Ints, branch: Ints, fair_share: Mask, may_go_whole: Mask
    ) -> None:
        table = state.allocation_table
        self.state = state
        self._rows = rows  # in the allocation table
        self._branch = branch  # For each preemptee, the number of its branch. Zero is the claimant's queue.
        self._fair_share = fair_share  # For each branch, whether only the fair-share rule applies to it.
        self.may_go_whole = may_go_whole
        self.in_other_queues = bool(branch.any())
        self.age: Floats = np.where(table.claiming[rows], 0, state.now - table.began[rows])
        self.cluster: Ints = table.cluster[rows]
        self.priority: Ints = table.priority[rows]
        self.seq: Ints = table.seq[rows]
        self.spare_pods: Ints = table.spare_pods[rows]
        self._made: dict[int, Preemptee] = {}
        self._pods: dict[ClusterInfo, PreempteePods] = {}
        self._by_cluster: dict[str, dict[int, float]] = {}  # by resource

    def __iter__(self) -> Iterator[Preemptee]:
        return map(self.preemptee, range(len(self._rows)))

    def charged(self, resource: str) -> Ints:
        return self.state.allocation_table.charged[resource].take(self._rows)

    def preemptee(self, number: int) -> Preemptee:
        if number not in self._made:
            branch = self.state.queue_columns.items[self._branch[number]]
            rule = Rule.PRIORITY
            if branch:
                rule = Rule.FAIR_SHARE if self._fair_share[branch.number] else Rule.GUARANTEE
            self._made[number] = Preemptee(
                allocation=self.state.allocation_table.item(self._rows[number]),
                rule=rule,
                branch=branch,
                age=float(self.age[number]),
                may_go_whole=bool(self.may_go_whole[number]),
                spare_pods=int(self.spare_pods[number]),
            )
        return self._made[number]

    def pods_on(self, cluster: ClusterInfo) -> PreempteePods:
        if cluster not in self._pods:
            pods = cluster.pod_table.rows()
            preemptees = self._numbers.take(pods.allocations)
            every = PreempteePods(preemptees, nodes=pods.nodes, amounts=pods.amounts, booked_at=pods.since)
            self._pods[cluster] = every.only((preemptees >= 0) & pods.staying)
        return self._pods[cluster]

    def most_on(self, cluster: ClusterInfo, resource: str) -> float:
        """An upper bound on how much of the resource victims could free on that cluster."""
        if resource not in self._by_cluster:
            self._by_cluster[resource] = self._most_by(self.cluster, resource)
        return self._by_cluster[resource].get(cluster.number, 0)

    def most_under(self, queue: Queue, resource: str) -> float:
        """An upper bound on how much of the resource victims could free under that queue's capability."""
        under = np.isin(
            self.state.allocation_table.leaf[self._rows], [leaf.number for leaf in queue.leaves()]
        )
        return self._most_by(under.astype(np.int64), resource).get(1, 0)

    def _most_by(self, parts: Ints, resource: str) -> dict[int, float]:
        """Adds up the charges in each part. By the fair-share rule, a branch loses at most its surplus."""
        charged = self.charged(resource)
        if self.in_other_queues:
            pairs, pair = np.unique(parts * len(self._fair_share) + self._branch, return_inverse=True)
            parts, branches = np.divmod(pairs, len(self._fair_share))
            limits = np.where(self._fair_share, self.state.queue_columns.spare(resource), math.inf)
            charged = np.minimum(np.bincount(pair, charged), limits[branches])
        return dict(enumerate((np.bincount(parts, charged) * (1 + 1e-12)).tolist()))

    @cached_property
    def clusters(self) -> set[int]:
        """The numbers of the clusters that have any preemptee."""
        return set(np.bincount(self.cluster).nonzero()[0].tolist())

    @cached_property
    def _numbers(self) -> Ints:
        """For each row of the allocation table, its number as a preemptee, or -1."""
        numbers = np.full(len(self.state.allocation_table.items), -1)
        numbers[self._rows] = np.arange(len(self._rows))
        return numbers
