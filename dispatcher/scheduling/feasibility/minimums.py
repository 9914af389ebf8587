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
from dispatcher.scheduling.placement import single_set
from dispatcher.scheduling.placement.backtracking import Counts, NoFit
from dispatcher.scheduling.placement.gang_placer import GangPlacer, Placement
from dispatcher.scheduling.placement.grown_table import GrownTable
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.structures.arrays import Ints, Mask
from dispatcher.scheduling.structures.work_budget import current_budget

MOST_MINIMUMS = 64
# Fewer choices are listed where choices times sets times flavors times clusters would exceed this.
_MOST_LISTED = 4096


@dataclass(slots=True)
class _Cached:
    """Cached answers for one cluster. Each is stored with the node table's version at the time."""

    table_version: int
    placer: GangPlacer | None = None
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
    is_mixed: bool = field(init=False)  # Placing it may take a search, and so has a budget.
    _cached: dict[str, _Cached] = field(default_factory=dict)

    def __post_init__(self) -> None:
        needs: Counter[Shape] = Counter()
        for pods, count in zip(self.gang.sets, self.counts, strict=True):
            needs[pods.shape] += count
        self.needs = [(shape, count) for shape, count in needs.items() if count]
        self.is_mixed = len(self.needs) > 1 or any(pods.domain_labels for pods in self.gang.sets)
        self.is_plain = len(self.needs) == 1 and not self.gang.domain_labels

    def might_fit(self, fit_counts: FitCounts, get_counts: Callable[[], Ints]) -> Mask:
        """Returns the clusters where each of its shapes fits by itself, according to `get_counts`."""
        # The rows are looked up before the counts are read, since a lookup may add a row.
        rows = [(fit_counts.row(shape), count) for shape, count in self.needs]
        counted = get_counts()
        fits: Mask = reduce(np.logical_and, [counted[row] >= count for row, count in rows])
        return fits

    def placer(self, cluster: ClusterInfo | GrownTable) -> GangPlacer:
        cached = self._on(cluster)
        if cached.placer is None:
            cached.placer = GangPlacer(cluster.table, cluster.scorer, self.gang, self.counts)
        return cached.placer

    def no_fit_when_empty(self, cluster: ClusterInfo) -> NoFit | None:
        """Returns why it would not fit with none of our jobs on the cluster, or None if it would."""
        if self._has_no_work_for(cluster):
            return NoFit.UNDECIDED
        cached, table = self._on(cluster), cluster.table
        # The placer itself knows when a search that gave up is worth another try.
        if cached.when_empty[0] != table.capacity_version or cached.when_empty[1] is NoFit.UNDECIDED:
            cached.when_empty = table.capacity_version, self.placer(cluster).why_not(table.capacity)
        return cached.when_empty[1]

    def fits_with_new_nodes(self, cluster: ClusterInfo) -> bool:
        """Whether a pool could take one of its pods, and it would fit the idle cluster with full pools."""
        if not (pools := cluster.growing_pools):
            return False
        placer, (_, capacity) = self.placer(pools.grown), cluster.at_most
        fit = np.any([shape_pods.view.fits(capacity) for shape_pods in placer.shapes], axis=0)
        return any(fit[nodes].any() for nodes in pools.grown.future.values()) and placer.fits(capacity)

    def place_now(self, cluster: ClusterInfo) -> Placement | NoFit:
        if self._has_no_work_for(cluster):
            return NoFit.UNDECIDED
        cached, table = self._on(cluster), cluster.table
        version, found = cached.placement
        # A gang that did not fit is not tried again until room appears.
        if found is NoFit.UNDECIDED or version < (table.gain_version if found is NoFit.NO else table.version):
            cached.placement = table.version, self._place(cluster, table.room)
        return cached.placement[1]

    def gave_up_on(self, cluster: ClusterInfo) -> bool:
        """Whether the search in the cluster's free room gave up, and no room has come free since."""
        version, found = self._cached[cluster.name].placement if cluster.name in self._cached else (-1, None)
        return found is NoFit.UNDECIDED and version >= cluster.table.gain_version

    def place_around(self, cluster: ClusterInfo, reserved: Ints) -> Placement | NoFit:
        """Like `place_now`, but leaves the `reserved` room on each node alone."""
        cached, table = self._on(cluster), cluster.table
        if not cached.around or cached.around[0] != table.version or cached.around[1]() is not reserved:
            found = self.place_now(cluster)
            if isinstance(found, Placement) and reserved.take(found.nodes, axis=1).any():
                found = self._place(cluster, np.maximum(table.room - reserved, 0))
            cached.around = table.version, weakref.ref(reserved), found
        return cached.around[2]

    def shortage(self, cluster: ClusterInfo) -> dict[str, int]:
        """Returns what it will still lack once the stopping pods have gone. See `GangPlacer.shortage`."""
        cached, table = self._on(cluster), cluster.table
        if cached.shortage[0] != table.version:
            cached.shortage = table.version, self.placer(cluster).shortage(np.maximum(table.later, 0))
        return cached.shortage[1]

    def usable_nodes(self, cluster: ClusterInfo) -> int:
        """Returns an integer with a bit set for each node that could hold one of its pods."""
        cached, table = self._on(cluster), cluster.table
        if cached.usable_nodes[0] != table.capacity_version:
            bits = int.from_bytes(
                np.packbits(self.placer(cluster).usable_nodes(), bitorder="little").tobytes(), "little"
            )
            cached.usable_nodes = table.capacity_version, bits
        return cached.usable_nodes[1]

    def _has_no_work_for(self, cluster: ClusterInfo) -> bool:
        """Whether nothing is known of it on that cluster, and the budget for finding out is spent."""
        return self.is_mixed and cluster.name not in self._cached and current_budget().is_spent

    def _place(self, cluster: ClusterInfo, room: Ints) -> Placement | NoFit:
        found = None
        if self.is_plain and len(self.counts) == 1 and self.counts[0] <= single_set.MOST_PODS:
            table, scorer = cluster.table, cluster.scorer
            ranks = cluster.ranks_by_room if room is table.room else scorer.ranks_by_room(room)
            found = single_set.place_single_set(
                scorer, table.view(self.needs[0][0]), self.counts[0], room, ranks
            )
        return self.placer(cluster).place(room) if found is None else found

    def _on(self, cluster: ClusterInfo | GrownTable) -> _Cached:
        cached = self._cached.get(cluster.name)
        if cached is None or cached.table_version != cluster.table.table_version:
            cached = self._cached[cluster.name] = _Cached(cluster.table.table_version)
        return cached


def minimums(gang: Gang, most: Counts, *, flavors: int, clusters: int) -> tuple[list[Counts], bool]:
    """Returns the best choices with no more than `most` pods of each set, and whether there are no others."""
    if len(gang.sets) == 1 or gang.min_pods == sum(pods.min for pods in gang.sets):
        return [gang.minimum] if all(map(int.__le__, gang.minimum, most)) else [], True
    # Listing a choice costs about as much as trying it on three clusters.
    listed = min(MOST_MINIMUMS, max(2, _MOST_LISTED // (len(gang.sets) * flavors * (3 + clusters))))
    choices = list(islice(_choices(gang, most), listed + 1))
    return choices[:listed], len(choices) <= listed


def easiest_minimum(gang: Gang, table: NodeTable, room: Ints, spare: Amounts) -> Counts | None:
    """Returns the choice that strains the room and the queue's `spare` least, or None if there is none.

    It is for gangs that have too many choices to try them all.
    """
    budget = current_budget()
    budget.charge_scans(2 * len(gang.sets), len(table))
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
        budget.charge_scans(2, strains.size * 4)
        # The fourth power makes the scarcest resource count most.
        after = (((counts @ strains + strains) ** 2) ** 2).sum(axis=1)
        index = np.where(counts < most, after, np.inf).argmin()
        counts[index] += min(1 + missing // 16, most[index] - counts[index])
    return tuple(counts.tolist())


def _choices(gang: Gang, most: Counts) -> Iterator[Counts]:
    """Yields every way to make up the minimum, favouring the sets of higher priority."""
    order = sorted(range(len(gang.sets)), key=lambda index: -gang.sets[index].priority)
    least = [pods.min for pods in gang.sets]
    if any(map(int.__gt__, least, most)) or sum(most) < gang.min_pods:
        return
    counts, missing, first = least.copy(), gang.min_pods - sum(least), 0
    while True:
        for index in order[first:]:
            added = min(missing, most[index] - least[index])
            counts[index], missing = least[index] + added, missing - added
        yield tuple(counts)
        # The next choice moves one pod from the last set that can spare it to the sets after that one.
        unused = 0
        for first in range(len(order), 0, -1):
            index = order[first - 1]
            if unused and counts[index] > least[index]:
                counts[index], missing = counts[index] - 1, missing + 1
                break
            unused, missing = unused + most[index] - counts[index], missing + counts[index] - least[index]
        else:
            return
