"""The ways to make a gang's minimum, and where each fits. Answers are kept until a cluster changes."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from itertools import islice

import numpy as np

from dispatcher.model.resources import Amounts, Resources
from dispatcher.model.specs import Gang, Shape
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.feasibility.fit_counts import Census
from dispatcher.scheduling.placement.backtracking import Counts, Miss
from dispatcher.scheduling.placement.gang_placer import Layout, Placement
from dispatcher.scheduling.placement.node_table import Ints, Mask, NodeTable

MOST_MINIMUMS = 64


@dataclass(slots=True)
class _Known:
    """Each answer has the table's stamp from when it was found."""

    layout_stamp: int
    layout: Layout
    when_empty: tuple[int, Miss | None] = -1, None
    placement: tuple[int, Placement | Miss] = -1, Miss.NO
    around: tuple[int, weakref.ref[Ints], Placement | Miss] | None = None
    shortage: tuple[int, dict[str, int]] = -1, {}
    usable_nodes: tuple[int, int] = -1, 0


@dataclass(eq=False, slots=True)
class Minimum:
    """One choice of pods that a gang can start with."""

    gang: Gang
    counts: Counts
    requests: Resources
    needs: list[tuple[Shape, int]] = field(init=False)  # its pods of each shape
    is_plain: bool = field(init=False)  # it fits wherever there are that many copies of its one shape
    _known: dict[str, _Known] = field(default_factory=dict)

    def __post_init__(self) -> None:
        needs: Counter[Shape] = Counter()
        for pods, count in zip(self.gang.sets, self.counts, strict=True):
            needs[pods.shape] += count
        self.needs = [(shape, count) for shape, count in needs.items() if count]
        self.is_plain = len(self.needs) == 1 and not self.gang.same_domain

    def might_fit(self, census: Census, copies: Callable[[], Ints]) -> Mask:
        """The clusters where each of its shapes fits by itself."""
        rows = [(census.row(shape), count) for shape, count in self.needs]  # first, since this may add some
        counted = copies()
        fits: Mask = reduce(np.logical_and, [counted[row] >= count for row, count in rows])
        return fits

    def layout(self, site: Site) -> Layout:
        return self._on(site).layout

    def miss_when_empty(self, site: Site) -> Miss | None:
        """None if it would fit with no job of the dispatcher's there."""
        known, table = self._on(site), site.table
        if known.when_empty[0] != table.capacity_stamp:
            found = None if known.layout.fits(table.capacity) else known.layout.place(table.capacity)
            known.when_empty = table.capacity_stamp, found if isinstance(found, Miss) else None
        return known.when_empty[1]

    def place_now(self, site: Site) -> Placement | Miss:
        known, table = self._on(site), site.table
        stamp, found = known.placement
        # A gang that did not fit is not tried again until room appears.
        if stamp < (table.gain_stamp if found is Miss.NO else table.stamp):
            known.placement = table.stamp, known.layout.place(table.room)
        return known.placement[1]

    def place_around(self, site: Site, kept: Ints) -> Placement | Miss:
        """Like `place_now`, with some of each node's room kept for others."""
        known, table = self._on(site), site.table
        if not known.around or known.around[0] != table.stamp or known.around[1]() is not kept:
            found = self.place_now(site)
            if isinstance(found, Placement) and kept.take(found.nodes, axis=1).any():
                found = known.layout.place(np.maximum(table.room - kept, 0))
            known.around = table.stamp, weakref.ref(kept), found
        return known.around[2]

    def shortage(self, site: Site) -> dict[str, int]:
        """Once what is releasing has gone."""
        known, table = self._on(site), site.table
        if known.shortage[0] != table.stamp:
            known.shortage = table.stamp, known.layout.shortage(np.maximum(table.later, 0))
        return known.shortage[1]

    def usable_nodes(self, site: Site) -> int:
        """A bit for each node that could hold one of its pods."""
        known, table = self._on(site), site.table
        if known.usable_nodes[0] != table.capacity_stamp:
            bits = int.from_bytes(
                np.packbits(known.layout.usable_nodes(), bitorder="little").tobytes(), "little"
            )
            known.usable_nodes = table.capacity_stamp, bits
        return known.usable_nodes[1]

    def _on(self, site: Site) -> _Known:
        known = self._known.get(site.name)
        if known is None or known.layout_stamp != site.table.layout_stamp:
            layout = Layout(site.table, site.packer, self.gang, self.counts)
            known = self._known[site.name] = _Known(site.table.layout_stamp, layout)
        return known


def minimums(gang: Gang, most: Counts) -> tuple[list[Counts], bool]:
    """The best choices of pods with no more than `most` of each set, and whether that is all of them."""
    by_priority = sorted(range(len(gang.sets)), key=lambda index: -gang.sets[index].priority)
    choices = list(islice(_choices(gang, most, by_priority), MOST_MINIMUMS + 1))
    return choices[:MOST_MINIMUMS], len(choices) <= MOST_MINIMUMS


def easiest_minimum(gang: Gang, table: NodeTable, room: Ints, spare: Amounts) -> Counts | None:
    """Where there are too many to try: the choice that least strains the room and the queue's `spare`."""
    views = [table.view(pods.shape) for pods in gang.sets]
    most = np.array(
        [min(pods.count, view.copies(room).sum()) for pods, view in zip(gang.sets, views, strict=True)]
    )
    offer = np.array([min(n, spare.get(name, n)) for name, n in table.totals(room).items()], np.float64)
    strains = np.array([view.vector for view in views]) / offer.clip(1e-9)
    counts = np.array([pods.min for pods in gang.sets])
    if (most < counts).any() or most.sum() < gang.min_pods:
        return None
    while (missing := gang.min_pods - counts.sum()) > 0:
        after = ((counts @ strains + strains) ** 4).sum(axis=1)  # the power makes the scarcest count most
        index = np.where(counts < most, after, np.inf).argmin()
        counts[index] += min(1 + missing // 64, most[index] - counts[index])
    return tuple(counts.tolist())


def _choices(gang: Gang, most: Counts, order: list[int]) -> Iterator[Counts]:
    counts = [pods.min for pods in gang.sets]
    spare = [most[index] - counts[index] for index in order]
    if min(spare) < 0:
        return
    for extra in _spreads(gang.min_pods - sum(counts), spare):
        added = dict(zip(order, extra, strict=True))
        yield tuple(count + added[index] for index, count in enumerate(counts))


def _spreads(pods: int, spare: list[int]) -> Iterator[Counts]:
    """Every way to spread the pods over sets with that much spare, most to the first set first."""
    if not spare:
        yield ()
        return
    for first in range(min(pods, spare[0]), max(0, pods - sum(spare[1:])) - 1, -1):
        for rest in _spreads(pods - first, spare[1:]):
            yield first, *rest
