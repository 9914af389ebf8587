"""Chooses nodes on one cluster for a gang's pods, given some room. It changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dispatcher.model.resources import MAX_AMOUNT
from dispatcher.model.specs import Gang, Shape
from dispatcher.scheduling.placement.backtracking import Counts, NoFit
from dispatcher.scheduling.placement.greedy import (
    Arrangement,
    ByPreference,
    Rank,
    ShapePods,
    greedy,
    less,
    taken,
)
from dispatcher.scheduling.placement.mixed_gangs import MixedGang
from dispatcher.scheduling.placement.node_scoring import NodeScorer
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.placement.shape_view import ShapeView
from dispatcher.scheduling.placement.topology import SetTopology, spread, within
from dispatcher.scheduling.structures.arrays import Ints, Mask
from dispatcher.scheduling.structures.work_budget import WorkBudget, budgeted, current_budget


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
    spread: int = 0  # how many levels above their preferred domains its pods are spread

    @property
    def packing(self) -> tuple[int, int, float]:
        return self.spread, self.waste, self.domain_worth

    @property
    def nodes(self) -> Ints:
        return np.concatenate([part.nodes for part in self.parts])


class GangPlacer:
    """Places a fixed choice of a gang's pods on one node table, in whatever room the caller gives it."""

    def __init__(
        self, table: NodeTable, scorer: NodeScorer, gang: Gang, counts: Counts, domains: Ints | None = None
    ) -> None:
        """With `domains`, the whole gang keeps to one of those in place of its own."""
        self._table, self._scorer, self._gang, self._counts = table, scorer, gang, counts
        self.domains = table.domains(gang.same_domain) if gang.same_domain and domains is None else domains
        self._is_narrowed = domains is not None
        merged: dict[Shape | int, ShapePods] = {}
        for index, (pods, count) in enumerate(zip(gang.sets, counts, strict=True)):
            if count and (gang.prefer_domain or pods.domain_labels):
                topology = SetTopology(table, pods, gang.prefer_domain)
                merged[index] = ShapePods(table.view(pods.shape), count, [(index, count)], topology)
            elif count:
                shape_pods = merged.setdefault(pods.shape, ShapePods(table.view(pods.shape), 0, []))
                shape_pods.pods += count
                shape_pods.sets.append((index, count))
        self.shapes = list(merged.values())
        self.has_set_domains = any(each.topology and each.topology.is_required for each in self.shapes)
        is_mixed = len(self.shapes) > 1 or self.has_set_domains
        self._mixed = MixedGang(table, scorer, self.shapes) if is_mixed else None
        if self._mixed:
            self.shapes.sort(key=self._hardest_first)
            current_budget().charge_scans(2 * len(self.shapes), len(table))
        self._possible = all(shape_pods.view.allowed_anywhere for shape_pods in self.shapes)

    @cached_property
    def narrowed(self) -> list[GangPlacer]:
        """Placers that hold the whole gang to one preferred domain, and then to one of each level above."""
        label = self._gang.prefer_domain or next(filter(None, (s.prefer_domain for s in self._gang.sets)), "")
        return [
            GangPlacer(
                self._table,
                self._scorer,
                self._gang,
                self._counts,
                level if self.domains is None else within(self.domains, level),
            )
            for level in (self._table.levels(label) if label and not self._is_narrowed else ())
        ]

    @property
    def is_out_of_work(self) -> bool:
        """Whether the present decision's budget is spent, so that only known placements are still found."""
        return self._mixed is not None and current_budget().is_spent

    def fits(self, room: Ints, hardest: int | None = None) -> bool:
        """Whether the pods fit, which is quicker than `place`. With `hardest`, only that many shapes must."""
        return self.why_not(room, hardest) is None

    def why_not(self, room: Ints, hardest: int | None = None) -> NoFit | None:
        shapes = self.shapes[:hardest]
        if len(shapes) == 1 and not self.has_set_domains:
            return NoFit.NO if next(self._domain_rooms(room, shapes), None) is None else None
        found = self._arrange(room, shapes, None)
        return found if isinstance(found, NoFit) else None

    def place(self, room: Ints, preference: Ints | None = None) -> Placement | NoFit:
        """Returns the placement that packs best.

        `preference` gives each node a number, lowest for the best, and then decides in place of packing.
        """
        rank: Rank = self._scorer.ranks if preference is None else ByPreference(preference)
        found = self._arrange(room, self.shapes, rank)
        if isinstance(found, NoFit):
            return found
        placement = self._placement(room, found)
        # By itself, a set already keeps as close together as it can, and so does a gang of one set.
        is_one = len(self.shapes) == 1 and self.domains is None
        if placement.spread and not is_one and (self._gang.prefer_domain or self.domains is not None):
            narrower = (placer.place(room, preference) for placer in self.narrowed)
            closer = next((each for each in narrower if isinstance(each, Placement)), placement)
            return closer if closer.spread < placement.spread else placement
        return placement

    def taken_in_order(self, room: Ints, preference: Ints) -> Ints | None:
        """Returns what `place` with that preference would take of each node, or None if it does not fit."""
        found = self._arrange(room, self.shapes, ByPreference(preference))
        return None if isinstance(found, NoFit) else taken(self.shapes, found, room)

    def taken_by(self, room: Ints, hardest: int) -> Ints:
        """Returns what that many of the hardest shapes would take of each node. They must fit."""
        shapes = self.shapes[:hardest]
        found = self._arrange(room, shapes, self._scorer.ranks) if shapes else NoFit.NO
        return np.zeros_like(room) if isinstance(found, NoFit) else taken(shapes, found, room)

    def domains_that_might_fit(self, room: Ints) -> list[int]:
        """Returns the numbers, as in `domains`, of those that pass the quick tests. The fullest is first."""
        assert self.domains is not None
        return self._promising(room, self.shapes, self.domains)

    def shortage(self, room: Ints) -> dict[str, int]:
        """Returns the resources that the gang is short of, each with the least amount that must be freed.

        These are the resources that each keep the gang out by themselves. If none does, they are those of
        which some node has less left than the gang could want there, and the amounts are zero.
        """
        if self.fits(room):
            return {}
        table, usable = self._table, self.usable_nodes()
        if self._mixed:
            current_budget().charge_scans(sum(3 * len(each.view.asked) for each in self.shapes), len(table))
        asked = sum(shape_pods.view.vector.astype(object) * shape_pods.pods for shape_pods in self.shapes)
        least = (asked - room[:, usable].sum(axis=1)).tolist()
        for shape_pods in self.shapes:
            most = shape_pods.view.fit_count(table.capacity)
            for row, amount in shape_pods.view.asked:
                pods_on_node = np.minimum(room[row] // amount, most)
                together = (
                    pods_on_node.sum()
                    if self.domains is None
                    else np.bincount(self.domains, pods_on_node)[1:].max()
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
        if self.domains is not None:
            usable &= self.domains > 0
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

    def _hardest_first(self, shape_pods: ShapePods) -> tuple[bool, int, list[int], bytes]:
        """Returns a sort key from the shape alone, so that the order of a job's sets does not matter."""
        view = shape_pods.view
        slots = int(view.fit_count(self._table.allocatable).sum())
        is_free = not (shape_pods.topology and shape_pods.topology.is_required)
        return is_free, slots, (-view.vector).tolist(), view.allowed.tobytes()

    def _arrange(self, room: Ints, shapes: list[ShapePods], rank: Rank | None) -> Arrangement | NoFit:
        if self._mixed and (len(shapes) > 1 or self.has_set_domains):
            return self._arrange_mixed(self._mixed, room, shapes, rank)
        domain_room = next(self._domain_rooms(room, shapes), None)
        return (domain_room is not None and rank and greedy(domain_room, shapes, rank)) or NoFit.NO

    @budgeted()
    def _arrange_mixed(
        self, mixed: MixedGang, room: Ints, shapes: list[ShapePods], rank: Rank | None
    ) -> Arrangement | NoFit:
        return mixed.arrange(room, shapes, self._rooms_within_budget, rank)

    def _rooms_within_budget(
        self, room: Ints, shapes: list[ShapePods], budget: WorkBudget
    ) -> Iterator[Ints | None]:
        """Like `_domain_rooms`, but with only one of any equal domains.

        Once the budget is spent it goes on to the emptiest, and yields None for those that it leaves out.
        """
        budget.charge_scans(len(shapes), len(self._table))
        if self.domains is None or not self._possible:
            yield from self._domain_rooms(room, shapes)
            return
        promising, seen = self._promising(room, shapes, self.domains), set()
        described = np.vstack([room, *(each.view.allowed for each in shapes)])
        for domain in promising:
            inside = self.domains == domain
            # Domains within this one may tell it from another that looks the same.
            if (description := described[:, inside].tobytes()) not in seen or self.has_set_domains:
                seen.add(description)
                yield room * inside
                if budget.is_spent and domain != promising[-1]:
                    yield None
                    yield room * (self.domains == promising[-1])
                    return

    def _domain_rooms(self, room: Ints, shapes: list[ShapePods]) -> Iterator[Ints]:
        """Yields the room of each domain where every shape fits by itself, fullest domain first."""
        if not self._possible:
            return
        if self.domains is not None:
            for domain in self._promising(room, shapes, self.domains):
                yield room * (self.domains == domain)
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
        if len(shapes) > 1:
            asked = sum(each.view.vector.astype(np.float64) * each.pods for each in shapes)
            for free, amount in zip(room, np.asarray(asked), strict=True):
                enough &= np.bincount(domains, free) * (1 + 1e-9) >= amount
        promising = np.flatnonzero(enough)
        worth = np.bincount(domains, self._scorer.worth(room))[promising]
        ordered: list[int] = promising[worth.argsort(kind="stable")].tolist()
        return ordered

    def _placement(self, room: Ints, found: Arrangement) -> Placement:
        domain_worth = 0.0
        if self.domains is not None:
            domain_worth = float(
                self._scorer.worth(room * (self.domains == self.domains[found[0][0][0]])).sum()
            )
        parts: list[Part] = []
        waste = np.zeros(len(self._table), np.int64)
        for shape_pods, (nodes, pods) in zip(self.shapes, found, strict=True):
            waste[nodes] = self._scorer.waste(room.take(nodes, axis=1), shape_pods.view, nodes, pods)
            parts += _share_out(shape_pods, nodes, pods)
            if shape_pods is not self.shapes[-1]:
                room = less(room, shape_pods.view, nodes, pods)
        parts.sort(key=lambda part: part.set)
        return Placement(parts, int(waste.sum()), domain_worth, self._spread(found))

    def _spread(self, found: Arrangement) -> int:
        each = zip(self.shapes, found, strict=True)
        of_sets = sum(spread(shape.topology.levels, nodes) for shape, (nodes, _) in each if shape.topology)
        if not (label := self._gang.prefer_domain) or len(found) == 1:
            return of_sets
        return of_sets + spread(self._table.levels(label), np.concatenate([nodes for nodes, _ in found]))


def _share_out(shape_pods: ShapePods, nodes: Ints, pods: Ints) -> Iterator[Part]:
    """Divides the nodes chosen for a shape among the pod sets that have that shape."""
    if shape_pods.topology and (domains := shape_pods.topology.slice_domains) is not None:
        # Pods are numbered part by part, so each slice's indexes stay within one domain.
        order = domains[nodes].argsort(kind="stable")
        for some in np.split(order, np.diff(domains[nodes[order]]).nonzero()[0] + 1):
            yield Part(shape_pods.sets[0][0], nodes[some], pods[some])
        return
    if len(shape_pods.sets) == 1:
        yield Part(shape_pods.sets[0][0], nodes, pods)
        return
    slots = nodes.repeat(pods)
    for index, wanted in shape_pods.sets:
        yield Part(index, *np.unique(slots[:wanted], return_counts=True))
        slots = slots[wanted:]
