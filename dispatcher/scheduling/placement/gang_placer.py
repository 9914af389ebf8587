"""Puts a gang's pods on one cluster's nodes, given some room. Changes nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dispatcher.model.resources import MAX_AMOUNT
from dispatcher.model.specs import Gang, Shape
from dispatcher.scheduling.placement.backtracking import Counts, NoFit, search
from dispatcher.scheduling.placement.node_scoring import NodeScorer, distinct
from dispatcher.scheduling.placement.node_table import NodeTable, ShapeView
from dispatcher.scheduling.structures.arrays import Ints, Mask

Arrangement = list[tuple[Ints, Ints]]  # for each shape, its nodes and their pods
Rank = Callable[[Ints, ShapeView, Ints, Ints], Ints]  # see `NodeScorer.ranks`


class Part(NamedTuple):
    set: int
    nodes: Ints
    pods: Ints  # on each


class Placement(NamedTuple):
    parts: list[Part]
    waste: int  # see `NodeScorer.waste`
    domain_worth: float  # of all the room in its domain, if it must keep to one: the fullest is best

    @property
    def packing(self) -> tuple[int, float]:
        return self.waste, self.domain_worth

    @property
    def nodes(self) -> Ints:
        return np.concatenate([part.nodes for part in self.parts])


@dataclass(slots=True)
class ShapePods:
    """A gang's pods of one shape, whatever their sets."""

    view: ShapeView
    pods: int
    sets: list[tuple[int, int]]  # each set and its pods


class GangPlacer:
    """Some of a gang's pods in one table's terms, to be tried on any room of that table."""

    def __init__(self, table: NodeTable, scorer: NodeScorer, gang: Gang, counts: Counts) -> None:
        self._table = table
        self._scorer = scorer
        self._domains = table.domains(gang.same_domain) if gang.same_domain else None
        merged: dict[Shape, ShapePods] = {}
        for index, (pods, count) in enumerate(zip(gang.sets, counts, strict=True)):
            if count:
                shape_pods = merged.setdefault(pods.shape, ShapePods(table.view(pods.shape), 0, []))
                shape_pods.pods += count
                shape_pods.sets.append((index, count))
        self.by_shape = list(merged.values())
        if len(self.by_shape) > 1:
            self.by_shape.sort(key=self._hardest_first)
        self._possible = all(shape_pods.view.allowed_anywhere for shape_pods in self.by_shape)

    def fits(self, room: Ints, shapes: int | None = None) -> bool:
        """Quicker than `place`. With `shapes`, only that many of the hardest shapes need fit."""
        by_shape = self.by_shape[:shapes]
        return any(
            len(by_shape) == 1
            or self._greedy(domain_room, by_shape, _by_position)
            or not isinstance(self._arrange(domain_room, by_shape, self._scorer.ranks), NoFit)
            for domain_room in self._domain_rooms(room, by_shape)
        )

    def place(self, room: Ints, preference: Ints | None = None) -> Placement | NoFit:
        """`preference`, a number for each node and lowest for the best, takes the place of packing."""
        rank = self._scorer.ranks if preference is None else _by_preference(preference)
        miss = NoFit.NO
        for domain_room in self._domain_rooms(room, self.by_shape):
            found = self._arrange(domain_room, self.by_shape, rank)
            if not isinstance(found, NoFit):
                return self._placement(domain_room, found)
            miss = found if found is NoFit.UNDECIDED else miss
        return miss

    def taken_by(self, room: Ints, shapes: int) -> Ints:
        """What that many of the hardest shapes take of each node. They must fit."""
        taken: Ints = np.zeros_like(room)
        by_shape = self.by_shape[:shapes]
        for domain_room in self._domain_rooms(room, by_shape) if by_shape else ():
            if not isinstance(found := self._arrange(domain_room, by_shape, self._scorer.ranks), NoFit):
                for shape_pods, (nodes, pods) in zip(by_shape, found, strict=True):
                    taken[:, nodes] += shape_pods.view.vector[:, None] * pods
                break
        return taken

    def domains_that_might_fit(self, room: Ints) -> list[Mask]:
        if self._domains is None:
            return [np.ones(len(self._table), np.bool_)]
        return [self._domains == domain for domain in self._promising(room, self.by_shape, self._domains)]

    def shortage(self, room: Ints) -> dict[str, int]:
        """The resources that the gang is short of, each with the least of it that must be freed.

        They are those that by themselves keep it out or, if none does, those of which some node has
        less left than the gang could want there.
        """
        if self.fits(room):
            return {}
        table, usable = self._table, self.usable_nodes()
        asked = sum(shape_pods.view.vector.astype(object) * shape_pods.pods for shape_pods in self.by_shape)
        least = (asked - room[:, usable].sum(axis=1)).tolist()
        for shape_pods in self.by_shape:
            most = shape_pods.view.fit_count(table.capacity)
            for row, amount in shape_pods.view.asked:
                fit_count = np.minimum(room[row] // amount, most)
                together = (
                    fit_count.sum()
                    if self._domains is None
                    else np.bincount(self._domains, fit_count)[1:].max()
                )
                if (missing := shape_pods.pods - int(together)) > 0:
                    nearly = np.sort(room[row, fit_count < most] % amount)[::-1][:missing].sum()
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
        usable: Mask = np.any(
            [shape_pods.view.fit_count(self._table.capacity) for shape_pods in self.by_shape], axis=0
        )
        if self._domains is not None:
            usable &= self._domains > 0
        return usable

    def amounts(self, placement: Placement) -> Ints:
        """What the placement takes of every node."""
        vectors = {
            index: shape_pods.view.vector for shape_pods in self.by_shape for index, _ in shape_pods.sets
        }
        amounts: Ints = np.zeros_like(self._table.capacity)
        for part in placement.parts:
            amounts[:, part.nodes] += vectors[part.set][:, None] * part.pods
        return amounts

    def _hardest_first(self, shape_pods: ShapePods) -> tuple[int, list[int], bytes]:
        """Depends on the shape alone, so that the order of a job's sets does not matter."""
        view = shape_pods.view
        places = int(view.fit_count(self._table.allocatable).sum())
        return places, (-view.vector).tolist(), view.allowed.tobytes()

    def _arrange(self, room: Ints, by_shape: list[ShapePods], rank: Rank) -> Arrangement | NoFit:
        return (
            self._greedy(room, by_shape, rank)
            or self._greedy(room, by_shape, _by_position)
            or self._search(room, by_shape)
        )

    def _domain_rooms(self, room: Ints, by_shape: list[ShapePods]) -> Iterator[Ints]:
        """The room of each domain where every shape fits by itself, fullest first."""
        if not self._possible:
            return
        if self._domains is not None:
            for domain in self._promising(room, by_shape, self._domains):
                yield room * (self._domains == domain)
        elif all(self._fit_count(shape_pods.view, room) >= shape_pods.pods for shape_pods in by_shape):
            yield room

    def _fit_count(self, view: ShapeView, room: Ints) -> int:
        return (
            self._table.fit_count_in_room(view)
            if room is self._table.room
            else int(view.fit_count(room).sum())
        )

    def _promising(self, room: Ints, by_shape: list[ShapePods], domains: Ints) -> list[int]:
        enough = np.all([np.bincount(domains, d.view.fit_count(room)) >= d.pods for d in by_shape], axis=0)
        enough[0] = False
        promising = np.flatnonzero(enough)
        worth = np.bincount(domains, self._scorer.worth(room))[promising]
        return list(promising[worth.argsort(kind="stable")])

    def _greedy(self, room: Ints, by_shape: list[ShapePods], rank: Rank) -> Arrangement | None:
        found = []
        for shape_pods in by_shape:
            fit_count = shape_pods.view.fit_count(room)
            nodes = fit_count.nonzero()[0]
            if not len(nodes):
                return None
            fit_count = np.minimum(fit_count[nodes], shape_pods.pods)
            places = _best(rank(room, shape_pods.view, nodes, fit_count), shape_pods.pods)
            nodes, pods = nodes[places], fit_count[places]
            if shape_pods.pods > 1:
                total = pods.cumsum()
                if total[-1] < shape_pods.pods:
                    return None
                last = total.searchsorted(shape_pods.pods)
                nodes, pods = nodes[: last + 1], pods[: last + 1]
                pods[last] -= total[last] - shape_pods.pods
            found.append((nodes, pods))
            if shape_pods is not by_shape[-1]:
                room = _less(room, shape_pods.view, nodes, pods)
        return found

    def _search(self, room: Ints, by_shape: list[ShapePods]) -> Arrangement | NoFit:
        usable = np.any([shape_pods.view.fit_count(room) for shape_pods in by_shape], axis=0)
        asked = sum(shape_pods.view.vector.astype(object) * shape_pods.pods for shape_pods in by_shape)
        if (asked > room[:, usable].sum(axis=1)).any():
            return NoFit.NO
        fillings = search(room, [shape_pods.view for shape_pods in by_shape], tuple(d.pods for d in by_shape))
        if isinstance(fillings, NoFit):
            return fillings
        nodes = np.array([node for node, _ in fillings])
        return [(nodes[pods > 0], pods[pods > 0]) for pods in np.array([pods for _, pods in fillings]).T]

    def _placement(self, room: Ints, found: Arrangement) -> Placement:
        domain_worth = 0 if self._domains is None else float(self._scorer.worth(room).sum())
        parts: list[Part] = []
        waste = np.zeros(len(self._table), np.int64)
        for shape_pods, (nodes, pods) in zip(self.by_shape, found, strict=True):
            waste[nodes] = self._scorer.waste(room.take(nodes, axis=1), shape_pods.view, nodes, pods)
            parts += _share_out(shape_pods, nodes, pods)
            if shape_pods is not self.by_shape[-1]:
                room = _less(room, shape_pods.view, nodes, pods)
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


def _share_out(shape_pods: ShapePods, nodes: Ints, pods: Ints) -> Iterator[Part]:
    """Deals a shape's places to the sets that have that shape."""
    if len(shape_pods.sets) == 1:
        yield Part(shape_pods.sets[0][0], nodes, pods)
        return
    places = nodes.repeat(pods)
    for index, wanted in shape_pods.sets:
        yield Part(index, *np.unique(places[:wanted], return_counts=True))
        places = places[wanted:]
