"""The choices of pods that make up a gang's minimum, and where each choice fits."""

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
class _Cached:
    """Cached answers for one cluster. Each is stored with the node table's version at the time."""

    table_version: int
    placer: GangPlacer
    when_empty: tuple[int, NoFit | None] = -1, None
    placement: tuple[int, Placement | NoFit] = -1, NoFit.NO
    around: tuple[int, weakref.ref[Ints], Placement | NoFit] | None = None
    shortage: tuple[int, dict[str, int]] = -1, {}
    usable_nodes: tuple[int, int] = -1, 0


@dataclass(eq=False, slots=True)
class Minimum:
    """One choice of pods that a gang can start with. Its answers are cached until a cluster changes."""

    gang: Gang
    counts: Counts
    requests: Resources
    flavor: str  # that of its pods which ask for the lead resource
    charges: Resources  # what its queue would be charged, if all of its pods had that flavor
    needs: list[tuple[Shape, int]] = field(init=False)  # how many pods it has of each shape
    # It has one shape and need not keep to a domain, so the fit count alone says where it fits.
    is_plain: bool = field(init=False)
    _cached: dict[str, _Cached] = field(default_factory=dict)

    def __post_init__(self) -> None:
        needs: Counter[Shape] = Counter()
        for pods, count in zip(self.gang.sets, self.counts, strict=True):
            needs[pods.shape] += count
        self.needs = [(shape, count) for shape, count in needs.items() if count]
        self.is_plain = len(self.needs) == 1 and not self.gang.same_domain

    def might_fit(self, fit_counts: FitCounts, get_counts: Callable[[], Ints]) -> Mask:
        """Returns the clusters where each of its shapes fits by itself, according to `get_counts`."""
        # The rows are looked up before the counts are read, since a lookup may add a row.
        rows = [(fit_counts.row(shape), count) for shape, count in self.needs]
        counted = get_counts()
        fits: Mask = reduce(np.logical_and, [counted[row] >= count for row, count in rows])
        return fits

    def placer(self, cluster: ClusterInfo) -> GangPlacer:
        return self._on(cluster).placer

    def no_fit_when_empty(self, cluster: ClusterInfo) -> NoFit | None:
        """Returns why it would not fit with none of our jobs on the cluster, or None if it would."""
        cached, table = self._on(cluster), cluster.table
        if cached.when_empty[0] != table.capacity_version:
            found = None if cached.placer.fits(table.capacity) else cached.placer.place(table.capacity)
            cached.when_empty = table.capacity_version, found if isinstance(found, NoFit) else None
        return cached.when_empty[1]

    def place_now(self, cluster: ClusterInfo) -> Placement | NoFit:
        cached, table = self._on(cluster), cluster.table
        version, found = cached.placement
        # A gang that did not fit is not tried again until room appears.
        if version < (table.gain_version if found is NoFit.NO else table.version):
            cached.placement = table.version, cached.placer.place(table.room)
        return cached.placement[1]

    def place_around(self, cluster: ClusterInfo, reserved: Ints) -> Placement | NoFit:
        """Like `place_now`, but leaves the `reserved` room on each node alone."""
        cached, table = self._on(cluster), cluster.table
        if not cached.around or cached.around[0] != table.version or cached.around[1]() is not reserved:
            found = self.place_now(cluster)
            if isinstance(found, Placement) and reserved.take(found.nodes, axis=1).any():
                found = cached.placer.place(np.maximum(table.room - reserved, 0))
            cached.around = table.version, weakref.ref(reserved), found
        return cached.around[2]

    def shortage(self, cluster: ClusterInfo) -> dict[str, int]:
        """Returns what it will still lack once the stopping pods have gone. See `GangPlacer.shortage`."""
        cached, table = self._on(cluster), cluster.table
        if cached.shortage[0] != table.version:
            cached.shortage = table.version, cached.placer.shortage(np.maximum(table.later, 0))
        return cached.shortage[1]

    def usable_nodes(self, cluster: ClusterInfo) -> int:
        """Returns an integer with a bit set for each node that could hold one of its pods."""
        cached, table = self._on(cluster), cluster.table
        if cached.usable_nodes[0] != table.capacity_version:
            bits = int.from_bytes(
                np.packbits(cached.placer.usable_nodes(), bitorder="little").tobytes(), "little"
            )
            cached.usable_nodes = table.capacity_version, bits
        return cached.usable_nodes[1]

    def _on(self, cluster: ClusterInfo) -> _Cached:
        cached = self._cached.get(cluster.name)
        if cached is None or cached.table_version != cluster.table.table_version:
            placer = GangPlacer(cluster.table, cluster.scorer, self.gang, self.counts)
            cached = self._cached[cluster.name] = _Cached(cluster.table.table_version, placer)
        return cached


def minimums(gang: Gang, most: Counts) -> tuple[list[Counts], bool]:
    """Returns the best choices with no more than `most` pods of each set, and whether there are no others."""
    by_priority = sorted(range(len(gang.sets)), key=lambda index: -gang.sets[index].priority)
    choices = list(islice(_choices(gang, most, by_priority), MOST_MINIMUMS + 1))
    return choices[:MOST_MINIMUMS], len(choices) <= MOST_MINIMUMS


def easiest_minimum(gang: Gang, table: NodeTable, room: Ints, spare: Amounts) -> Counts | None:
    """Returns the choice that strains the room and the queue's `spare` least, or None if there is none.

    It is for gangs that have too many choices to try them all.
    """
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
        # The fourth power makes the scarcest resource count most.
        after = ((counts @ strains + strains) ** 4).sum(axis=1)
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
    """Yields every split of the pods among sets with that much `spare`, favouring the earlier sets."""
    if not spare:
        yield ()
        return
    for first in range(min(pods, spare[0]), max(0, pods - sum(spare[1:])) - 1, -1):
        for rest in _spreads(pods - first, spare[1:]):
            yield first, *rest
