"""Finds each cluster's best node for a pod, in one scan of the fleet."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dispatcher.model.specs import Shape
from dispatcher.scheduling.cache.fleet_nodes import FleetNodes
from dispatcher.scheduling.placement.node_scoring import DISCOURAGED_RANK, NO_RANK, TIE_BITS
from dispatcher.scheduling.structures.arrays import Ints


class Scan(NamedTuple):
    """Each array has an entry for every cluster."""

    nodes: Ints  # how many of its nodes have room for the pod
    waste: Ints  # that of the best one, apart from any devices that the pod would strand


class BestNodes:
    """A copy of the fleet's free room and its ranks, which follows the clusters that have changed."""

    def __init__(self, fleet: FleetNodes) -> None:
        self.fleet = fleet
        self._versions = [-1] * len(fleet.clusters)
        self._room = np.zeros((len(fleet.resources), fleet.edges[-1]), np.int64)
        self._devices = sorted({name for cluster in fleet.clusters for name in cluster.scorer.devices})
        self._ranks: dict[tuple[str, ...], tuple[list[int], Ints]] = {}  # with the versions that they are of
        self._latest: tuple[Shape, Scan] | None = None

    def scan(self, shape: Shape) -> Scan:
        self._catch_up()
        if self._latest is None or self._latest[0] is not shape:
            self._latest = shape, self._scan(shape)
        return self._latest[1]

    def _scan(self, shape: Shape) -> Scan:
        fleet, view = self.fleet, self.fleet.view(shape)
        fits = view.fits(self._room)
        ranks = self._ranks_for(tuple(name for name in self._devices if name not in shape.requests))
        if view.discouraged is not None:
            ranks = ranks + DISCOURAGED_RANK * view.discouraged
        best = fleet.by_cluster(np.where(fits, ranks, NO_RANK), np.minimum)
        return Scan(nodes=fleet.count_by_cluster(fits), waste=best >> TIE_BITS)

    def _ranks_for(self, unwanted: tuple[str, ...]) -> Ints:
        """Returns the nodes' ranks for a pod that does not want those devices."""
        if unwanted not in self._ranks:
            self._ranks[unwanted] = [-1] * len(self._versions), np.zeros(self._room.shape[1], np.int64)
        versions, ranks = self._ranks[unwanted]
        for index, version in enumerate(self._versions):
            if version != versions[index]:
                versions[index], cluster = version, self.fleet.clusters[index]
                penalties = cluster.scorer.for_unwanted(unwanted)
                np.add(cluster.ranks_by_room, penalties, out=ranks[self.fleet.spans[index]])
        return ranks

    def _catch_up(self) -> None:
        fleet = self.fleet
        for index, table in enumerate(fleet.tables):
            if table.version != self._versions[index]:
                self._versions[index], span = table.version, fleet.spans[index]
                self._latest = None
                self._room[:, span] = fleet.widened(index, table.room)
