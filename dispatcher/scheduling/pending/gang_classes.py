"""Waiting jobs with the same gang form one class across queues, so one feasibility check serves them all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

import numpy as np

from dispatcher.model.resources import MAX_AMOUNT
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.fit_counts import FitCounts
from dispatcher.scheduling.feasibility.start_options import Feasibility, FeasibilityKey, options_to_reserve
from dispatcher.scheduling.placement.flavor_filter import on_any
from dispatcher.scheduling.quota.charges import ONE_JOB
from dispatcher.scheduling.structures.arrays import Ints, Mask
from dispatcher.scheduling.structures.column_store import AmountColumns, ColumnStore, bool_column, int_column
from dispatcher.scheduling.structures.stepping import ShouldYield

Member = TypeVar("Member")
_MOST_COMPARED = 32  # `share_nodes_with` rules nothing out if it is given more classes than this.
_MOST_UNDESCRIBED = 1_500


class GangClass(Generic[Member]):
    """The groups that share a `FeasibilityKey`, and the result of checking it."""

    def __init__(self, key: FeasibilityKey) -> None:
        self.key = key
        self.whole = key.gang.requests(key.gang.whole)
        self.feasibility = Feasibility([])
        self.groups: dict[Member, None] = {}
        self.row = -1


class GangClassTable(ColumnStore[GangClass[Member]]):
    """What every start option of a class needs. A class that cannot get that is ruled out as a whole."""

    # The class needs `count` pods of the shape in row `shape` of `FitCounts`, on one of its `clusters`.
    shape = int_column()
    count = int_column()
    clusters = bool_column()  # a value for each cluster
    plain = bool_column()  # It has one option, and the fit counts alone say where that fits.
    one_option = bool_column()
    one_shape = bool_column()  # Its minimum is just those pods, on any nodes, whatever their flavor.
    any_node = bool_column()  # It need not keep to one domain.
    reserves = bool_column()  # It is known to fit some cluster, so it can reserve nodes.
    provisions = bool_column()  # See `Feasibility.may_provision`.
    reserves_on = int_column()  # for each cluster, a bit for each flavor that it could reserve there

    def __init__(self) -> None:
        super().__init__()
        self.least = AmountColumns(self)  # the least that any of its options requests


class GangClasses(Generic[Member]):
    """All gang classes, and which of them need their feasibility checked."""

    def __init__(self, fit_counts: FitCounts) -> None:
        self._fit_counts = fit_counts
        self._by_key: dict[FeasibilityKey, GangClass[Member]] = {}
        self.unchecked: dict[GangClass[Member], None] = {}
        self.columns: GangClassTable[Member] = GangClassTable()
        self.check_paused = False  # The cycle yielded while the classes were being checked.
        self._undescribed: dict[GangClass[Member], None] = {}
        self._flavor_numbers: dict[str, int] = {}
        self.recheck_all()

    def __len__(self) -> int:
        return len(self._by_key)

    def __iter__(self) -> Iterator[GangClass[Member]]:
        return iter(self._by_key.values())

    def join(self, group: Member, key: FeasibilityKey) -> GangClass[Member]:
        gang_class = self._by_key.get(key)
        if gang_class is None:
            gang_class = self._by_key[key] = GangClass(key)
            gang_class.row = self.columns.add(gang_class)
            self.unchecked[gang_class] = None
        gang_class.groups[group] = None
        return gang_class

    def leave(self, group: Member, gang_class: GangClass[Member]) -> None:
        del gang_class.groups[group]
        if not gang_class.groups:
            del self._by_key[gang_class.key]
            self.unchecked.pop(gang_class, None)
            self._undescribed.pop(gang_class, None)
            self.columns.remove(gang_class.row)

    def recheck_all(self) -> None:
        self.unchecked.update(dict.fromkeys(self))
        clusters = len(self._fit_counts.fleet.clusters)
        self.columns.reset(GangClassTable.clusters, width=clusters)
        self.columns.reset(GangClassTable.reserves_on, width=clusters)
        self.columns.reset(GangClassTable.shape)

    def recheck_affected(self, unchanged_up_to: Ints) -> None:
        """After a change of capacity, marks as unchecked only the classes whose feasibility may have changed.

        `unchanged_up_to` comes from `FitCounts.take_unchanged_up_to`.
        """
        for gang_class in self:
            need = gang_class.feasibility.only_need
            row = self._fit_counts.row(need[0]) if need else len(unchanged_up_to)
            if not need or row >= len(unchanged_up_to) or need[1] > unchanged_up_to[row]:
                self.unchecked[gang_class] = None

    def set_feasibility(self, gang_class: GangClass[Member], feasibility: Feasibility) -> None:
        del self.unchecked[gang_class]
        gang_class.feasibility = feasibility
        self._undescribed[gang_class] = None

    def describe_new(self, should_yield: ShouldYield) -> bool:
        """Does most of the work of `described` in steps, if there is much. Returns false if it yielded."""
        while len(self._undescribed) > _MOST_UNDESCRIBED:
            gang_class, _ = self._undescribed.popitem()
            if gang_class.feasibility.options:
                self._describe(gang_class)
            if should_yield():
                return False
        return True

    def described(self) -> GangClassTable[Member]:
        """Returns the table, brought up to date.

        Rows are written only here, which saves the work for classes whose jobs start at once.
        """
        for gang_class in self._undescribed:
            if gang_class.feasibility.options:
                self._describe(gang_class)
        self._undescribed.clear()
        return self.columns

    def might_fit(self, pods_that_fit: Ints) -> Mask:
        """Returns which classes might fit, given how many pods of each shape fit on each cluster."""
        columns = self.described()
        shape, count, clusters = columns.shape, columns.count, columns.clusters
        fits: Mask = pods_that_fit.max(axis=1, initial=0).take(shape) >= count
        if len(rows := fits.nonzero()[0]) and not (theirs := clusters.take(rows, axis=0)).all():
            some = ~theirs.all(axis=1)
            rows = rows[some]
            fits[rows] = ((pods_that_fit[shape[rows]] >= count[rows, None]) & theirs[some]).any(axis=1)
        return fits

    def exceed(self, gang_classes: Ints, limits: Mapping[str, float]) -> Mask:
        """Returns whether each of those classes requests more than some limit in all of its start options."""
        over = np.zeros(len(gang_classes), np.bool_)
        for name, most in limits.items():
            over |= self.described().least[name][gang_classes] > min(max(0, most), MAX_AMOUNT)
        return over

    def surely_use(self, cluster: ClusterInfo, node: int) -> Mask:
        """Returns the classes whose reservation could take that node."""
        columns, fits = self.described(), self._fit_counts.could_use(cluster, node)
        flavors = columns.reserves_on[:, self._fit_counts.fleet.index_of[cluster]]
        there = flavors & self._flavor_bit(cluster.table.flavors[node]) != 0
        use: Mask = fits[columns.shape] & (columns.count > 0) & columns.any_node & there
        return use

    def harder(self, gang_classes: Ints, than: int) -> Mask:
        """Returns which of those classes need all that another does, on none but its clusters."""
        columns = self.described()
        harder: Mask = columns.one_shape.take(gang_classes) & columns.one_shape[than]
        harder &= columns.count.take(gang_classes) >= columns.count[than]
        harder &= self._fit_counts.larger(columns.shape[than]).take(columns.shape.take(gang_classes))
        if not columns.clusters[than].all():
            harder &= ~(columns.clusters[gang_classes] & ~columns.clusters[than]).any(axis=1)
        return harder

    def share_nodes_with(self, others: Mask) -> Mask:
        """Returns the classes that might use a node which one of those `others` could use."""
        columns = self.described()
        shared = np.zeros(len(self._fit_counts), np.bool_)
        theirs = [each for row in others.nonzero()[0].tolist() if (each := columns.items[row])]
        if len(theirs) > _MOST_COMPARED:
            return np.ones(len(others), np.bool_)
        usable: dict[ClusterInfo, Mask] = {}
        for option in (option for each in theirs for option in each.feasibility.options):
            for cluster in (*option.clusters, *option.undecided):
                usable[cluster] = option.minimum.placer(cluster).usable_nodes() | usable.get(cluster, False)
            if option.pools:
                return np.ones(len(others), np.bool_)
        for cluster, mask in usable.items():
            nodes = mask.nonzero()[0]
            shared |= self._fit_counts.count(cluster, nodes, cluster.table.capacity[:, nodes]) > 0
        might: Mask = shared[columns.shape] | ~columns.plain
        return might

    def _describe(self, gang_class: GangClass[Member]) -> None:
        feasibility, gang = gang_class.feasibility, gang_class.key.gang
        options = feasibility.options
        one_option = feasibility.complete and len(options) == 1
        choices = [option.minimum.counts for option in options] if feasibility.complete else []
        counts = tuple(map(min, zip(*choices, strict=True))) or tuple(pods.min for pods in gang.sets)
        count, index = max(zip(counts, range(len(counts)), strict=True), key=lambda entry: entry[0])
        shape, count = feasibility.only_need or (
            on_any([o.minimum.gang.sets[index].shape for o in options]),
            count,
        )
        reserving = options_to_reserve(options)
        columns, row = self.columns, gang_class.row
        columns.shape[row] = self._fit_counts.row(shape)
        columns.count[row] = count
        columns.plain[row] = feasibility.only_need is not None
        columns.one_option[row] = one_option
        columns.one_shape[row] = len(gang.sets) == 1 and all(option.minimum.is_plain for option in options)
        columns.any_node[row] = not gang.domain_labels
        columns.reserves[row] = bool(reserving)
        columns.provisions[row] = feasibility.may_provision
        columns.clusters[row] = np.any([option.anywhere for option in options], axis=0)
        columns.reserves_on[row] = sum(o.where * self._flavor_bit(o.minimum.flavor) for o in reserving)
        charges = options[0].minimum.charges if one_option else gang.requests(counts) + ONE_JOB
        least = {name: min(amount, MAX_AMOUNT) for name, amount in charges.items()}
        self.columns.least.put(gang_class.row, least)

    def _flavor_bit(self, flavor: str) -> int:
        """Flavors beyond the width of a column get no bit, which only makes `surely_use` leave them out."""
        number = self._flavor_numbers.setdefault(flavor, len(self._flavor_numbers))
        return 1 << number if number < 62 else 0
