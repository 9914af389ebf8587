"""How many pods of each waiting shape fit on each cluster: now, and with none of our jobs there.

A new shape costs one scan of the fleet. After that only the nodes that have changed are counted again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import attrgetter

import numpy as np

from dispatcher.model.flavors import is_accelerator
from dispatcher.model.nodes import NodeFilter
from dispatcher.model.specs import Shape
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.cache.fleet_nodes import FleetNodes
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.structures.arrays import Ints, Mask
from dispatcher.scheduling.structures.column_store import Column, ColumnStore, bool_column, int_column
from dispatcher.scheduling.structures.stepping import ShouldYield

_PLENTY = 2**60  # This stands for the pods that fit in a resource which the shape does not request.
# A step counts at most this many shapes times nodes, so that its arrays stay in the processor's cache.
_MOST_AT_ONCE = 2**16
_ALL = slice(None)


class _ShapeTable(ColumnStore[Shape]):
    filter = int_column()  # the number of its node filter
    possible = bool_column()  # Some node has each resource that it requests.
    asked = int_column()  # For each resource its request, or 1 if it has none, to avoid dividing by zero.
    plenty = int_column()  # For each resource, `_PLENTY` if it does not request it.
    empty = int_column()  # For each cluster, how many such pods fit with none of our jobs there.
    now = int_column()  # For each cluster, how many such pods fit now.
    unchanged_up_to = int_column()  # See `FitCounts.take_unchanged_up_to`.


class FitCounts:
    """The counts are arrays of shapes x clusters. A shape keeps its row until `forget_shapes`."""

    def __init__(self) -> None:
        self.fleet = FleetNodes(())
        self.forget_shapes()

    def __len__(self) -> int:
        return len(self._rows)

    def forget_shapes(self) -> None:
        self._rows: dict[Shape, int] = {}
        self._filters: dict[NodeFilter, int] = {}
        self._shapes = _ShapeTable()
        self._latest_use: tuple[object, Mask] = None, np.zeros(0, np.bool_)
        self._empty = _Tally(_ShapeTable.empty, attrgetter("capacity"), attrgetter("capacity_version"))
        self._now = _Tally(_ShapeTable.now, attrgetter("room"), attrgetter("version"))
        self._uncounted: dict[NodeTable, int] = {}  # each new table, with its first node that is not counted
        self._set_fleet(self.fleet, unchanged={})

    def refresh(self, clusters: Iterable[ClusterInfo]) -> None:
        """Catches up with the fleet. Call it after the clusters or their nodes have changed."""
        clusters = list(clusters)
        if not self.fleet.lists(clusters):
            self._catch_up(self._now)
            self._catch_up(self._empty)
            counted = {t: index for index, t in enumerate(self.fleet.tables) if t not in self._uncounted}
            self._set_fleet(FleetNodes(clusters), unchanged=counted)
        self._catch_up(self._empty)

    def count_new_nodes(self, should_yield: ShouldYield = lambda: False) -> bool:
        """Does in steps what the first use after `refresh` would do at once. Returns false if it yielded."""
        while self._uncounted:
            table, first = self._uncounted.popitem()
            index, end = self.fleet.tables.index(table), first + 1 + _MOST_AT_ONCE // len(self)
            for tally in (self._empty, self._now):
                seen, new = tally.seen[:, self.fleet.spans[index]], self.fleet.widened(index, tally.of(table))
                # `_catch_up` has counted any node of which something has been seen.
                nodes = first + np.flatnonzero(~seen[:, first:end].any(axis=0))
                pods = self._count_by_node(index, nodes, new[:, nodes], _ALL)
                self._shapes.values(tally.column)[:, index] += pods.sum(axis=0)
                seen[:, nodes] = new[:, nodes]
            if end < len(table):
                self._uncounted[table] = end
            if self._uncounted and should_yield():
                return False
        return True

    def row(self, shape: Shape) -> int:
        """Returns the shape's row, and counts the shape first if it is new."""
        row = self._rows.get(shape)
        if row is None:
            row = self._rows[shape] = self._shapes.add(shape)
            self._describe(row, shape)
            self._shapes.unchanged_up_to[row] = _PLENTY
            view = self.fleet.view(shape)
            for tally in (self._empty, self._now):
                self._shapes.values(tally.column)[row] = self.fleet.by_cluster(view.fit_count(tally.seen))
        return row

    def larger(self, row: int) -> Mask:
        """Returns the shapes with that one's nodes and accelerators that ask for no less of anything else."""
        shapes, accelerators = self._shapes, [is_accelerator(name) for name in self.fleet.resources]
        asked = shapes.asked * (shapes.plenty == 0)
        larger: Mask = np.where(accelerators, asked == asked[row], asked >= asked[row]).all(axis=1)
        larger &= shapes.filter == shapes.filter[row]
        return larger

    def when_empty(self) -> Ints:
        if self._uncounted:
            self.count_new_nodes()
        return self._shapes.empty

    def take_unchanged_up_to(self) -> Ints:
        """Returns, for each shape, the most pods for which `when_empty` still gives the same answers.

        A gang of no more pods fits exactly the idle clusters that it fitted at the last call.
        """
        unchanged_up_to = self._shapes.unchanged_up_to.copy()
        self._shapes.unchanged_up_to[:] = _PLENTY
        return unchanged_up_to

    def now(self) -> Ints:
        if self._uncounted:
            self.count_new_nodes()
        self._catch_up(self._now)
        return self._shapes.now

    @property
    def is_current(self) -> bool:
        """Whether `now` has nothing to count again."""
        return not self._uncounted and [table.version for table in self.fleet.tables] == self._now.versions

    def now_without(self, cluster: ClusterInfo, reserved: Ints) -> Ints:
        """Returns how many pods of each shape fit on one cluster without the `reserved` room."""
        fleet, index = self.fleet, self.fleet.index_of[cluster]
        nodes = np.logical_or.reduce(reserved).nonzero()[0]
        pods: Ints = self.now()[:, index].copy()
        if len(rows := pods.nonzero()[0]) and len(nodes):  # On a busy cluster, few shapes fit at all.
            room = cluster.table.room.take(nodes, axis=1)
            left = np.maximum(room - reserved.take(nodes, axis=1), 0)
            pods[rows] += self._change(
                index, nodes, fleet.widened(index, room), fleet.widened(index, left), rows
            )
        return pods

    def count(self, cluster: ClusterInfo, nodes: Ints, room: Ints) -> Ints:
        """Returns how many pods of each shape would fit on some nodes of a cluster, if they had that room."""
        index = self.fleet.index_of[cluster]
        pods: Ints = self._count_by_node(index, nodes, self.fleet.widened(index, room), _ALL).sum(axis=0)
        return pods

    def could_use(self, cluster: ClusterInfo, node: int) -> Mask:
        """Returns the shapes that would fit on the node with none of our jobs there."""
        key = cluster.table.capacity_version, node, len(self)
        if self._latest_use[0] != key:
            nodes = np.array([node])
            self._latest_use = key, self.count(cluster, nodes, cluster.table.capacity[:, nodes]) > 0
        return self._latest_use[1]

    def _catch_up(self, tally: _Tally) -> None:
        """Counts again the nodes whose room differs from what the tally last saw."""
        fleet = self.fleet
        versions = list(map(tally.version_of, fleet.tables))
        if versions == tally.versions:
            return
        for index in [index for index, version in enumerate(versions) if version != tally.versions[index]]:
            seen, new = tally.seen[:, fleet.spans[index]], fleet.widened(index, tally.of(fleet.tables[index]))
            nodes = (seen != new).any(axis=0).nonzero()[0]
            if not len(nodes):
                continue
            change = self._change(index, nodes, seen.take(nodes, axis=1), new.take(nodes, axis=1))
            counts, unchanged_up_to = (
                self._shapes.values(tally.column)[:, index],
                self._shapes.unchanged_up_to,
            )
            if tally is self._empty:
                np.minimum(
                    unchanged_up_to, counts + np.minimum(change, 0), out=unchanged_up_to, where=change != 0
                )
            counts += change
            seen[:] = new
        tally.versions = versions

    def _change(self, index: int, nodes: Ints, before: Ints, after: Ints, rows: Ints | slice = _ALL) -> Ints:
        """Returns how many more pods of the shapes in those rows fit once the nodes' room has changed."""
        both = np.concatenate([before, after], axis=1)
        pods = self._count_by_node(index, np.concatenate([nodes, nodes]), both, rows)
        change: Ints = np.add.reduce(pods[len(nodes) :] - pods[: len(nodes)])
        return change

    def _count_by_node(self, index: int, nodes: Ints, room: Ints, rows: Ints | slice) -> Ints:
        """Returns how many pods of the shapes in those rows fit, as an array of nodes x shapes."""
        shapes = self._shapes
        # NumPy is quickest with the longest axis last, and that is usually the shapes'.
        # It divides floats several times as fast as integers, and below 2**53 the floor is still exact.
        asked, plenty = (
            np.ascontiguousarray(column[rows].T, np.float64)[:, None]
            for column in (shapes.asked, shapes.plenty)
        )
        pods, step = (
            np.empty((len(nodes), asked.shape[2]), np.int64),
            1 + _MOST_AT_ONCE // (1 + asked.shape[2]),
        )
        for first in range(0, len(nodes), step):
            some = slice(first, first + step)
            quotients = room[:, some, None].astype(np.float64) / asked
            quotients += plenty
            pods[some] = np.floor(np.minimum.reduce(quotients, initial=2**31 - 1))
        allowed = (self._allowed_on(index).take(nodes >> 3, axis=1) >> (nodes & 7)) & 1
        pods *= allowed.T.take(shapes.filter[rows], axis=1) * shapes.possible[rows]
        return pods

    def _allowed_on(self, index: int) -> Ints:
        """Returns the nodes that each filter allows, as filters x nodes with eight nodes to a byte."""
        table, bits = self.fleet.tables[index], self._allowed[index]
        if len(bits) < len(self._filters):
            new = [table.masks(node_filter)[0] for node_filter in list(self._filters)[len(bits) :]]
            bits = self._allowed[index] = np.concatenate([bits, np.packbits(new, axis=1, bitorder="little")])
        return bits

    def _describe(self, row: int, shape: Shape) -> None:
        amounts = [shape.requests[name] for name in self.fleet.resources]
        shapes = self._shapes
        shapes.filter[row] = self._filters.setdefault(shape.node_filter, len(self._filters))
        shapes.asked[row] = [amount or 1 for amount in amounts]
        shapes.plenty[row] = [0 if amount else _PLENTY for amount in amounts]
        shapes.possible[row] = sum(map(bool, amounts)) == len(shape.requests)

    def _set_fleet(self, fleet: FleetNodes, unchanged: dict[NodeTable, int]) -> None:
        """Switches to a new fleet. `unchanged` has the former index of each table whose counts still hold."""
        earlier, self.fleet = self.fleet, fleet
        self._allowed: list[Ints] = [np.zeros((0, (len(t) + 7) // 8), np.uint8) for t in fleet.tables]
        if not self._rows or earlier.resources != fleet.resources:
            self._shapes.reset(_ShapeTable.asked, width=len(fleet.resources))
            self._shapes.reset(_ShapeTable.plenty, width=len(fleet.resources))
            for shape, row in self._rows.items():
                self._describe(row, shape)
        self._uncounted = {table: 0 for table in fleet.tables if self._rows and table not in unchanged}
        for tally in (self._empty, self._now):
            before = self._shapes.values(tally.column)
            self._shapes.reset(tally.column, width=len(fleet.clusters))
            tally.seen = fleet.joined(map(tally.of, fleet.tables))
            tally.versions = list(map(tally.version_of, fleet.tables))
            for index, table in enumerate(fleet.tables if self._rows else ()):
                if table in unchanged:
                    self._shapes.values(tally.column)[:, index] = before[:, unchanged[table]]
                else:  # No pod fits in no room, so its counts of zero are right for what has been seen.
                    tally.seen[:, fleet.spans[index]] = 0


class _Tally:
    """The nodes' room or their capacity, as it was when it was last counted."""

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
