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
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.fit_counts import FitCounts
from dispatcher.scheduling.placement.backtracking import Counts, NoFit
from dispatcher.scheduling.placement.gang_placer import GangPlacer, Placement
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.structures.arrays import Ints, Mask

MOST_MINIMUMS = 64


@dataclass(slots=True)
class _Known:
    """Each answer has the table's stamp from when it was found."""

    table_version: int
    placer: GangPlacer
    when_empty: tuple[int, NoFit | None] = -1, None
    placement: tuple[int, Placement | NoFit] = -1, NoFit.NO
    around: tuple[int, weakref.ref[Ints], Placement | NoFit] | None = None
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

    def might_fit(self, fit_counts: FitCounts, fit_count: Callable[[], Ints]) -> Mask:
        """The clusters where each of its shapes fits by itself."""
        rows = [
            (fit_counts.row(shape), count) for shape, count in self.needs
        ]  # first, since this may add some
        counted = fit_count()
        fits: Mask = reduce(np.logical_and, [counted[row] >= count for row, count in rows])
        return fits

    def placer(self, cluster: ClusterInfo) -> GangPlacer:
        return self._on(cluster).placer

    def no_fit_when_empty(self, cluster: ClusterInfo) -> NoFit | None:
        """None if it would fit with no job of the dispatcher's there."""
        known, table = self._on(cluster), cluster.table
        if known.when_empty[0] != table.capacity_version:
            found = None if known.placer.fits(table.capacity) else known.placer.place(table.capacity)
            known.when_empty = table.capacity_version, found if isinstance(found, NoFit) else None
        return known.when_empty[1]

    def place_now(self, cluster: ClusterInfo) -> Placement | NoFit:
        known, table = self._on(cluster), cluster.table
        version, found = known.placement
        # A gang that did not fit is not tried again until room appears.
        if version < (table.gain_version if found is NoFit.NO else table.version):
            known.placement = table.version, known.placer.place(table.room)
        return known.placement[1]

    def place_around(self, cluster: ClusterInfo, kept: Ints) -> Placement | NoFit:
        """Like `place_now`, with some of each node's room kept for others."""
        known, table = self._on(cluster), cluster.table
        if not known.around or known.around[0] != table.version or known.around[1]() is not kept:
            found = self.place_now(cluster)
            if isinstance(found, Placement) and kept.take(found.nodes, axis=1).any():
                found = known.placer.place(np.maximum(table.room - kept, 0))
            known.around = table.version, weakref.ref(kept), found
        return known.around[2]

    def shortage(self, cluster: ClusterInfo) -> dict[str, int]:
        """Once what is releasing has gone."""
        known, table = self._on(cluster), cluster.table
        if known.shortage[0] != table.version:
            known.shortage = table.version, known.placer.shortage(np.maximum(table.later, 0))
        return known.shortage[1]

    def usable_nodes(self, cluster: ClusterInfo) -> int:
        """A bit for each node that could hold one of its pods."""
        known, table = self._on(cluster), cluster.table
        if known.usable_nodes[0] != table.capacity_version:
            bits = int.from_bytes(
                np.packbits(known.placer.usable_nodes(), bitorder="little").tobytes(), "little"
            )
            known.usable_nodes = table.capacity_version, bits
        return known.usable_nodes[1]

    def _on(self, cluster: ClusterInfo) -> _Known:
        known = self._known.get(cluster.name)
        if known is None or known.table_version != cluster.table.table_version:
            placer = GangPlacer(cluster.table, cluster.scorer, self.gang, self.counts)
            known = self._known[cluster.name] = _Known(cluster.table.table_version, placer)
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
        [min(pods.count, view.fit_count(room).sum()) for pods, view in zip(gang.sets, views, strict=True)]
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
