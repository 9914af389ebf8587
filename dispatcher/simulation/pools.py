"""The nodes that pools add during a simulation. One is removed after `scaleDownAfter` with nothing booked."""

from __future__ import annotations

import math

from dispatcher.model.nodes import Node
from dispatcher.model.pools import Pool
from dispatcher.scheduling import Engine
from dispatcher.scheduling.explain.virtual_autoscaler import VirtualAutoscaler
from dispatcher.simulation.timeline import NodeSpan


class VirtualPools:
    """The nodes that a scenario lists count towards their pools' `max`, but stay and are not paid for."""

    def __init__(self, engine: Engine) -> None:
        self.spans: list[NodeSpan] = []
        self._engine = engine
        self._autoscaler = VirtualAutoscaler(engine)
        self._added: dict[str, dict[str, tuple[Node, NodeSpan]]] = {
            name: {} for name, cluster in engine.state.clusters.items() if cluster.pools
        }
        self._removals: dict[str, dict[str, float]] = {name: {} for name in self._added}  # of idle nodes
        self._versions: dict[str, int] = {}  # of each cluster's table, when its idle nodes were last found

    def nodes_of(self, cluster: str) -> list[Node]:
        return [node for node, _ in self._added.get(cluster, {}).values()]

    def next_change(self) -> float:
        """Nothing is removed on a disconnected cluster, since the engine does not know what is idle there."""
        clusters, arrival = self._engine.state.clusters, self._autoscaler.next_arrival
        removals = (
            min(times.values()) for c, times in self._removals.items() if times and clusters[c].connected
        )
        return min(math.inf if arrival is None else arrival, min(removals, default=math.inf))

    def add_nodes(self, now: float) -> None:
        for cluster, arrivals in self._autoscaler.take_arrivals(now).items():
            for pool, node in arrivals:
                self._added[cluster][node.name] = node, self._begin_span(cluster, pool, node, now)
            if self._engine.state.clusters[cluster].connected:
                self._engine.update_nodes(cluster, [node for _, node in arrivals], (), now)

    def follow_cycle(self, now: float) -> bool:
        """Orders the nodes that are asked for, and removes idle ones. Returns whether any node changed."""
        self._autoscaler.order(self._added, now)
        changed = self._autoscaler.next_arrival == now
        self.add_nodes(now)
        for cluster, added in self._added.items():
            if not self._engine.state.clusters[cluster].connected:
                continue
            self._find_idle(cluster, now)
            if due := [node for node, time in self._removals[cluster].items() if time <= now]:
                for node in due:
                    added.pop(node)[1].end = now
                    del self._removals[cluster][node]
                self._engine.update_nodes(cluster, (), due, now)
                changed = True
        return changed

    def run_out(self) -> None:
        """Ends the spans of the nodes that nothing will use again, which are paid for until they go."""
        for cluster, times in self._removals.items():
            for name, time in times.items():
                self._added[cluster][name][1].end = time
        while (time_of_arrival := self._autoscaler.next_arrival) is not None:
            for cluster, arrivals in self._autoscaler.take_arrivals(time_of_arrival).items():
                for pool, node in arrivals:
                    span = self._begin_span(cluster, pool, node, time_of_arrival)
                    span.end = time_of_arrival + pool.scale_down_after

    def _begin_span(self, cluster: str, pool: Pool, node: Node, now: float) -> NodeSpan:
        self.spans.append(NodeSpan(cluster, pool, node.name, start=now))
        return self.spans[-1]

    def _find_idle(self, cluster: str, now: float) -> None:
        table, added, before = (
            self._engine.state.clusters[cluster].table,
            self._added[cluster],
            self._removals[cluster],
        )
        if self._versions.get(cluster) != table.version:
            self._versions[cluster] = table.version
            idle = (
                table.nodes[n].name for n in (table.room == table.capacity).all(axis=0).nonzero()[0].tolist()
            )
            self._removals[cluster] = {
                name: before.get(name, now + added[name][1].pool.scale_down_after)
                for name in idle
                if name in added
            }
