"""Lower bounds on the cost of any plan with victims, for all clusters at once."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.plan.evictions import PlanCost
from dispatcher.scheduling.preemption.preemptees import Preemptees
from dispatcher.scheduling.structures.arrays import Floats

_SLACK = 1 - 1e-9  # The real plan sums its work in another order, so it may round differently.


class ClusterCostBounds:
    """Lets `actions/preempt.py` skip the clusters whose victims cannot be the cheapest."""

    def __init__(self, preemptees: Preemptees) -> None:
        self._preemptees = preemptees
        self._clusters = preemptees.cluster
        capacity, elastic = preemptees.state.tree.capacity, preemptees.spare_pods > 0
        fractions = [self._charged(name) / whole for name, whole in capacity.items() if whole]
        # An elastic job may lose a pod that has only just started, so its bound on lost work is zero.
        self._work: Floats = np.max([np.zeros(len(elastic)), *fractions], axis=0) * preemptees.age * ~elastic
        self._all_whole = self._least_by_cluster(np.where(elastic, 0.0, 1.0))
        self._priority = self._least_by_cluster(preemptees.priority.astype(np.float64))
        self._cheapest = self._least_by_cluster(self._work)
        self._for_resource: dict[str, tuple[list[float], list[float]]] = {}

    def on(self, cluster: ClusterInfo, shortage: Mapping[str, int]) -> PlanCost:
        """Returns a lower bound on the cost of freeing the shortage. The cluster must have preemptees."""
        number, work = cluster.number, self._cheapest[cluster.number]
        for name, amount in shortage.items():
            if amount:
                for_any, for_each_unit = self._prices(name)
                work = max(work, for_any[number], amount * for_each_unit[number])
        return bool(self._all_whole[number]), self._priority[number], work * _SLACK, 0

    def _prices(self, resource: str) -> tuple[list[float], list[float]]:
        """Returns, by cluster, the least work lost to free any of the resource, and to free one unit."""
        if resource not in self._for_resource:
            charged = self._charged(resource)
            work = np.where(charged > 0, self._work, math.inf)
            self._for_resource[resource] = (
                self._least_by_cluster(work),
                self._least_by_cluster(work / charged.clip(1)),
            )
        return self._for_resource[resource]

    def _charged(self, resource: str) -> Floats:
        return self._preemptees.charged(resource).astype(np.float64)

    def _least_by_cluster(self, values: Floats) -> list[float]:
        least = np.full(self._clusters.max() + 1, math.inf)
        np.minimum.at(least, self._clusters, values)
        return list(least.tolist())
