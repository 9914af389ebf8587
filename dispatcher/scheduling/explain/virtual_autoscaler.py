"""Stands in for every cluster's autoscaler, in estimates and in the simulator."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable
from itertools import count

from dispatcher.model.nodes import Node
from dispatcher.model.pools import Pool
from dispatcher.scheduling.engine import Engine


class VirtualAutoscaler:
    """A node comes `provisionTime` after it was asked for, even if nobody wants it any more by then."""

    def __init__(self, engine: Engine) -> None:
        self._state = engine.state
        self._coming: list[tuple[float, int, str, Pool]] = []  # a heap of times, with a cluster and a pool
        self._ordered: Counter[tuple[str, str]] = Counter()  # how many of those each pool has
        self._numbers = count()

    @property
    def next_arrival(self) -> float | None:
        return self._coming[0][0] if self._coming else None

    def order_earlier(self) -> None:
        """Orders the nodes that were asked for before it was made, as of when that was."""
        for name, cluster in self._state.clusters.items():
            if (pools := cluster.pools) and cluster.connected:
                for pool in pools.by_name.values():
                    for node in pool.requested:
                        asked_at = min(claim.attempt.admitted_at for claim in pools.claims_on[node])
                        self._order(name, pool.spec, asked_at)

    def order(self, clusters: Iterable[str], now: float) -> None:
        """Orders what those clusters' pools are asked for, beyond the nodes that are on their way."""
        for name in clusters:
            cluster = self._state.clusters[name]
            for pool in cluster.pools.by_name.values() if cluster.pools and cluster.connected else ():
                wanted = min(len(pool.requested), pool.spec.max - len(pool.ready))
                for _ in range(wanted - self._ordered[name, pool.spec.name]):
                    self._order(name, pool.spec, now)

    def take_arrivals(self, now: float) -> dict[str, list[tuple[Pool, Node]]]:
        """Returns the nodes that have come, by cluster. The caller tells the engine."""
        arrivals: dict[str, list[tuple[Pool, Node]]] = {}
        while self._coming and self._coming[0][0] <= now:
            _, number, cluster, pool = heapq.heappop(self._coming)
            self._ordered[cluster, pool.name] -= 1
            name = f"{pool.name}-new-{number}"
            while name in self._state.clusters[cluster].table.position:
                name = f"{pool.name}-new-{next(self._numbers)}"
            arrivals.setdefault(cluster, []).append((pool, pool.node(name)))
        return arrivals

    def _order(self, cluster: str, pool: Pool, now: float) -> None:
        self._ordered[cluster, pool.name] += 1
        heapq.heappush(self._coming, (now + pool.provision_time, next(self._numbers), cluster, pool))
