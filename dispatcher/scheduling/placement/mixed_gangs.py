"""Arranges pods of several shapes or domains within a budget of work, and remembers what it has shown."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dispatcher.scheduling.placement.backtracking import NoFit, search
from dispatcher.scheduling.placement.domain_search import search_domains
from dispatcher.scheduling.placement.greedy import Arrangement, Rank, ShapePods, by_position, greedy, taken
from dispatcher.scheduling.placement.node_scoring import NodeScorer
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.structures.arrays import Ints
from dispatcher.scheduling.structures.work_budget import WorkBudget, current_budget

# How many scans of the nodes a pass takes for each shape.
_SCANS_BY_POSITION, _SCANS_BY_RANK, _SCANS_FOR_TOPOLOGY = 3, 12, 12
_MOST_RANKED = 200_000  # Above this many shapes times nodes, scoring the nodes would outlast any budget.

# It yields the rooms, such as each domain's, in which the shapes might fit. None stands for untried ones.
Rooms = Callable[[Ints, list[ShapePods], WorkBudget], Iterable[Ints | None]]


class _Failure(NamedTuple):
    """A room in which no arrangement was found. Less room is not worth trying either."""

    room: Ints
    why: NoFit
    work: int  # what the budget had left for searching

    def applies(self, room: Ints, work: int) -> bool:
        return (self.why is NoFit.NO or work <= 2 * self.work) and bool((room <= self.room).all())


class _Known:
    """An arrangement that was found once, and that will do in any room that holds it."""

    def __init__(self, table: NodeTable, shapes: list[ShapePods], arrangement: Arrangement) -> None:
        self._table, self._shapes = table, shapes
        self.arrangement = arrangement

    def fits(self, room: Ints) -> bool:
        nodes, amounts = self._taken
        return bool((amounts <= room.take(nodes, axis=1)).all())

    @cached_property
    def _taken(self) -> tuple[Ints, Ints]:
        amounts = taken(self._shapes, self.arrangement, self._table.capacity)
        nodes = np.flatnonzero(amounts.any(axis=0))
        return nodes, amounts[:, nodes]


class MixedGang:
    """The shapes of one choice of pods on one node table.

    The arrangement on the idle cluster is kept, so a gang that is known to fit there can always reserve
    those nodes, preempt on them and start on them, however little of its budget is left.
    """

    def __init__(self, table: NodeTable, scorer: NodeScorer, shapes: list[ShapePods]) -> None:
        self._table, self._scorer, self._shapes = table, scorer, shapes
        self._when_idle: _Known | None = None
        self._latest: _Known | None = None
        self._failure: _Failure | None = None
        # For each node, the most room that it had in any search that gave up.
        self._gave_up: _Failure | None = None

    def known_in(self, room: Ints) -> Arrangement | None:
        return next((k.arrangement for k in (self._latest, self._when_idle) if k and k.fits(room)), None)

    def arrange(
        self, room: Ints, shapes: list[ShapePods], rooms: Rooms, rank: Rank | None
    ) -> Arrangement | NoFit:
        """Arranges all of the shapes or the first few. With no `rank`, any arrangement will do."""
        budget, is_whole = current_budget(), len(shapes) == len(self._shapes)
        if not is_whole:
            return (
                NoFit.UNDECIDED if budget.is_spent else self._first(rooms(room, shapes, budget), shapes, rank)
            )
        if room is self._table.capacity and self._latest and self._latest.fits(room):
            self._when_idle = self._latest
        if rank is None and (known := self.known_in(room)):
            return known
        if self._failure and self._failure.applies(room, budget.search):
            return self.known_in(room) or self._failure.why
        found = NoFit.UNDECIDED if budget.is_spent else self._arrange_anew(room, rooms, rank, budget)
        return (self.known_in(room) or found) if found is NoFit.UNDECIDED else found

    def _arrange_anew(
        self, room: Ints, rooms: Rooms, rank: Rank | None, budget: WorkBudget
    ) -> Arrangement | NoFit:
        work, gave_up, budget.has_learned = budget.search, self._gave_up, True
        may_search = not (gave_up and gave_up.applies(room, work))
        found = self._first(rooms(room, self._shapes, budget), self._shapes, rank, may_search=may_search)
        if not isinstance(found, NoFit):
            self._latest = _Known(self._table, self._shapes, found)
            self._when_idle = self._latest if room is self._table.capacity else self._when_idle
        elif found is NoFit.UNDECIDED or budget.search < work:
            self._failure = _Failure(room.copy(), found, work)
            if found is NoFit.UNDECIDED and may_search:
                joined = np.maximum(gave_up.room, room) if gave_up else self._failure.room
                self._gave_up = _Failure(joined, found, work)
        return found

    def _first(
        self,
        rooms: Iterable[Ints | None],
        shapes: list[ShapePods],
        rank: Rank | None,
        *,
        may_search: bool = True,
    ) -> Arrangement | NoFit:
        budget, miss = current_budget(), NoFit.NO
        for room in rooms:
            found = NoFit.UNDECIDED if room is None else self._greedily(room, shapes, rank, budget)
            if room is not None and found is NoFit.UNDECIDED and may_search:
                found = self._by_search(room, shapes, budget)
            if not isinstance(found, NoFit):
                return found
            miss = found if found is NoFit.UNDECIDED else miss
        return miss

    def _by_search(self, room: Ints, shapes: list[ShapePods], budget: WorkBudget) -> Arrangement | NoFit:
        if any(each.topology and each.topology.is_required for each in shapes):
            return search_domains(room, shapes, lambda held: self._first([room], held, None), budget)
        return _searched(room, shapes, budget)

    def _greedily(
        self, room: Ints, shapes: list[ShapePods], rank: Rank | None, budget: WorkBudget
    ) -> Arrangement | NoFit:
        def one_pass(rank: Rank) -> Arrangement | None:
            scans = _SCANS_BY_POSITION if rank is by_position else _SCANS_BY_RANK
            budget.charge_scans(
                scans * len(shapes) + _SCANS_FOR_TOPOLOGY * sum(bool(each.topology) for each in shapes),
                len(self._table),
            )
            return greedy(room, shapes, rank)

        ranks = [rank, by_position] if rank else [by_position, self._scorer.ranks]
        if len(shapes) * len(self._table) > _MOST_RANKED:
            ranks = [by_position]
        if found := one_pass(ranks[0]):
            return found
        budget.charge_scans(2 * len(shapes), len(self._table))
        if len(shapes) == 1 or _is_hopeless(room, shapes) or _lacks_domains(room, shapes):
            return NoFit.NO
        return next(filter(None, map(one_pass, ranks[1:])), NoFit.UNDECIDED)


def _searched(room: Ints, shapes: list[ShapePods], budget: WorkBudget) -> Arrangement | NoFit:
    """Searches with two thirds of what is left, so that the searches after it get their turn."""
    views, counts = [each.view for each in shapes], tuple(each.pods for each in shapes)
    fillings, work = search(room, views, counts, budget.search * 2 // 3)
    budget.search -= work
    if isinstance(fillings, NoFit):
        return fillings
    nodes = np.array([node for node, _ in fillings])
    return [(nodes[pods > 0], pods[pods > 0]) for pods in np.array([pods for _, pods in fillings]).T]


def _lacks_domains(room: Ints, shapes: list[ShapePods]) -> bool:
    return any(each.topology and each.topology.held(each.view.fit_count(room)) < each.pods for each in shapes)


def _is_hopeless(room: Ints, shapes: list[ShapePods]) -> bool:
    """Whether some resource is too scarce in all, or the nodes cannot hold so many of its larger requests."""
    room = room[:, np.any([each.view.fit_count(room) for each in shapes], axis=0)]
    for row, free in enumerate(room):
        larger: dict[int, int] = {}  # for each request, the number of pods that ask for at least so much
        pods = total = 0
        for amount, count in sorted(
            ((int(each.view.vector[row]), each.pods) for each in shapes), reverse=True
        ):
            pods, total = pods + count, total + amount * count
            larger[amount] = pods
        if total > sum(free.tolist()) or any(size and (free // size).sum() < n for size, n in larger.items()):
            return True
    return False
