"""How many pods of each waiting shape each cluster could take: now, and with none of our jobs there.

A new shape costs one scan of the fleet. After that only the nodes that have changed are counted again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import attrgetter

import numpy as np

from dispatcher.model.nodes import NodeFilter
from dispatcher.model.specs import Shape
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.cache.fleet_nodes import FleetNodes
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.structures.arrays import Ints
from dispatcher.scheduling.structures.column_store import Column, ColumnStore, bool_column, int_column

_PLENTY = 2**60  # of a resource that a shape does not ask for
_MOST_AT_ONCE = 2**16  # shapes times nodes, so that the arrays stay in the processor's cache


class _ShapeTable(ColumnStore[Shape]):
    filter = int_column()  # the number of its node filter
    possible = bool_column()  # Some node has each resource that it requests.
    asked = int_column()  # For each resource its request, or 1 if it has none, so that it can divide.
    plenty = int_column()  # For each resource, `_PLENTY` if it does not request it.
    empty = int_column()  # For each cluster, how many such pods fit with none of our jobs there.
    now = int_column()  # For each cluster, how many such pods fit now.
    unchanged_up_to = int_column()  # See `FitCounts.take_unchanged_up_to`.


class FitCounts:
    """Arrays of copies are shapes x clusters. A shape keeps its row until `forget_shapes`."""

    def __init__(self) -> None:
        self.fleet = FleetNodes(())
        self.forget_shapes()

    def __len__(self) -> int:
        return len(self._rows)

    def forget_shapes(self) -> None:
        self._rows: dict[Shape, int] = {}
        self._filters: dict[NodeFilter, int] = {}
        self._shapes = _ShapeTable()
        self._empty = _Tally(_ShapeTable.empty, attrgetter("capacity"), attrgetter("capacity_version"))
        self._now = _Tally(_ShapeTable.now, attrgetter("room"), attrgetter("version"))
        self._lay_out(self.fleet, kept={})

    def refresh(self, clusters: Iterable[ClusterInfo]) -> None:
        """Call it after the clusters or their nodes have changed."""
        clusters = list(clusters)
        if not self.fleet.lists(clusters):
            self._catch_up(self._now)
            self._catch_up(self._empty)
            self._lay_out(
                FleetNodes(clusters), kept={table: place for place, table in enumerate(self.fleet.tables)}
            )
        self._catch_up(self._empty)

    def row(self, shape: Shape) -> int:
        row = self._rows.get(shape)
        if row is None:
            row = self._rows[shape] = self._shapes.add(shape)
            self._describe(row, shape)
            self._shapes.unchanged_up_to[row] = _PLENTY
            view = self.fleet.view(shape)
            for tally in (self._empty, self._now):
                self._shapes.values(tally.column)[row] = self.fleet.by_cluster(view.fit_count(tally.seen))
        return row

    def when_empty(self) -> Ints:
        return self._shapes.empty

    def take_unchanged_up_to(self) -> Ints:
        """Since the last call, each shape's copies when empty have changed only above this number."""
        unchanged_up_to = self._shapes.unchanged_up_to.copy()
        self._shapes.unchanged_up_to[:] = _PLENTY
        return unchanged_up_to

    def now(self) -> Ints:
        self._catch_up(self._now)
        return self._shapes.now

    def now_without(self, cluster: ClusterInfo, kept: Ints) -> Ints:
        """For each shape, its copies on one cluster if some of the room there is kept for others."""
        place, nodes = self.fleet.index_of[cluster], np.flatnonzero(kept.any(axis=0))
        room = cluster.table.room[:, nodes]
        left = np.maximum(room - kept[:, nodes], 0)
        fit_count: Ints = (
            self.now()[:, place] + self.count(cluster, nodes, left) - self.count(cluster, nodes, room)
        )
        return fit_count

    def count(self, cluster: ClusterInfo, nodes: Ints, room: Ints) -> Ints:
        """For each shape, its copies on some nodes of a cluster, if they had that room."""
        place = self.fleet.index_of[cluster]
        fit_count: Ints = self._fit_count(place, nodes, self.fleet.widened(place, room)).sum(axis=1)
        return fit_count

    def _catch_up(self, tally: _Tally) -> None:
        fleet = self.fleet
        versions = list(map(tally.version_of, fleet.tables))
        if versions == tally.versions:
            return
        for place in [place for place, version in enumerate(versions) if version != tally.versions[place]]:
            seen, new = tally.seen[:, fleet.spans[place]], fleet.widened(place, tally.of(fleet.tables[place]))
            nodes = (seen != new).any(axis=0).nonzero()[0]
            both = np.concatenate([new.take(nodes, axis=1), seen.take(nodes, axis=1)], axis=1)
            fit_count = self._fit_count(place, np.concatenate([nodes, nodes]), both)
            change = (fit_count[:, : len(nodes)] - fit_count[:, len(nodes) :]).sum(axis=1)
            counts, unchanged_up_to = (
                self._shapes.values(tally.column)[:, place],
                self._shapes.unchanged_up_to,
            )
            if tally is self._empty:
                np.minimum(
                    unchanged_up_to, counts + np.minimum(change, 0), out=unchanged_up_to, where=change != 0
                )
            counts += change
            seen[:] = new
        tally.versions = versions

    def _fit_count(self, place: int, nodes: Ints, room: Ints) -> Ints:
        """Shapes x nodes."""
        shapes, step = self._shapes, 1 + _MOST_AT_ONCE // (1 + len(self))
        asked, plenty = shapes.asked.T[:, :, None], shapes.plenty.T[:, :, None]
        fit_count = np.zeros((len(self), len(nodes)), np.int32)
        for first in range(0, len(nodes) if len(self) else 0, step):
            some = slice(first, first + step)
            fit_count[:, some] = np.minimum((room[:, None, some] // asked + plenty).min(axis=0), 2**31 - 1)
        allowed = (self._allowed_on(place)[:, nodes >> 3] >> (nodes & 7)) & 1
        counted: Ints = fit_count * allowed[shapes.filter] * shapes.possible[:, None]
        return counted

    def _allowed_on(self, place: int) -> Ints:
        """Filters x nodes, eight nodes to a byte."""
        table, bits = self.fleet.tables[place], self._allowed[place]
        if len(bits) < len(self._filters):
            new = [table.masks(node_filter)[0] for node_filter in list(self._filters)[len(bits) :]]
            bits = self._allowed[place] = np.concatenate([bits, np.packbits(new, axis=1, bitorder="little")])
        return bits

    def _describe(self, row: int, shape: Shape) -> None:
        amounts = [shape.requests[name] for name in self.fleet.resources]
        shapes = self._shapes
        shapes.filter[row] = self._filters.setdefault(shape.filter, len(self._filters))
        shapes.asked[row] = [amount or 1 for amount in amounts]
        shapes.plenty[row] = [0 if amount else _PLENTY for amount in amounts]
        shapes.possible[row] = sum(map(bool, amounts)) == len(shape.requests)

    def _lay_out(self, fleet: FleetNodes, kept: dict[NodeTable, int]) -> None:
        """`kept` has the former place of each table whose counts still hold."""
        earlier, self.fleet = self.fleet, fleet
        self._allowed: list[Ints] = [np.zeros((0, (len(t) + 7) // 8), np.uint8) for t in fleet.tables]
        if not self._rows or earlier.resources != fleet.resources:
            self._shapes.reset(_ShapeTable.asked, width=len(fleet.resources))
            self._shapes.reset(_ShapeTable.plenty, width=len(fleet.resources))
            for shape, row in self._rows.items():
                self._describe(row, shape)
        for tally in (self._empty, self._now):
            before = self._shapes.values(tally.column) if kept else None
            self._shapes.reset(tally.column, width=len(fleet.clusters))
            tally.seen = fleet.joined(map(tally.of, fleet.tables))
            tally.versions = list(map(tally.version_of, fleet.tables))
            for place, table in enumerate(fleet.tables if self._rows else ()):
                self._shapes.values(tally.column)[:, place] = (
                    before[:, kept[table]]
                    if before is not None and table in kept
                    else self.count(fleet.clusters[place], np.arange(len(table)), tally.of(table))
                )


class _Tally:
    """One of a table's matrices, as it was when it was last counted."""

    def __init__(
        self,
        column: Column[np.int64],
        of: Callable[[NodeTable], Ints],
        version_of: Callable[[NodeTable], int],
    ) -> None:
        self.column = column
        self.of = of
        self.version_of = version_of
        self.seen: Ints = np.zeros((0, 0), np.int64)
        self.versions: list[int] = []
