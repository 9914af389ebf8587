"""How many pods of each waiting shape each cluster could take: now, and with none of our jobs there.

A new shape costs one scan of the fleet. After that only the nodes that have changed are counted again.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from operator import attrgetter

import numpy as np

from dispatcher.model.nodes import NodeFilter
from dispatcher.model.specs import Shape
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.cache.fleet_nodes import Grid
from dispatcher.scheduling.placement.node_table import Ints, NodeTable
from dispatcher.scheduling.structures.column_store import Columns

_PLENTY = 2**60  # of a resource that a shape does not ask for
_MOST_AT_ONCE = 2**16  # shapes times nodes, so that the arrays stay in the processor's cache


class Census:
    """Arrays of copies are shapes x clusters. A shape keeps its row until `forget_shapes`."""

    def __init__(self) -> None:
        self.grid = Grid(())
        self.forget_shapes()

    def __len__(self) -> int:
        return len(self._rows)

    def forget_shapes(self) -> None:
        self._rows: dict[Shape, int] = {}
        self._filters: dict[NodeFilter, int] = {}
        self._shapes: Columns[Shape] = Columns(filter=0, steady=0)
        self._empty = _Tally("empty", attrgetter("capacity"), attrgetter("capacity_stamp"))
        self._now = _Tally("now", attrgetter("room"), attrgetter("stamp"))
        self._lay_out(self.grid, kept={})

    def survey(self, sites: Iterable[Site]) -> None:
        """Call it after the clusters or their nodes have changed."""
        sites = list(sites)
        if not self.grid.lists(sites):
            self._catch_up(self._now)
            self._catch_up(self._empty)
            self._lay_out(Grid(sites), kept={table: place for place, table in enumerate(self.grid.tables)})
        self._catch_up(self._empty)

    def row(self, shape: Shape) -> int:
        row = self._rows.get(shape)
        if row is None:
            row = self._rows[shape] = self._shapes.add(shape)
            self._describe(row, shape)
            self._shapes.put(row, steady=_PLENTY)
            view = self.grid.view(shape)
            for tally in (self._empty, self._now):
                self._shapes[tally.name][row] = self.grid.by_site(view.copies(tally.seen))
        return row

    def when_empty(self) -> Ints:
        return self._shapes["empty"]

    def take_steady(self) -> Ints:
        """Since the last call, each shape's copies when empty have changed only above this number."""
        steady = self._shapes["steady"].copy()
        self._shapes["steady"][:] = _PLENTY
        return steady

    def now(self) -> Ints:
        self._catch_up(self._now)
        return self._shapes["now"]

    def now_without(self, site: Site, kept: Ints) -> Ints:
        """For each shape, its copies on one cluster if some of the room there is kept for others."""
        place, nodes = self.grid.place[site], np.flatnonzero(kept.any(axis=0))
        room = site.table.room[:, nodes]
        left = np.maximum(room - kept[:, nodes], 0)
        copies: Ints = self.now()[:, place] + self.count(site, nodes, left) - self.count(site, nodes, room)
        return copies

    def count(self, site: Site, nodes: Ints, room: Ints) -> Ints:
        """For each shape, its copies on some nodes of a cluster, if they had that room."""
        place = self.grid.place[site]
        copies: Ints = self._copies(place, nodes, self.grid.widened(place, room)).sum(axis=1)
        return copies

    def _catch_up(self, tally: _Tally) -> None:
        grid = self.grid
        stamps = list(map(tally.stamp_of, grid.tables))
        if stamps == tally.stamps:
            return
        for place in [place for place, stamp in enumerate(stamps) if stamp != tally.stamps[place]]:
            seen, new = tally.seen[:, grid.spans[place]], grid.widened(place, tally.of(grid.tables[place]))
            nodes = (seen != new).any(axis=0).nonzero()[0]
            both = np.concatenate([new.take(nodes, axis=1), seen.take(nodes, axis=1)], axis=1)
            copies = self._copies(place, np.concatenate([nodes, nodes]), both)
            change = (copies[:, : len(nodes)] - copies[:, len(nodes) :]).sum(axis=1)
            counts, steady = self._shapes[tally.name][:, place], self._shapes["steady"]
            if tally is self._empty:
                np.minimum(steady, counts + np.minimum(change, 0), out=steady, where=change != 0)
            counts += change
            seen[:] = new
        tally.stamps = stamps

    def _copies(self, place: int, nodes: Ints, room: Ints) -> Ints:
        """Shapes x nodes."""
        shapes, step = self._shapes, 1 + _MOST_AT_ONCE // (1 + len(self))
        asked, plenty = shapes["asked"].T[:, :, None], shapes["plenty"].T[:, :, None]
        copies = np.zeros((len(self), len(nodes)), np.int32)
        for first in range(0, len(nodes) if len(self) else 0, step):
            some = slice(first, first + step)
            copies[:, some] = np.minimum((room[:, None, some] // asked + plenty).min(axis=0), 2**31 - 1)
        allowed = (self._allowed_on(place)[:, nodes >> 3] >> (nodes & 7)) & 1
        counted: Ints = copies * allowed[shapes["filter"]] * shapes["possible"][:, None]
        return counted

    def _allowed_on(self, place: int) -> Ints:
        """Filters x nodes, eight nodes to a byte."""
        table, bits = self.grid.tables[place], self._allowed[place]
        if len(bits) < len(self._filters):
            new = [table.masks(wish)[0] for wish in list(self._filters)[len(bits) :]]
            bits = self._allowed[place] = np.concatenate([bits, np.packbits(new, axis=1, bitorder="little")])
        return bits

    def _describe(self, row: int, shape: Shape) -> None:
        amounts = [shape.requests[name] for name in self.grid.resources]
        self._shapes.put(
            row,
            filter=self._filters.setdefault(shape.filter, len(self._filters)),
            asked=[amount or 1 for amount in amounts],
            plenty=[0 if amount else _PLENTY for amount in amounts],
            possible=sum(map(bool, amounts)) == len(shape.requests),
        )

    def _lay_out(self, grid: Grid, kept: dict[NodeTable, int]) -> None:
        """`kept` has the former place of each table whose counts still hold."""
        earlier, self.grid = self.grid, grid
        self._allowed: list[Ints] = [np.zeros((0, (len(t) + 7) // 8), np.uint8) for t in grid.tables]
        if not self._rows or earlier.resources != grid.resources:
            blank = np.zeros(len(grid.resources), np.int64)
            self._shapes.define(asked=blank, plenty=blank, possible=False)
            for shape, row in self._rows.items():
                self._describe(row, shape)
        for tally in (self._empty, self._now):
            before = self._shapes[tally.name] if kept else None
            self._shapes.define(**{tally.name: np.zeros(len(grid.sites), np.int64)})
            tally.seen = grid.joined(map(tally.of, grid.tables))
            tally.stamps = list(map(tally.stamp_of, grid.tables))
            for place, table in enumerate(grid.tables if self._rows else ()):
                self._shapes[tally.name][:, place] = (
                    before[:, kept[table]]
                    if before is not None and table in kept
                    else self.count(grid.sites[place], np.arange(len(table)), tally.of(table))
                )


class _Tally:
    """One of a table's matrices, as it was when it was last counted."""

    def __init__(
        self, name: str, of: Callable[[NodeTable], Ints], stamp_of: Callable[[NodeTable], int]
    ) -> None:
        self.name = name
        self.of = of
        self.stamp_of = stamp_of
        self.seen: Ints = np.zeros((0, 0), np.int64)
        self.stamps: list[int] = []
