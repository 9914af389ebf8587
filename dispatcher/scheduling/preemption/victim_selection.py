"""Chooses the victims that make room for a gang on one cluster.

Nodes are cleared one at a time, cheapest first, until the real placement fits. Going by node
matters: a queue can lose only so much, and victims taken all over the cluster would use that up
without freeing a single node. If that fails, victims are simply taken in order.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

import numpy as np

from dispatcher.model.jobs import Pod
from dispatcher.model.resources import NOTHING, Amounts, Resources
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.placement.gang_placer import Demand, Layout
from dispatcher.scheduling.placement.node_table import Ints, Mask, add_at
from dispatcher.scheduling.plan.evictions import Holder, Ledger, Taking, Unit
from dispatcher.scheduling.preemption.node_cost_bounds import Cost, least_costs, rounded
from dispatcher.scheduling.preemption.policy import Holders
from dispatcher.scheduling.quota.queue_tree import Lacks, Queue
from dispatcher.scheduling.state.engine_state import State

_UNKNOWN: Cost = False, -(2**62), 0, []  # a node whose room has changed is tried again at once
MOST_COMPARED = 8  # nodes, before the cheapest of them is cleared; they are tried from the most promising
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


def victims_for(state: State, problem: Problem, holders: Holders) -> tuple[list[Taking], Ints] | None:
    """The victims, and the room that there is without them."""
    for strategy in (_Clearing.node_by_node, _Clearing.cheapest_first, _Clearing.largest_first):
        clearing = _Clearing(state, problem, holders)
        strategy(clearing)
        if clearing.is_enough():
            return clearing.without_needless(), clearing.room
        if not holders.in_other_queues and strategy is _Clearing.cheapest_first:
            break  # with no queue's limit in the way, that took everything
    return None


class _Clearing:
    def __init__(self, state: State, problem: Problem, holders: Holders) -> None:
        self._problem = problem
        self._tree = state.tree
        self._holders = holders
        self._ledger = Ledger(state, problem.short)
        self._room = problem.room.copy()
        self._lacks = {queue: dict(lacks) for queue, lacks in problem.lacks.items()}
        pods = holders.pods_on(problem.site)
        self._pods = pods if problem.open.all() else pods.only(problem.open[pods.nodes])

    @property
    def room(self) -> Ints:
        room: Ints = np.maximum(self._room, 0) * self._problem.open
        return room

    def is_enough(self) -> bool:
        lacking = any(amount > 0 for lacks in self._lacks.values() for amount in lacks.values())
        return not lacking and self._problem.layout.fits(self.room)

    def node_by_node(self) -> None:
        layout = self._problem.layout
        for shapes in range(1, len(layout.demands) + 1):
            if not layout.fits(self.room, shapes) and not self._clear_nodes(shapes):
                return
        self._clear_capabilities()

    def cheapest_first(self) -> None:
        self._take_in_order(_cost)

    def largest_first(self) -> None:
        self._take_in_order(lambda taking: (-self._tree.fraction(taking.amounts), _cost(taking)))

    def without_needless(self) -> list[Taking]:
        """Spares every victim that the gang can do without, dearest first."""
        kept = {taking.unit: taking for taking in self._ledger.takings}
        for taking in sorted(kept.values(), key=_cost, reverse=True):
            if _may_be_spared(taking, kept):
                self._free(taking, -1)
                if self.is_enough():
                    del kept[taking.unit]
                else:
                    self._free(taking, 1)
        return list(kept.values())

    def _take_in_order(self, key: Callable[[Taking], tuple[object, ...]]) -> None:
        """For when several shapes, or what a queue can lose, defeat going by node."""
        units = dict.fromkeys(
            unit for node in np.unique(self._pods.nodes).tolist() for unit in self._on(node)
        )
        changed = True
        for taking in sorted(filter(None, map(self._ledger.preview, units)), key=key):
            if changed and self._problem.layout.fits(self.room):
                break
            if changed := self._ledger.preview(taking.unit) is not None:
                self._take([taking])
        self._clear_capabilities()

    def _clear_capabilities(self) -> None:
        for queue, lacks in self._lacks.items():
            units = list(
                dict.fromkeys(unit for holder in self._holders for unit in _units(holder, holder.pods))
            )
            lacking = {name: amount for name, amount in lacks.items() if amount > 0}
            self._take(self._cover(lacking, units, _under(queue)))

    def _clear_nodes(self, shapes: int) -> bool:
        """Clears room for the last of that many shapes, beside the harder ones."""
        layout = self._problem.layout
        demand, harder = layout.demands[shapes - 1], layout.taken_by(self.room, shapes - 1)
        missing = max(1, demand.pods - int(demand.view.copies(self.room - harder).sum()))
        could_hold = demand.view.copies(self._problem.site.table.capacity) > 0
        pods = self._pods.only(could_hold[self._pods.nodes])
        # A node's victims are worked out only when the least that they could cost is the lowest.
        untried = least_costs(
            self._problem.site, self._holders, pods, demand.view, self._room - harder, missing
        )
        offers = _Offers(untried)
        while (node := offers.pop()) is not None:
            lacking = self._lacking(demand, (self._room[:, node] - harder[:, node]).tolist())
            if not (takings := self._cover(lacking, self._on(node), self._freed_on(node))):
                continue
            cost = self._cost_for_each_pod(takings, demand, lacking, missing)
            if not offers.has_better(cost, node):
                freed = self._take(takings)
                offers.compared = 0
                if layout.fits(self.room, shapes):
                    return True
                for other in freed[could_hold[freed]].tolist():
                    offers.push(_UNKNOWN, other)
            else:
                offers.push(cost, node)
        return False

    def _on(self, node: int) -> list[Unit]:
        name, pods = self._problem.site.table.nodes[node].name, self._pods
        holders = map(self._holders.holder, dict.fromkeys(pods.holders[pods.nodes == node].tolist()))
        return [unit for holder in holders for unit in _units(holder, holder.on_node[name])]

    def _lacking(self, demand: Demand, room: list[int]) -> dict[str, int]:
        """For one more pod than a node with that room takes."""
        names, asked = self._problem.site.table.resources, demand.view.asked
        pods = 1 + max(0, min(room[row] // amount for row, amount in asked))
        return {names[row]: pods * amount - room[row] for row, amount in asked if pods * amount > room[row]}

    def _cost_for_each_pod(
        self, takings: list[Taking], demand: Demand, lacking: dict[str, int], missing: int
    ) -> Cost:
        """A victim that is larger than one pod, or spans nodes, makes room for several."""
        names = self._problem.site.table.resources
        size = [(names[row], amount) for row, amount in demand.view.asked if names[row] in lacking]
        work = sum(t.work / min(missing, max(1, min(t.amounts[r] // n for r, n in size))) for t in takings)
        whole, _, _, *ties = max(map(_cost, takings))
        priority = max(taking.run.job.priority for taking in takings)
        return whole, priority, float(rounded(work)), ties[:1] if whole else ties

    def _freed_on(self, node: int) -> Measure:
        name = self._problem.site.table.nodes[node].name

        def freed(taking: Taking) -> Resources:
            if taking.pods is taking.unit.holder.pods:
                here = taking.unit.holder.on_node[name]
            else:
                here = [pod for pod in taking.pods if pod.node == name]
            return taking.amounts if len(here) == len(taking.pods) else taking.run.requests(here)

        return freed

    def _cover(self, lacking: dict[str, int], units: list[Unit], measure: Measure) -> list[Taking]:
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
        return []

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
        kept = {taking.unit: taking for taking in chosen}
        for taking in chosen[-2::-1]:
            without = {name: amount + measure(taking).get(name, 0) for name, amount in left.items()}
            if _may_be_spared(taking, kept) and max(without.values()) <= 0:
                del kept[taking.unit]
                left = without
        return list(kept.values())

    def _take(self, takings: list[Taking]) -> Ints:
        """Returns the nodes where that frees room."""
        taken = filter(None, (self._ledger.take(taking.unit) for taking in takings))
        return np.unique(np.concatenate([np.empty(0, np.int64), *(self._free(t, 1) for t in taken)]))

    def _free(self, taking: Taking, sign: int) -> Ints:
        for queue, lacks in self._lacks.items():
            for name in lacks:
                lacks[name] -= sign * _under(queue)(taking).get(name, 0)
        if taking.run.site is not self._problem.site:
            return np.empty(0, np.int64)
        booking = taking.run.site.table.booking(taking.run.attempt, taking.pods)
        add_at(self._room, booking.nodes, sign * booking.amounts)
        return booking.nodes


class _Offers:
    """Nodes, cheapest first: those that have been tried by their cost, and the others by their least."""

    def __init__(self, untried: Iterator[tuple[Cost, int]]) -> None:
        self._untried = untried
        self._next = next(untried, None)
        self._tried: list[tuple[Cost, int]] = []  # a heap
        self._costs: dict[int, Cost | None] = {}  # the latest, for a node that is in the heap
        self.compared = 0  # untried nodes that were given out

    def push(self, cost: Cost, node: int) -> None:
        self._costs[node] = cost
        heapq.heappush(self._tried, (cost, node))

    def has_better(self, cost: Cost, node: int) -> bool:
        first = self._first(has_one=True)
        return first is not None and first < (cost, node)

    def pop(self) -> int | None:
        first = self._first()
        if first:
            self._costs[first[1]] = None
            self.compared += first is self._next
        return first[1] if first else None

    def _first(self, *, has_one: bool = False) -> tuple[Cost, int] | None:
        while self._next and self._next[1] in self._costs:
            self._next = next(self._untried, None)
        while self._tried and self._costs[self._tried[0][1]] != self._tried[0][0]:
            heapq.heappop(self._tried)
        enough = self.compared >= MOST_COMPARED and (has_one or self._tried)
        return min(filter(None, (None if enough else self._next, *self._tried[:1])), default=None)


def _cost(taking: Taking, useful: float = 1) -> tuple[bool, int, float, int, int, int]:
    """Among equals the latest job goes first, and of its pods the least important."""
    job, pod = taking.run.job, taking.pods[0]
    set_priority = next(pods.priority for pods in job.terms.gang.sets if pods.name == pod.set)
    return taking.whole, job.priority, taking.work / useful, -job.seq, set_priority, -pod.serial


def _units(holder: Holder, pods: list[Pod]) -> Iterator[Unit]:
    """Each thing that can be taken from the holder, and frees the room of some of those pods."""
    if holder.spare_pods:
        yield from (Unit(holder, pod) for pod in pods)
    if holder.may_go_whole:
        yield Unit(holder, None)


def _under(queue: Queue) -> Measure:
    return lambda taking: taking.amounts if taking.unit.holder.is_under(queue) else NOTHING


def _may_be_spared(taking: Taking, taken: Container[Unit]) -> bool:
    """Not a single pod of a job that goes whole anyway."""
    return taking.whole or Unit(taking.unit.holder, None) not in taken
