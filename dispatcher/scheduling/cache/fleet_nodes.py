"""Every cluster's nodes side by side, so that one scan covers the fleet."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np

from dispatcher.model.nodes import NodeFilter
from dispatcher.model.specs import Shape
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.placement.node_scoring import Packer
from dispatcher.scheduling.placement.node_table import Ints, Mask, ShapeView, view_of

_MOST_CACHED = 256


class Grid:
    """It lasts until a cluster or a node is added, removed or relabelled."""

    def __init__(self, sites: Iterable[Site]) -> None:
        self.sites = list(sites)
        self.tables = [site.table for site in self.sites]
        self.place = {site: place for place, site in enumerate(self.sites)}
        self.numbers = np.array([site.number for site in self.sites], np.int64)
        self.resources = sorted({name for table in self.tables for name in table.resources})
        self.edges = np.cumsum([0, *map(len, self.tables)])  # each cluster's first node, and the end
        self.spans = list(map(slice, self.edges[:-1].tolist(), self.edges[1:].tolist()))
        self._rows = [[self.resources.index(name) for name in table.resources] for table in self.tables]
        self._inhabited = np.flatnonzero(np.diff(self.edges))
        self._masks = lru_cache(_MOST_CACHED)(self._joined_masks)

    def lists(self, sites: Iterable[Site]) -> bool:
        return [site.table for site in sites] == self.tables

    def chosen(self, mask: Mask) -> list[Site]:
        return list(compress(self.sites, mask.tolist()))

    def mask(self, sites: Iterable[Site]) -> Mask:
        mask = np.zeros(len(self.sites), np.bool_)
        mask[[self.place[site] for site in sites]] = True
        return mask

    def widened(self, place: int, matrix: Ints) -> Ints:
        """One cluster's matrix, with a row for every resource of the fleet."""
        if len(matrix) == len(self.resources):
            return matrix
        wide = np.zeros((len(self.resources), matrix.shape[1]), np.int64)
        wide[self._rows[place]] = matrix
        return wide

    def joined(self, matrices: Iterable[Ints]) -> Ints:
        parts = [self.widened(place, matrix) for place, matrix in enumerate(matrices)]
        return np.concatenate([np.zeros((len(self.resources), 0), np.int64), *parts], axis=1)

    def by_site(self, values: Ints) -> Ints:
        """Adds up each cluster's nodes."""
        totals = np.zeros(len(self.sites), np.int64)
        if len(self._inhabited):
            totals[self._inhabited] = np.add.reduceat(values, self.edges[self._inhabited])
        return totals

    def view(self, shape: Shape) -> ShapeView:
        return view_of(shape, self.resources, *self._masks(shape.filter))

    @cached_property
    def packer(self) -> Packer:
        """It tells waste as each cluster's own does, but knows of no pools."""
        return Packer(self.resources, self.joined(table.allocatable for table in self.tables))

    def _joined_masks(self, wish: NodeFilter) -> tuple[Mask, Mask | None]:
        masks = [table.masks(wish) for table in self.tables]
        allowed = np.concatenate([np.zeros(0, np.bool_), *(allowed for allowed, _ in masks)])
        if all(discouraged is None for _, discouraged in masks):
            return allowed, None
        return allowed, np.concatenate([np.zeros_like(a) if d is None else d for a, d in masks])
