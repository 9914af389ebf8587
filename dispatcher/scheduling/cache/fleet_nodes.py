"""Every cluster's nodes side by side, so that one scan covers the fleet."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from itertools import compress

import numpy as np

from dispatcher.model.nodes import NodeFilter
from dispatcher.model.specs import Shape
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.placement.shape_view import ShapeView, view_of
from dispatcher.scheduling.structures.arrays import Ints, Mask

_MOST_CACHED = 256


class FleetNodes:
    """The fleet's nodes as one sequence.

    It is valid until a cluster or a node is added, removed or relabelled.
    """

    def __init__(self, clusters: Iterable[ClusterInfo]) -> None:
        self.clusters = list(clusters)
        self.tables = [cluster.table for cluster in self.clusters]
        self.index_of = {cluster: index for index, cluster in enumerate(self.clusters)}
        self.numbers = np.array([cluster.number for cluster in self.clusters], np.int64)
        self.resources = sorted({name for table in self.tables for name in table.resources})
        self.edges = np.cumsum([0, *map(len, self.tables)])  # each cluster's first node, then the total
        self.spans = list(map(slice, self.edges[:-1].tolist(), self.edges[1:].tolist()))
        self._rows = [[self.resources.index(name) for name in table.resources] for table in self.tables]
        self._with_nodes = np.flatnonzero(np.diff(self.edges))
        self._starts = self.edges[self._with_nodes]
        self.view = lru_cache(_MOST_CACHED)(self._view)
        self._masks = lru_cache(_MOST_CACHED)(self._joined_masks)

    def lists(self, clusters: Iterable[ClusterInfo]) -> bool:
        """Whether this was built from exactly the node tables that those clusters have now."""
        return [cluster.table for cluster in clusters] == self.tables

    def chosen(self, mask: Mask) -> list[ClusterInfo]:
        """Returns the clusters that the mask selects."""
        return list(compress(self.clusters, mask.tolist()))

    def mask(self, clusters: Iterable[ClusterInfo]) -> Mask:
        mask = np.zeros(len(self.clusters), np.bool_)
        mask[[self.index_of[cluster] for cluster in clusters]] = True
        return mask

    def widened(self, index: int, matrix: Ints) -> Ints:
        """Returns one cluster's matrix with a row for every resource of the fleet."""
        if len(matrix) == len(self.resources):
            return matrix
        wide = np.zeros((len(self.resources), matrix.shape[1]), np.int64)
        wide[self._rows[index]] = matrix
        return wide

    def joined(self, matrices: Iterable[Ints]) -> Ints:
        """Joins one matrix for each cluster into a single one, of the fleet's resources x nodes."""
        parts = [self.widened(index, matrix) for index, matrix in enumerate(matrices)]
        return np.concatenate([np.zeros((len(self.resources), 0), np.int64), *parts], axis=1)

    def by_cluster(self, values: Ints, combine: np.ufunc = np.add) -> Ints:
        """Combines a value for each node into one for each cluster. A cluster with no nodes gets zero."""
        totals = np.zeros(len(self.clusters), np.int64)
        if len(self._with_nodes):
            totals[self._with_nodes] = combine.reduceat(values, self._starts)
        return totals

    def count_by_cluster(self, nodes: Mask) -> Ints:
        return np.array([np.count_nonzero(nodes[span]) for span in self.spans], np.int64)

    def _view(self, shape: Shape) -> ShapeView:
        return view_of(shape, self.resources, *self._masks(shape.node_filter))

    def _joined_masks(self, node_filter: NodeFilter) -> tuple[Mask, Mask | None]:
        masks = [table.masks(node_filter) for table in self.tables]
        allowed = np.concatenate([np.zeros(0, np.bool_), *(allowed for allowed, _ in masks)])
        if all(discouraged is None for _, discouraged in masks):
            return allowed, None
        return allowed, np.concatenate([np.zeros_like(a) if d is None else d for a, d in masks])
