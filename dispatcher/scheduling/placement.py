"""Puts a gang's pods on one cluster's nodes, given some room. Changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dispatcher.model.specs import Gang, Shape
from dispatcher.scheduling.nodes import Ints, Mask, NodeTable, ShapeView
from dispatcher.scheduling.packing import Packer, distinct
from dispatcher.scheduling.search import Counts, Miss, search


class Part(NamedTuple):
    set: int
    node: int
    pods: int


@dataclass(frozen=True, slots=True)
class Placement:
    parts: list[Part]
    waste: int  # see `Packer.waste`
    domain_worth: float  # of all the room where it went: the fullest domain or cluster is best

    @property
    def packing(self) -> tuple[int, float]:
        return self.waste, self.domain_worth

    @property
    def nodes(self) -> list[int]:
        return [part.node for part in self.parts]


@dataclass(slots=True)
class Demand:
    """A gang's pods of one shape, whatever their sets."""

    view: ShapeView
    pods: int
    sets: list[tuple[int, int]]  # each set and its pods


class Layout:
    """Some of a gang's pods in one table's terms, to be tried on any room of that table."""

    def __init__(self, table: NodeTable, packer: Packer, gang: Gang, counts: Counts) -> None:
        self._table = table
        self._packer = packer
        self._domains = table.domains(gang.same_domain) if gang.same_domain else None
        by_shape: dict[Shape, Demand] = {}
        for index, (pods, count) in enumerate(zip(gang.sets, counts, strict=True)):
            if count:
                demand = by_shape.setdefault(pods.shape, Demand(table.view(pods.shape), 0, []))
                demand.pods += count
                demand.sets.append((index, count))
        self.demands = list(by_shape.values())
        if len(self.demands) > 1:
            self.demands.sort(key=self._hardest_first)
        self.possible = all(demand.view.allowed.any() for demand in self.demands)

    def fits(self, room: Ints, shapes: int | None = None) -> bool:
        """Quicker than `place`. With `shapes`, only that many of the hardest shapes need fit."""
        demands = self.demands[:shapes]
        if len(demands) == 1:
            return any(True for _ in self._domain_rooms(room, demands))
        return isinstance(self._place(room, demands, None), Placement)

    def place(self, room: Ints, preference: Ints | None = None) -> Placement | Miss:
        """`preference`, a number for each node and lowest for the best, takes the place of packing."""
        return self._place(room, self.demands, preference)

    def domains_that_might_fit(self, room: Ints) -> list[Mask]:
        if self._domains is None:
            return [np.ones(len(self._table), np.bool_)]
        return [self._domains == domain for domain in self._promising(room, self.demands, self._domains)]

    def usable_nodes(self) -> Mask:
        """Those that could hold one of its pods if the dispatcher had nothing there."""
        usable: Mask = np.any([demand.view.copies(self._table.capacity) for demand in self.demands], axis=0)
        if self._domains is not None:
            usable &= self._domains > 0
        return usable

    def amounts(self, placement: Placement) -> Ints:
        """What the placement takes of every node."""
        vectors = {index: demand.view.vector for demand in self.demands for index, _ in demand.sets}
        amounts = np.zeros_like(self._table.capacity)
        for part in placement.parts:
            amounts[:, part.node] += vectors[part.set] * part.pods
        return amounts

    def _hardest_first(self, demand: Demand) -> tuple[int, list[int], bytes]:
        """Depends on the shape alone, so that the order of a job's sets does not matter."""
        view = demand.view
        places = int(view.copies(self._table.allocatable).sum()) if view.allowed.any() else 0
        return places, (-view.vector).tolist(), view.allowed.tobytes()

    def _place(self, room: Ints, demands: list[Demand], preference: Ints | None) -> Placement | Miss:
        miss = Miss.NO
        for domain_room in self._domain_rooms(room, demands):
            found = self._greedy(domain_room, demands, preference) or self._search(domain_room, demands)
            if isinstance(found, Miss):
                miss = found if found is Miss.UNDECIDED else miss
                continue
            return self._placement(domain_room, demands, found)
        return miss

    def _domain_rooms(self, room: Ints, demands: list[Demand]) -> Iterator[Ints]:
        """The room of each domain where every shape fits by itself, fullest first."""
        if not self.possible:
            return
        if self._domains is not None:
            for domain in self._promising(room, demands, self._domains):
                yield room * (self._domains == domain)
        elif all(demand.view.copies(room).sum() >= demand.pods for demand in demands):
            yield room

    def _promising(self, room: Ints, demands: list[Demand], domains: Ints) -> list[int]:
        enough = np.all([np.bincount(domains, d.view.copies(room)) >= d.pods for d in demands], axis=0)
        enough[0] = False
        promising = np.flatnonzero(enough)
        worth = np.bincount(domains, self._packer.worth(room))[promising]
        return list(promising[worth.argsort(kind="stable")])

    def _greedy(
        self, room: Ints, demands: list[Demand], preference: Ints | None
    ) -> list[tuple[Ints, Ints]] | None:
        """For each shape, its nodes and their pods."""
        found = []
        for demand in demands:
            copies = np.minimum(demand.view.copies(room), demand.pods)
            if copies.sum() < demand.pods:
                return None
            nodes = np.flatnonzero(copies)
            if preference is None:
                ranks = self._packer.ranks(room, demand.view, nodes, copies[nodes])
            else:
                ranks = distinct(preference[nodes], nodes)
            nodes = nodes[_best(ranks, demand.pods)]
            before = copies[nodes].cumsum() - copies[nodes]
            nodes = nodes[before < demand.pods]
            pods = np.minimum(copies[nodes], demand.pods - before[: len(nodes)])
            found.append((nodes, pods))
            if demand is not demands[-1]:
                room = _less(room, demand.view, nodes, pods)
        return found

    def _search(self, room: Ints, demands: list[Demand]) -> list[tuple[Ints, Ints]] | Miss:
        usable = np.any([demand.view.copies(room) for demand in demands], axis=0)
        asked = sum(demand.view.vector.astype(object) * demand.pods for demand in demands)
        if (asked > room[:, usable].sum(axis=1)).any():
            return Miss.NO
        fillings = search(room, [demand.view for demand in demands], tuple(d.pods for d in demands))
        if isinstance(fillings, Miss):
            return fillings
        nodes = np.array([node for node, _ in fillings])
        return [(nodes[pods > 0], pods[pods > 0]) for pods in np.array([pods for _, pods in fillings]).T]

    def _placement(self, room: Ints, demands: list[Demand], found: list[tuple[Ints, Ints]]) -> Placement:
        domain_worth = float(self._packer.worth(room).sum())
        parts: list[Part] = []
        waste: dict[int, int] = {}
        for demand, (nodes, pods) in zip(demands, found, strict=True):
            wastes = self._packer.waste(room, demand.view, nodes, pods)
            waste.update(zip(nodes.tolist(), wastes.tolist(), strict=True))
            parts += _share_out(demand, nodes.tolist(), pods.tolist())
            if demand is not demands[-1]:
                room = _less(room, demand.view, nodes, pods)
        return Placement(sorted(parts), sum(waste.values()), domain_worth)


def _best(ranks: Ints, most: int) -> Ints:
    """The places of the lowest ranks, in order. Only those are sorted, never all the nodes."""
    if most == 1:
        return np.array([ranks.argmin()])
    places = ranks.argpartition(most)[:most] if most < len(ranks) else np.arange(len(ranks))
    return places[ranks[places].argsort()]


def _less(room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
    room = room.copy()
    room[:, nodes] -= view.vector[:, None] * pods
    return room


def _share_out(demand: Demand, nodes: list[int], pods: list[int]) -> Iterator[Part]:
    """Deals a shape's places to the sets that have that shape."""
    place = 0
    for index, wanted in demand.sets:
        while wanted:
            taken = min(wanted, pods[place])
            yield Part(index, nodes[place], taken)
            wanted -= taken
            pods[place] -= taken
            place += not pods[place]
