"""Lower bounds on the waste of a gang of one shape on every cluster, from one scan of the fleet.

A node's rank is a base, which is the same for all shapes that want the same devices, plus penalties that are
never negative. So each cluster's nodes are sorted by their base, and only the first few that fit are ranked
in full. If a later node could still beat those, the cluster's bound is zero.
"""

from __future__ import annotations

from functools import reduce

import numpy as np

from dispatcher.model.specs import Shape
from dispatcher.scheduling.cache.fleet_nodes import FleetNodes
from dispatcher.scheduling.placement.node_scoring import TIE_BITS
from dispatcher.scheduling.placement.node_table import ShapeView
from dispatcher.scheduling.structures.arrays import Ints, Mask

_SPARE_NODES = 12  # This many nodes are ranked beyond one for each pod, in case some have a penalty.
_LAST = 2**62


class ScoreBounds:
    """Lets `actions/allocate.py` skip the clusters where a gang cannot pack best."""

    def __init__(self, fleet: FleetNodes) -> None:
        self.fleet = fleet
        self._orders: dict[tuple[str, ...], _Order] = {}  # by the devices that a shape wants

    def lowest_scores(self, shape: Shape, pods: int) -> Ints:
        """Returns, for each cluster, a lower bound on the waste of placing the pods in its free room."""
        fleet, view = self.fleet, self.fleet.view(shape)
        order = self._order(tuple(name for name in fleet.scorer.devices if name in shape.requests))
        fitting = order.fitting(view)
        if not len(fitting):
            return np.zeros(len(fleet.clusters), np.int64)
        # The arrays are clusters x the first nodes that fit. The last column only bounds the remaining nodes.
        edges = fitting.searchsorted(fleet.edges)
        picks = edges[:-1, None] + np.arange(pods + _SPARE_NODES + 1)
        real = picks < edges[1:, None]
        indexes = fitting.take(picks, mode="clip")
        least = np.where(real, order.ranks[indexes], _LAST)
        nodes, room = order.nodes[indexes].ravel(), order.room.take(indexes.ravel(), axis=1)
        pods_on_node = np.minimum(view.fit_count_anywhere(room), pods)
        ranks = (
            fleet.scorer.waste(room, view, nodes, pods_on_node, filled=False).reshape(picks.shape) << TIE_BITS
        )
        ranks = np.where(real, ranks + (least & (2**TIE_BITS - 1)), _LAST)

        best = ranks.argsort(axis=1)[:, :pods] + np.arange(0, ranks.size, ranks.shape[1])[:, None]
        offered = (pods_on_node * real.ravel())[best]
        taken = np.minimum(offered, np.maximum(pods - offered.cumsum(axis=1) + offered, 0))
        cluster, column = taken.nonzero()
        used = best[cluster, column]
        waste = fleet.scorer.waste(room.take(used, axis=1), view, nodes[used], taken[cluster, column])
        totals = np.bincount(cluster, waste, len(fleet.clusters)).astype(np.int64)
        totals[cluster[ranks.ravel()[used] > least[cluster, -1]]] = 0
        return totals

    def _order(self, devices: tuple[str, ...]) -> _Order:
        if devices not in self._orders:
            self._orders[devices] = _Order(self.fleet, devices)
        order = self._orders[devices]
        order.catch_up()
        return order


class _Order:
    """The fleet's nodes, sorted by cluster and then by the lowest rank that each can have."""

    def __init__(self, fleet: FleetNodes, devices: tuple[str, ...]) -> None:
        self._fleet = fleet
        self._devices = devices
        self._versions = [-1] * len(fleet.clusters)
        self.nodes = np.zeros(fleet.edges[-1], np.int64)
        self.ranks = np.zeros_like(self.nodes)
        self.room = np.zeros((len(fleet.resources), len(self.nodes)), np.int64)

    def catch_up(self) -> None:
        fleet = self._fleet
        for index, table in enumerate(fleet.tables):
            if table.version != self._versions[index]:
                self._versions[index], span = table.version, fleet.spans[index]
                ranks = fleet.clusters[index].scorer.least_ranks(table.room, self._devices)
                nodes = ranks.argsort()
                self.nodes[span], self.ranks[span] = nodes + span.start, ranks[nodes]
                self.room[:, span] = fleet.widened(index, table.room.take(nodes, axis=1))

    def fitting(self, view: ShapeView) -> Ints:
        """Returns the indexes in this order of the nodes that have room for one such pod."""
        fits: Mask = reduce(np.logical_and, (self.room[row] >= amount for row, amount in view.asked))
        return (fits if view.allowed.all() else fits & view.allowed[self.nodes]).nonzero()[0]
