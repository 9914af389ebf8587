"""Waiting jobs with the same gang are of one kind, whatever their queues: one judgement serves them all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from dispatcher.model.resources import MAX_AMOUNT
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.feasibility.checker import Case, Prospects
from dispatcher.scheduling.feasibility.fit_counts import Census
from dispatcher.scheduling.placement.node_table import Ints, Mask
from dispatcher.scheduling.structures.column_store import Columns

if TYPE_CHECKING:
    from dispatcher.scheduling.pending.job_groups import Group


class Kind:
    def __init__(self, case: Case) -> None:
        self.case = case
        self.whole = case.gang.requests(case.gang.whole)
        self.prospects = Prospects([])
        self.groups: dict[Group, None] = {}
        self.row = -1


class Kinds:
    """The columns say what every way of a kind needs, and so what rules the whole kind out.

    That is the account `least`, and `count` pods of the census's `shape` on one of its `sites`.
    """

    def __init__(self, census: Census) -> None:
        self._census = census
        self._by_case: dict[Case, Kind] = {}
        self.unjudged: dict[Kind, None] = {}
        self.columns: Columns[Kind] = Columns(
            shape=0,
            count=0,
            plain=False,  # it has one way, and the census alone says where that fits
            one_way=False,
            any_node=False,  # it need not keep to a domain
            reserves=False,
        )
        self.half_judged = False  # a pause came while they were being judged
        self._undescribed: dict[Kind, None] = {}
        self.doubt_all()

    def __len__(self) -> int:
        return len(self._by_case)

    def __iter__(self) -> Iterator[Kind]:
        return iter(self._by_case.values())

    def join(self, group: Group, case: Case) -> Kind:
        kind = self._by_case.get(case)
        if kind is None:
            kind = self._by_case[case] = Kind(case)
            kind.row = self.columns.add(kind)
            self.unjudged[kind] = None
        kind.groups[group] = None
        return kind

    def leave(self, group: Group, kind: Kind) -> None:
        del kind.groups[group]
        if not kind.groups:
            del self._by_case[kind.case]
            self.unjudged.pop(kind, None)
            self._undescribed.pop(kind, None)
            self.columns.remove(kind.row)

    def doubt_all(self) -> None:
        self.unjudged.update(dict.fromkeys(self))
        nowhere = np.zeros(len(self._census.grid.sites), np.bool_)
        self.columns.define(sites=nowhere, reserves_on=nowhere, shape=0)

    def doubt_those_near(self, steady: Ints) -> None:
        """Capacity has changed, but each shape's copies only where there are at least `steady`."""
        for kind in self:
            need = kind.prospects.only_need
            row = self._census.row(need[0]) if need else len(steady)
            if not need or row >= len(steady) or need[1] > steady[row]:
                self.unjudged[kind] = None

    def judged(self, kind: Kind, prospects: Prospects) -> None:
        del self.unjudged[kind]
        kind.prospects = prospects
        self._undescribed[kind] = None

    def described(self) -> Columns[Kind]:
        """Kinds that start at once are never written to the columns."""
        for kind in self._undescribed:
            if kind.prospects.ways:
                self._describe(kind)
        self._undescribed.clear()
        return self.columns

    def might_fit(self, copies: Ints) -> Mask:
        """By kind, given each shape's copies on each cluster."""
        columns = self.described()
        shape, count, sites = columns["shape"], columns["count"], columns["sites"]
        roomiest = copies.argmax(axis=1)[shape]
        fits: Mask = copies[shape, roomiest] >= count
        rows = (fits & ~sites[np.arange(len(fits)), roomiest]).nonzero()[0]
        fits[rows] = ((copies[shape[rows]] >= count[rows, None]) & sites[rows]).any(axis=1)
        return fits

    def exceed(self, kinds: Ints, limits: Mapping[str, float]) -> Mask:
        """Whether each of those kinds asks for more than some limit, in every way."""
        over = np.zeros(len(kinds), np.bool_)
        for name, most in limits.items():
            over |= self.described().amounts("least", name)[kinds] > min(max(0, most), MAX_AMOUNT)
        return over

    def surely_use(self, site: Site, node: int) -> Mask:
        """The kinds whose reservation could take that node."""
        columns, nodes = self.described(), np.array([node])
        fits = self._census.count(site, nodes, site.table.capacity[:, nodes]) > 0
        there = columns["reserves_on"][:, self._census.grid.place[site]]
        use: Mask = fits[columns["shape"]] & (columns["count"] > 0) & columns["any_node"] & there
        return use

    def _describe(self, kind: Kind) -> None:
        prospects, gang = kind.prospects, kind.case.gang
        ways = prospects.ways
        one_way = prospects.complete and len(ways) == 1
        choices = [way.minimum.counts for way in ways] if prospects.complete else []
        counts = tuple(map(min, zip(*choices, strict=True))) or tuple(pods.min for pods in gang.sets)
        count, pods = max(zip(counts, gang.sets, strict=True), key=lambda entry: entry[0])
        shape, count = prospects.only_need or (pods.shape, count)
        reserving = next((way for way in ways if way.sites), None)
        self.columns.put(
            kind.row,
            shape=self._census.row(shape),
            count=count,
            plain=prospects.only_need is not None,
            one_way=one_way,
            any_node=not gang.same_domain,
            reserves=reserving is not None,
            sites=np.any([way.anywhere for way in ways], axis=0),
            reserves_on=reserving.where if reserving else False,
        )
        least = {name: min(amount, MAX_AMOUNT) for name, amount in gang.requests(counts).items()}
        self.columns.put_amounts(kind.row, "least", least)
