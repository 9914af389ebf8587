"""Chooses the victims that make room for a gang on one cluster.

Nodes are cleared one at a time, cheapest first, until the real placement fits. Going by node
matters: a queue can lose only so much, and victims taken all over the cluster would use that up
without freeing a single node.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dispatcher.model.resources import NOTHING, Amounts, Resources
from dispatcher.scheduling.nodes import Ints, Mask, add_at
from dispatcher.scheduling.placement import Demand, Layout
from dispatcher.scheduling.queues import Lacks, Queue
from dispatcher.scheduling.sites import Site
from dispatcher.scheduling.state import State
from dispatcher.scheduling.victims import Holder, Ledger, Taking, Unit

Cost = tuple[bool, int, float, list[int]]  # any whole job, the highest priority, work lost, tie-breaks
Measure = Callable[[Taking], Amounts]  # what a taking frees of what is lacking


class Problem(NamedTuple):
    site: Site
    layout: Layout
    room: Ints  # once what is releasing has gone; may be below zero
    open: Mask  # the nodes that the gang may use
    shortage: dict[str, int]  # see `Layout.shortage`
    lacks: Lacks

    @property
    def short(self) -> frozenset[str]:
        return frozenset(self.shortage).union(*self.lacks.values())


class Clearing:
    def __init__(self, state: State, problem: Problem, holders: list[Holder]) -> None:
        self._problem = problem
        self._holders = holders
        self._ledger = Ledger(state, problem.short)
        self._room = problem.room.copy()
        self._on_node: defaultdict[int, list[Unit]] = defaultdict(list)
        position = problem.site.table.position
        for holder in holders:
            if holder.run.site is problem.site:
                for node, unit in _units(holder):
                    if node in position and problem.open[position[node]]:
                        self._on_node[position[node]].append(unit)

    @property
    def room(self) -> Ints:
        room: Ints = np.maximum(self._room, 0) * self._problem.open
        return room

    def solve(self) -> list[Taking] | None:
        layout = self._problem.layout
        for shapes, demand in enumerate(layout.demands, start=1):
            self._clear_nodes(demand, shapes)
        if not layout.fits(self.room):
            return None
        for queue in self._problem.lacks:
            units = list(dict.fromkeys(unit for holder in self._holders for _, unit in _units(holder)))
            chosen = self._cover(self._still_lacks(queue, self._ledger.takings), units, _under(queue))
            if chosen is None:
                return None
            self._take(chosen)
        return self._without_needless()

    def _clear_nodes(self, demand: Demand, shapes: int) -> None:
        """Clears room for one shape until it and the harder shapes fit, or nothing more can be done."""
        layout = self._problem.layout
        if layout.fits(self.room, shapes):
            return
        missing = max(1, demand.pods - int(demand.view.copies(self.room).sum()))
        could_hold = demand.view.copies(self._problem.site.table.capacity)
        offers = [
            (offer[0], node)
            for node in self._on_node
            if could_hold[node] and (offer := self._one_more(demand, node, missing))
        ]
        heapq.heapify(offers)
        while offers:
            _, node = heapq.heappop(offers)
            if not (offer := self._one_more(demand, node, missing)):
                continue
            cost, takings = offer
            if not offers or (cost, node) <= offers[0]:  # else earlier victims have made it dearer
                self._take(takings)
                if layout.fits(self.room, shapes):
                    return
            heapq.heappush(offers, (cost, node))

    def _one_more(self, demand: Demand, node: int, missing: int) -> tuple[Cost, list[Taking]] | None:
        """The victims that make room on the node for one more pod, and their cost for each pod gained."""
        table = self._problem.site.table
        name = table.nodes[node].name
        rows = zip(table.resources, demand.view.vector.tolist(), self._room[:, node].tolist(), strict=True)
        amounts = [(resource, asked, free) for resource, asked, free in rows if asked]
        pods = 1 + max(0, min(free // asked for _, asked, free in amounts))
        lacking = {resource: pods * asked - free for resource, asked, free in amounts if pods * asked > free}

        def freed_here(taking: Taking) -> Resources:
            here = [pod for pod in taking.pods if pod.node == name]
            return taking.amounts if len(here) == len(taking.pods) else taking.run.requests(here)

        takings = self._cover(lacking, self._on_node[node], freed_here)
        if not takings:
            return None
        size = {resource: asked for resource, asked, _ in amounts if resource in lacking}
        work = sum(t.work / min(missing, max(1, min(t.amounts[r] // size[r] for r in size))) for t in takings)
        whole, _, _, *ties = max(map(_cost, takings))
        return (whole, max(taking.run.job.priority for taking in takings), work, ties), takings

    def _cover(self, lacking: dict[str, int], units: list[Unit], measure: Measure) -> list[Taking] | None:
        """Cheap victims that free what is lacking. They are left untaken."""
        if not lacking:
            return []
        offers = []
        for taking in filter(None, map(self._ledger.preview, units)):
            freed = measure(taking)
            if useful := sum(min(freed.get(name, 0), amount) / amount for name, amount in lacking.items()):
                offers.append((useful, _cost(taking, useful), taking.unit))
        # The cheapest may use up what their queue can lose, where one larger victim would do.
        for key in (lambda offer: offer[1], lambda offer: (-offer[0], offer[1])):
            if chosen := self._first_that_cover(
                lacking, [unit for *_, unit in sorted(offers, key=key)], measure
            ):
                return chosen
        return None

    def _first_that_cover(self, lacking: dict[str, int], units: list[Unit], measure: Measure) -> list[Taking]:
        ledger, left = self._ledger, dict(lacking)
        before = len(ledger.takings)
        for unit in units:
            taking = ledger.take(unit)
            freed = measure(taking) if taking else NOTHING
            if taking and not any(freed.get(name, 0) for name, amount in left.items() if amount > 0):
                ledger.give_back(len(ledger.takings) - 1)
                continue
            left = {name: amount - freed.get(name, 0) for name, amount in left.items()}
            if max(left.values()) <= 0:
                break
        chosen = ledger.takings[before:]
        ledger.give_back(before)
        if max(left.values()) > 0:
            return []
        for taking in chosen[-2::-1]:
            freed = measure(taking)
            if _may_be_spared(taking, [t.unit for t in chosen]) and all(
                -a >= freed.get(name, 0) for name, a in left.items()
            ):
                chosen.remove(taking)
                left = {name: amount + freed.get(name, 0) for name, amount in left.items()}
        return chosen

    def _without_needless(self) -> list[Taking]:
        """Spares every victim that the gang can do without, dearest first."""
        kept = {taking.unit: taking for taking in self._ledger.takings}
        for taking in sorted(kept.values(), key=_cost, reverse=True):
            if not _may_be_spared(taking, kept):
                continue
            del kept[taking.unit]
            self._free(taking, -1)
            lacks_again = any(self._still_lacks(queue, kept.values()) for queue in self._problem.lacks)
            if lacks_again or not self._problem.layout.fits(self.room):
                kept[taking.unit] = taking
                self._free(taking, 1)
        return list(kept.values())

    def _still_lacks(self, queue: Queue, takings: Iterable[Taking]) -> dict[str, int]:
        freed = Resources.total((amounts, 1) for amounts in map(_under(queue), takings))
        return dict(Resources(self._problem.lacks[queue]).less(freed))

    def _take(self, takings: list[Taking]) -> None:
        for taking in filter(None, (self._ledger.take(taking.unit) for taking in takings)):
            self._free(taking, 1)

    def _free(self, taking: Taking, sign: int) -> None:
        booking = taking.run.booking
        if booking and taking.run.site is self._problem.site:
            serials = {pod.serial for pod in taking.pods}
            columns = [column for column, pod in enumerate(booking.pods) if pod.serial in serials]
            add_at(self._room, booking.nodes[columns], sign * booking.amounts[:, columns])


def _cost(taking: Taking, useful: float = 1) -> tuple[bool, int, float, int, int, int]:
    """Among equals the latest job goes first, and of its pods the least important."""
    job, pod = taking.run.job, taking.pods[0]
    set_priority = next(pods.priority for pods in job.terms.gang.sets if pods.name == pod.set)
    return taking.whole, job.priority, taking.work / useful, -job.seq, set_priority, -pod.serial


def _units(holder: Holder) -> Iterator[tuple[str, Unit]]:
    """Each thing that can be taken from the holder, once for each node where it frees room."""
    if holder.spare_pods:
        yield from ((pod.node, Unit(holder, pod)) for pod in holder.pods)
    if holder.may_go_whole:
        yield from ((node, Unit(holder, None)) for node in dict.fromkeys(pod.node for pod in holder.pods))


def _under(queue: Queue) -> Measure:
    return lambda taking: taking.amounts if taking.unit.holder.is_under(queue) else NOTHING


def _may_be_spared(taking: Taking, taken: Container[Unit]) -> bool:
    """Not a single pod of a job that goes whole anyway."""
    return taking.whole or Unit(taking.unit.holder, None) not in taken
