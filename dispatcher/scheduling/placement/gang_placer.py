"""Chooses nodes on one cluster for a gang's pods, given some room. It changes nothing."""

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

Arrangement = list[tuple[Ints, Ints]]  # for each shape, its nodes and the number of pods on each
Rank = Callable[[Ints, ShapeView, Ints, Ints], Ints]  # see `NodeScorer.ranks`


class Part(NamedTuple):
    """The nodes that one pod set's pods go to."""

    set: int
    nodes: Ints
    pods: Ints  # how many go to each node


class Placement(NamedTuple):
    """Where all of a gang's pods go, and how well they pack there."""

    parts: list[Part]
    waste: int  # see `NodeScorer.waste`
    domain_worth: float  # If it must keep to one domain, the worth of all the room there. Lowest is best.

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
    sets: list[tuple[int, int]]  # each set's index and its number of pods


class GangPlacer:
    """Places a fixed choice of a gang's pods on one node table, in whatever room the caller gives it."""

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
        self.shapes = list(merged.values())
        if len(self.shapes) > 1:
            self.shapes.sort(key=self._hardest_first)
        self._possible = all(shape_pods.view.allowed_anywhere for shape_pods in self.shapes)

    def fits(self, room: Ints, hardest: int | None = None) -> bool:
        """Whether the pods fit, which is quicker than `place`. With `hardest`, only that many shapes must."""
        shapes = self.shapes[:hardest]
        return any(
            len(shapes) == 1
            or self._greedy(domain_room, shapes, _by_position)
            or not isinstance(self._arrange(domain_room, shapes, self._scorer.ranks), NoFit)
            for domain_room in self._domain_rooms(room, shapes)
        )

    def place(self, room: Ints, preference: Ints | None = None) -> Placement | NoFit:
        """Returns the placement that packs best.

        `preference` gives each node a number, lowest for the best, and then decides in place of packing.
        """
        rank = self._scorer.ranks if preference is None else _by_preference(preference)
        miss = NoFit.NO
        for domain_room in self._domain_rooms(room, self.shapes):
            found = self._arrange(domain_room, self.shapes, rank)
            if not isinstance(found, NoFit):
                return self._placement(domain_room, found)
            miss = found if found is NoFit.UNDECIDED else miss
        return miss

    def taken_by(self, room: Ints, hardest: int) -> Ints:
        """Returns what that many of the hardest shapes would take of each node. They must fit."""
        taken: Ints = np.zeros_like(room)
        shapes = self.shapes[:hardest]
        for domain_room in self._domain_rooms(room, shapes) if shapes else ():
            if not isinstance(found := self._arrange(domain_room, shapes, self._scorer.ranks), NoFit):
                for shape_pods, (nodes, pods) in zip(shapes, found, strict=True):
                    taken[:, nodes] += shape_pods.view.vector[:, None] * pods
                break
        return taken

    def domains_that_might_fit(self, room: Ints) -> list[Mask]:
        if self._domains is None:
            return [np.ones(len(self._table), np.bool_)]
        return [self._domains == domain for domain in self._promising(room, self.shapes, self._domains)]

    def shortage(self, room: Ints) -> dict[str, int]:
        """Returns the resources that the gang is short of, each with the least amount that must be freed.

        These are the resources that each keep the gang out by themselves. If none does, they are those of
        which some node has less left than the gang could want there, and the amounts are zero.
        """
        if self.fits(room):
            return {}
        table, usable = self._table, self.usable_nodes()
        asked = sum(shape_pods.view.vector.astype(object) * shape_pods.pods for shape_pods in self.shapes)
        least = (asked - room[:, usable].sum(axis=1)).tolist()
        for shape_pods in self.shapes:
            most = shape_pods.view.fit_count(table.capacity)
            for row, amount in shape_pods.view.asked:
                pods_on_node = np.minimum(room[row] // amount, most)
                together = (
                    pods_on_node.sum()
                    if self._domains is None
                    else np.bincount(self._domains, pods_on_node)[1:].max()
                )
                if (missing := shape_pods.pods - int(together)) > 0:
                    nearly = np.sort(room[row, pods_on_node < most] % amount)[::-1][:missing].sum()
                    least[row] = max(least[row], missing * amount - int(nearly))
        if max(least) > 0:
            return {name: amount for name, amount in zip(table.resources, least, strict=True) if amount > 0}
        lacking = room < np.minimum(table.capacity, np.minimum(asked, MAX_AMOUNT).astype(np.int64)[:, None])
        return {table.resources[row]: 0 for row in np.flatnonzero(lacking[:, usable].any(axis=1))}

    def usable_nodes(self) -> Mask:
        """Returns the nodes that could hold one of its pods if none of our jobs were there."""
        usable: Mask = np.any(
            [shape_pods.view.fit_count(self._table.capacity) for shape_pods in self.shapes], axis=0
        )
        if self._domains is not None:
            usable &= self._domains > 0
        return usable

    def amounts(self, placement: Placement) -> Ints:
        """Returns what the placement takes of every node."""
        vectors = {
            index: shape_pods.view.vector for shape_pods in self.shapes for index, _ in shape_pods.sets
        }
        amounts: Ints = np.zeros_like(self._table.capacity)
        for part in placement.parts:
            amounts[:, part.nodes] += vectors[part.set][:, None] * part.pods
        return amounts

    def _hardest_first(self, shape_pods: ShapePods) -> tuple[int, list[int], bytes]:
        """Returns a sort key from the shape alone, so that the order of a job's sets does not matter."""
        view = shape_pods.view
        slots = int(view.fit_count(self._table.allocatable).sum())
        return slots, (-view.vector).tolist(), view.allowed.tobytes()

    def _arrange(self, room: Ints, shapes: list[ShapePods], rank: Rank) -> Arrangement | NoFit:
        return (
            self._greedy(room, shapes, rank)
            or self._greedy(room, shapes, _by_position)
            or self._search(room, shapes)
        )

    def _domain_rooms(self, room: Ints, shapes: list[ShapePods]) -> Iterator[Ints]:
        """Yields the room of each domain where every shape fits by itself, fullest domain first."""
        if not self._possible:
            return
        if self._domains is not None:
            for domain in self._promising(room, shapes, self._domains):
                yield room * (self._domains == domain)
        elif all(self._pods_that_fit(shape_pods.view, room) >= shape_pods.pods for shape_pods in shapes):
            yield room

    def _pods_that_fit(self, view: ShapeView, room: Ints) -> int:
        return (
            self._table.fit_count_in_room(view)
            if room is self._table.room
            else int(view.fit_count(room).sum())
        )

    def _promising(self, room: Ints, shapes: list[ShapePods], domains: Ints) -> list[int]:
        """Returns the domains where every shape fits by itself, fullest first."""
        enough = np.all([np.bincount(domains, d.view.fit_count(room)) >= d.pods for d in shapes], axis=0)
        enough[0] = False
        promising = np.flatnonzero(enough)
        worth = np.bincount(domains, self._scorer.worth(room))[promising]
        return list(promising[worth.argsort(kind="stable")])

    def _greedy(self, room: Ints, shapes: list[ShapePods], rank: Rank) -> Arrangement | None:
        found = []
        for shape_pods in shapes:
            pods_on_node = shape_pods.view.fit_count(room)
            nodes = pods_on_node.nonzero()[0]
            if not len(nodes):
                return None
            pods_on_node = np.minimum(pods_on_node[nodes], shape_pods.pods)
            indexes = _best(rank(room, shape_pods.view, nodes, pods_on_node), shape_pods.pods)
            nodes, pods = nodes[indexes], pods_on_node[indexes]
            if shape_pods.pods > 1:
                total = pods.cumsum()
                if total[-1] < shape_pods.pods:
                    return None
                last = total.searchsorted(shape_pods.pods)
                nodes, pods = nodes[: last + 1], pods[: last + 1]
                pods[last] -= total[last] - shape_pods.pods
            found.append((nodes, pods))
            if shape_pods is not shapes[-1]:
                room = _less(room, shape_pods.view, nodes, pods)
        return found

    def _search(self, room: Ints, shapes: list[ShapePods]) -> Arrangement | NoFit:
        usable = np.any([shape_pods.view.fit_count(room) for shape_pods in shapes], axis=0)
        asked = sum(shape_pods.view.vector.astype(object) * shape_pods.pods for shape_pods in shapes)
        if (asked > room[:, usable].sum(axis=1)).any():
            return NoFit.NO
        fillings = search(room, [shape_pods.view for shape_pods in shapes], tuple(d.pods for d in shapes))
        if isinstance(fillings, NoFit):
            return fillings
        nodes = np.array([node for node, _ in fillings])
        return [(nodes[pods > 0], pods[pods > 0]) for pods in np.array([pods for _, pods in fillings]).T]

    def _placement(self, room: Ints, found: Arrangement) -> Placement:
        domain_worth = 0 if self._domains is None else float(self._scorer.worth(room).sum())
        parts: list[Part] = []
        waste = np.zeros(len(self._table), np.int64)
        for shape_pods, (nodes, pods) in zip(self.shapes, found, strict=True):
            waste[nodes] = self._scorer.waste(room.take(nodes, axis=1), shape_pods.view, nodes, pods)
            parts += _share_out(shape_pods, nodes, pods)
            if shape_pods is not self.shapes[-1]:
                room = _less(room, shape_pods.view, nodes, pods)
        return Placement(sorted(parts, key=lambda part: part.set), int(waste.sum()), domain_worth)


def _by_position(room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
    return nodes


def _by_preference(preference: Ints) -> Rank:
    return lambda room, view, nodes, pods: distinct(preference[nodes], nodes)


def _best(ranks: Ints, most: int) -> Ints:
    """Returns the indexes of the `most` lowest ranks, in order.

    Only those are sorted, never all the nodes.
    """
    if most == 1:
        return np.array([ranks.argmin()])
    indexes = ranks.argpartition(most)[:most] if most < len(ranks) else np.arange(len(ranks))
    return indexes[ranks[indexes].argsort()]


def _less(room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
    room = room.copy()
    room[:, nodes] -= view.vector[:, None] * pods
    return room


def _share_out(shape_pods: ShapePods, nodes: Ints, pods: Ints) -> Iterator[Part]:
    """Divides the nodes chosen for a shape among the pod sets that have that shape."""
    if len(shape_pods.sets) == 1:
        yield Part(shape_pods.sets[0][0], nodes, pods)
        return
    slots = nodes.repeat(pods)
    for index, wanted in shape_pods.sets:
        yield Part(index, *np.unique(slots[:wanted], return_counts=True))
        slots = slots[wanted:]
