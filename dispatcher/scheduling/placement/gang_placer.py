"""Puts a gang's pods on one cluster's nodes, given some room. Changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dispatcher.model.resources import MAX_AMOUNT
from dispatcher.model.specs import Gang, Shape
from dispatcher.scheduling.placement.backtracking import Counts, Miss, search
from dispatcher.scheduling.placement.node_scoring import Packer, distinct
from dispatcher.scheduling.placement.node_table import Ints, Mask, NodeTable, ShapeView

Arrangement = list[tuple[Ints, Ints]]  # for each shape, its nodes and their pods
Rank = Callable[[Ints, ShapeView, Ints, Ints], Ints]  # see `Packer.ranks`


class Part(NamedTuple):
    set: int
    nodes: Ints
    pods: Ints  # on each


class Placement(NamedTuple):
    parts: list[Part]
    waste: int  # see `Packer.waste`
    domain_worth: float  # of all the room in its domain, if it must keep to one: the fullest is best

    @property
    def packing(self) -> tuple[int, float]:
        return self.waste, self.domain_worth

    @property
    def nodes(self) -> Ints:
        return np.concatenate([part.nodes for part in self.parts])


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
        self._possible = all(demand.view.allowed_anywhere for demand in self.demands)

    def fits(self, room: Ints, shapes: int | None = None) -> bool:
        """Quicker than `place`. With `shapes`, only that many of the hardest shapes need fit."""
        demands = self.demands[:shapes]
        return any(
            len(demands) == 1
            or self._greedy(domain_room, demands, _by_position)
            or not isinstance(self._arrange(domain_room, demands, self._packer.ranks), Miss)
            for domain_room in self._domain_rooms(room, demands)
        )

    def place(self, room: Ints, preference: Ints | None = None) -> Placement | Miss:
        """`preference`, a number for each node and lowest for the best, takes the place of packing."""
        rank = self._packer.ranks if preference is None else _by_preference(preference)
        miss = Miss.NO
        for domain_room in self._domain_rooms(room, self.demands):
            found = self._arrange(domain_room, self.demands, rank)
            if not isinstance(found, Miss):
                return self._placement(domain_room, found)
            miss = found if found is Miss.UNDECIDED else miss
        return miss

    def taken_by(self, room: Ints, shapes: int) -> Ints:
        """What that many of the hardest shapes take of each node. They must fit."""
        taken: Ints = np.zeros_like(room)
        demands = self.demands[:shapes]
        for domain_room in self._domain_rooms(room, demands) if demands else ():
            if not isinstance(found := self._arrange(domain_room, demands, self._packer.ranks), Miss):
                for demand, (nodes, pods) in zip(demands, found, strict=True):
                    taken[:, nodes] += demand.view.vector[:, None] * pods
                break
        return taken

    def domains_that_might_fit(self, room: Ints) -> list[Mask]:
        if self._domains is None:
            return [np.ones(len(self._table), np.bool_)]
        return [self._domains == domain for domain in self._promising(room, self.demands, self._domains)]

    def shortage(self, room: Ints) -> dict[str, int]:
        """The resources that the gang is short of, each with the least of it that must be freed.

        They are those that by themselves keep it out or, if none does, those of which some node has
        less left than the gang could want there.
        """
        if self.fits(room):
            return {}
        table, usable = self._table, self.usable_nodes()
        asked = sum(demand.view.vector.astype(object) * demand.pods for demand in self.demands)
        least = (asked - room[:, usable].sum(axis=1)).tolist()
        for demand in self.demands:
            most = demand.view.copies(table.capacity)
            for row, amount in demand.view.asked:
                copies = np.minimum(room[row] // amount, most)
                together = (
                    copies.sum() if self._domains is None else np.bincount(self._domains, copies)[1:].max()
                )
                if (missing := demand.pods - int(together)) > 0:
                    nearly = np.sort(room[row, copies < most] % amount)[::-1][:missing].sum()
                    least[row] = max(least[row], missing * amount - int(nearly))
        if max(least) > 0:
            return {name: amount for name, amount in zip(table.resources, least, strict=True) if amount > 0}
        lacking = room < np.minimum(table.capacity, np.minimum(asked, MAX_AMOUNT).astype(np.int64)[:, None])
        return {table.resources[row]: 0 for row in np.flatnonzero(lacking[:, usable].any(axis=1))}

    def fits_with_all_of(self, resource: str, room: Ints) -> bool:
        """If the dispatcher's jobs held none of that one resource."""
        row, room = self._table.resources.index(resource), room.copy()
        room[row] = self._table.capacity[row]
        return self.fits(room)

    def usable_nodes(self) -> Mask:
        """Those that could hold one of its pods if the dispatcher had nothing there."""
        usable: Mask = np.any([demand.view.copies(self._table.capacity) for demand in self.demands], axis=0)
        if self._domains is not None:
            usable &= self._domains > 0
        return usable

    def amounts(self, placement: Placement) -> Ints:
        """What the placement takes of every node."""
        vectors = {index: demand.view.vector for demand in self.demands for index, _ in demand.sets}
        amounts: Ints = np.zeros_like(self._table.capacity)
        for part in placement.parts:
            amounts[:, part.nodes] += vectors[part.set][:, None] * part.pods
        return amounts

    def _hardest_first(self, demand: Demand) -> tuple[int, list[int], bytes]:
        """Depends on the shape alone, so that the order of a job's sets does not matter."""
        view = demand.view
        places = int(view.copies(self._table.allocatable).sum())
        return places, (-view.vector).tolist(), view.allowed.tobytes()

    def _arrange(self, room: Ints, demands: list[Demand], rank: Rank) -> Arrangement | Miss:
        return (
            self._greedy(room, demands, rank)
            or self._greedy(room, demands, _by_position)
            or self._search(room, demands)
        )

    def _domain_rooms(self, room: Ints, demands: list[Demand]) -> Iterator[Ints]:
        """The room of each domain where every shape fits by itself, fullest first."""
        if not self._possible:
            return
        if self._domains is not None:
            for domain in self._promising(room, demands, self._domains):
                yield room * (self._domains == domain)
        elif all(self._copies(demand.view, room) >= demand.pods for demand in demands):
            yield room

    def _copies(self, view: ShapeView, room: Ints) -> int:
        return self._table.copies_in_room(view) if room is self._table.room else int(view.copies(room).sum())

    def _promising(self, room: Ints, demands: list[Demand], domains: Ints) -> list[int]:
        enough = np.all([np.bincount(domains, d.view.copies(room)) >= d.pods for d in demands], axis=0)
        enough[0] = False
        promising = np.flatnonzero(enough)
        worth = np.bincount(domains, self._packer.worth(room))[promising]
        return list(promising[worth.argsort(kind="stable")])

    def _greedy(self, room: Ints, demands: list[Demand], rank: Rank) -> Arrangement | None:
        found = []
        for demand in demands:
            copies = demand.view.copies(room)
            nodes = copies.nonzero()[0]
            if not len(nodes):
                return None
            copies = np.minimum(copies[nodes], demand.pods)
            places = _best(rank(room, demand.view, nodes, copies), demand.pods)
            nodes, pods = nodes[places], copies[places]
            if demand.pods > 1:
                total = pods.cumsum()
                if total[-1] < demand.pods:
                    return None
                last = total.searchsorted(demand.pods)
                nodes, pods = nodes[: last + 1], pods[: last + 1]
                pods[last] -= total[last] - demand.pods
            found.append((nodes, pods))
            if demand is not demands[-1]:
                room = _less(room, demand.view, nodes, pods)
        return found

    def _search(self, room: Ints, demands: list[Demand]) -> Arrangement | Miss:
        usable = np.any([demand.view.copies(room) for demand in demands], axis=0)
        asked = sum(demand.view.vector.astype(object) * demand.pods for demand in demands)
        if (asked > room[:, usable].sum(axis=1)).any():
            return Miss.NO
        fillings = search(room, [demand.view for demand in demands], tuple(d.pods for d in demands))
        if isinstance(fillings, Miss):
            return fillings
        nodes = np.array([node for node, _ in fillings])
        return [(nodes[pods > 0], pods[pods > 0]) for pods in np.array([pods for _, pods in fillings]).T]

    def _placement(self, room: Ints, found: Arrangement) -> Placement:
        domain_worth = 0 if self._domains is None else float(self._packer.worth(room).sum())
        parts: list[Part] = []
        waste = np.zeros(len(self._table), np.int64)
        for demand, (nodes, pods) in zip(self.demands, found, strict=True):
            waste[nodes] = self._packer.waste(room.take(nodes, axis=1), demand.view, nodes, pods)
            parts += _share_out(demand, nodes, pods)
            if demand is not self.demands[-1]:
                room = _less(room, demand.view, nodes, pods)
        return Placement(sorted(parts, key=lambda part: part.set), int(waste.sum()), domain_worth)


def _by_position(room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
    return nodes


def _by_preference(preference: Ints) -> Rank:
    return lambda room, view, nodes, pods: distinct(preference[nodes], nodes)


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


def _share_out(demand: Demand, nodes: Ints, pods: Ints) -> Iterator[Part]:
    """Deals a shape's places to the sets that have that shape."""
    if len(demand.sets) == 1:
        yield Part(demand.sets[0][0], nodes, pods)
        return
    places = nodes.repeat(pods)
    for index, wanted in demand.sets:
        yield Part(index, *np.unique(places[:wanted], return_counts=True))
        places = places[wanted:]
