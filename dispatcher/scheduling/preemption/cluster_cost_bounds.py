"""For every cluster at once, no more than the harm of any plan with victims there."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.placement.node_table import Floats
from dispatcher.scheduling.plan.evictions import Harm
from dispatcher.scheduling.preemption.policy import Holders

_SLACK = 1 - 1e-9  # the real work is added up in another order


class LeastHarm:
    def __init__(self, holders: Holders) -> None:
        self._holders = holders
        self._sites = holders["site"]
        capacity, elastic = holders.state.tree.capacity, holders["spare_pods"] > 0
        fractions = [self._charged(name) / whole for name, whole in capacity.items() if whole]
        # A single pod of an elastic job may be brand new.
        self._work: Floats = np.max([np.zeros(len(elastic)), *fractions], axis=0) * holders.age * ~elastic
        self._all_whole = self._least_by_site(np.where(elastic, 0.0, 1.0))
        self._priority = self._least_by_site(holders["priority"] * 1.0)
        self._cheapest = self._least_by_site(self._work)
        self._for_resource: dict[str, tuple[list[float], list[float]]] = {}

    def on(self, site: Site, shortage: Mapping[str, int]) -> Harm:
        """There must be holders on that cluster."""
        place, work = site.number, self._cheapest[site.number]
        for name, amount in shortage.items():
            if amount:
                for_any, for_each_unit = self._prices(name)
                work = max(work, for_any[place], amount * for_each_unit[place])
        return bool(self._all_whole[place]), self._priority[place], work * _SLACK, 0

    def _prices(self, resource: str) -> tuple[list[float], list[float]]:
        if resource not in self._for_resource:
            charged = self._charged(resource)
            work = np.where(charged > 0, self._work, math.inf)
            self._for_resource[resource] = (
                self._least_by_site(work),
                self._least_by_site(work / charged.clip(1)),
            )
        return self._for_resource[resource]

    def _charged(self, resource: str) -> Floats:
        return self._holders.charged(resource, np.arange(len(self._sites))).astype(np.float64)

    def _least_by_site(self, values: Floats) -> list[float]:
        least = np.full(self._sites.max() + 1, math.inf)
        np.minimum.at(least, self._sites, values)
        return list(least.tolist())
