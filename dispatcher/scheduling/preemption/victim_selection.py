"""Chooses the victims that make room for a gang on one cluster.

Nodes are cleared one at a time, cheapest first, until the gang really fits. Going by node matters because a
queue can lose only so much, and victims from all over the cluster would use that up without freeing a single
node. If that fails, victims are taken in order of cost, and then of size. A gang whose sets keep to domains
is first placed and its nodes are then cleared, and so is one whose budget of work has run out.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dispatcher.model.jobs import Pod
from dispatcher.model.resources import NOTHING, Resources
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.placement.gang_placer import GangPlacer, Placement
from dispatcher.scheduling.placement.greedy import ShapePods
from dispatcher.scheduling.plan.evictions import EvictionUnit, PlannedEviction, Preemptee
from dispatcher.scheduling.preemption.cover import Measure, cover, eviction_cost, may_be_spared
from dispatcher.scheduling.preemption.freed_room import FreedRoom
from dispatcher.scheduling.preemption.node_cost_bounds import NodeCost, node_cost_bounds, rounded
from dispatcher.scheduling.preemption.pod_costs import rooms_by_level
from dispatcher.scheduling.preemption.policy import Stage
from dispatcher.scheduling.preemption.preemptees import Preemptees
from dispatcher.scheduling.preemption.victim_set import VictimSet
from dispatcher.scheduling.quota.charges import resource_of
from dispatcher.scheduling.quota.queue import CapabilityGaps, Queue
from dispatcher.scheduling.structures.arrays import Ints, Mask

# This lowest of costs makes a node whose room has changed be tried again at once.
_UNKNOWN: NodeCost = False, -(2**62), 0, []
# At most this many new nodes, the most promising first, are compared before the cheapest is cleared.
MOST_COMPARED = 8
GOOD_ENOUGH_WORK = 0.0  # Among victims that lose no work, such as jobs that are about to start, any will do.
# After this many nodes were cleared an eighth as many are compared, which keeps a large preemption quick.
_MOST_CLEARED_WITH_CARE = 32
_COST_STEPS = 2**20  # The nodes' costs are rounded to this many steps.


class PreemptionProblem(NamedTuple):
    """What a gang lacks on one cluster, on nodes and under capabilities."""

    cluster: ClusterInfo
    placer: GangPlacer
    room: Ints  # the room once stopping pods have gone; it may be negative
    open: Mask  # the nodes that the gang may use
    shortage: dict[str, int]  # see `GangPlacer.shortage`
    gaps: CapabilityGaps

    @property
    def short(self) -> frozenset[str]:
        """The resources that the gang is short of, on nodes or under a capability."""
        return frozenset(self.shortage).union(resource_of(key) for gaps in self.gaps.values() for key in gaps)


def victims_for(
    problem: PreemptionProblem, preemptees: Preemptees, stage: Stage
) -> tuple[list[PlannedEviction], Ints] | None:
    """Returns the evictions and the room after them, or None if no strategy frees enough."""
    policy = preemptees.policy
    for strategy in _strategies(problem.placer, preemptees):
        search = _VictimSearch(problem, preemptees)
        strategy(search)
        if search.is_enough():
            evictions = search.without_needless()
            if not preemptees.rights.assumed:
                return evictions, search.room
            confirmed = VictimSet(policy, policy.rights_after(stage, problem.short, evictions))
            if confirmed.take_all(evictions):
                return confirmed.evictions, search.room
    return None


def _strategies(placer: GangPlacer, preemptees: Preemptees) -> Iterator[Callable[[_VictimSearch], None]]:
    if placer.has_set_domains and not placer.is_out_of_work:
        yield _VictimSearch.by_placement
    if not placer.is_out_of_work:
        yield _VictimSearch.node_by_node
    if not placer.is_out_of_work:
        yield _VictimSearch.cheapest_first
    # Where no queue's limit applies, the last strategy has already taken every preemptee.
    if not placer.is_out_of_work and preemptees.in_other_queues:
        yield _VictimSearch.largest_first
    if placer.is_out_of_work:
        yield _VictimSearch.by_placement


class _VictimSearch:
    """One search for victims, which tracks the room as victims are chosen."""

    def __init__(self, problem: PreemptionProblem, preemptees: Preemptees) -> None:
        self._problem = problem
        self._preemptees = preemptees
        self._victim_set = VictimSet(preemptees.policy, preemptees.rights)
        self._room = FreedRoom(problem.cluster.table, problem.placer, problem.room, problem.open)
        self._gaps = {queue: dict(gaps) for queue, gaps in problem.gaps.items()}
        pods = preemptees.pods_on(problem.cluster)
        self._pods = pods if problem.open.all() else pods.only(problem.open[pods.nodes])

    @property
    def room(self) -> Ints:
        return self._room.usable

    def is_enough(self) -> bool:
        lacking = any(amount > 0 for gaps in self._gaps.values() for amount in gaps.values())
        return not lacking and self._room.fits()

    def node_by_node(self) -> None:
        placer = self._problem.placer
        for hardest in range(1, len(placer.shapes) + 1):
            if placer.is_out_of_work or not (self._room.fits(hardest) or self._clear_nodes(hardest)):
                return
        self._clear_capabilities()

    def cheapest_first(self) -> None:
        self._take_in_order(eviction_cost)

    def largest_first(self) -> None:
        self._take_in_order(lambda eviction: (-eviction.size, eviction_cost(eviction)))

    def by_placement(self) -> None:
        """Places the gang as if the cheapest preemptees that would do were gone, and clears those nodes."""
        problem = self._problem
        placer, table, names = problem.placer, problem.cluster.table, problem.cluster.table.resources
        rooms = rooms_by_level(table, self._preemptees, self._pods, problem.room)
        enough = next(
            ((room * problem.open, work) for room, work in rooms if placer.fits(room * problem.open)), None
        )
        if enough is None:
            return
        # A node counts as free if the pods that could go there already can.
        room, work = enough
        gains = np.any(
            [each.view.fit_count(room) > each.view.fit_count(self.room) for each in placer.shapes], axis=0
        )
        costs = gains * (1 + work * (_COST_STEPS / (work.max() or 1)))
        if isinstance(placement := placer.place(room, costs.astype(np.int64)), Placement):
            wanted = placer.amounts(placement)
            for node in np.unique(placement.nodes).tolist():
                amounts = zip(names, wanted[:, node].tolist(), self._room.on(node), strict=True)
                lacking = {name: amount - free for name, amount, free in amounts if amount > max(0, free)}
                self._take(cover(self._victim_set, lacking, self._on(node), self._freed_on(node)))
            self._clear_capabilities()

    def without_needless(self) -> list[PlannedEviction]:
        """Returns the evictions without those that the gang can do without, sparing the costliest first."""
        needed = {eviction.unit: eviction for eviction in self._victim_set.evictions}
        for eviction in sorted(needed.values(), key=eviction_cost, reverse=True):
            if may_be_spared(eviction, needed):
                self._free(eviction, -1)
                if self.is_enough():
                    del needed[eviction.unit]
                else:
                    self._free(eviction, 1)
        return list(needed.values())

    def _take_in_order(self, key: Callable[[PlannedEviction], tuple[object, ...]]) -> None:
        """Takes victims in that order. It is the fallback for when going node by node fails."""
        units = dict.fromkeys(
            unit for node in np.unique(self._pods.nodes).tolist() for unit in self._on(node)
        )
        changed = True
        for eviction in sorted(filter(None, map(self._victim_set.preview, units)), key=key):
            if changed and (self._room.fits() or self._problem.placer.is_out_of_work):
                break
            if changed := self._victim_set.preview(eviction.unit) is not None:
                self._take([eviction])
        self._clear_capabilities()

    def _clear_capabilities(self) -> None:
        for queue, gaps in self._gaps.items():
            if not (lacking := {name: amount for name, amount in gaps.items() if amount > 0}):
                continue
            units = list(
                dict.fromkeys(
                    unit for preemptee in self._preemptees for unit in _units(preemptee, preemptee.pods)
                )
            )
            self._take(cover(self._victim_set, lacking, units, _under(queue)))

    def _clear_nodes(self, hardest: int) -> bool:
        """Makes room for the last of the `hardest` shapes, beside the harder ones.

        Returns whether it could.
        """
        placer = self._problem.placer
        shape_pods, harder = placer.shapes[hardest - 1], placer.taken_by(self.room, hardest - 1)
        missing = max(1, shape_pods.pods - int(shape_pods.view.fit_count(self.room - harder).sum()))
        could_hold = shape_pods.view.fit_count(self._problem.cluster.table.capacity) > 0
        pods = self._pods.only(could_hold[self._pods.nodes])
        # A node's victims are worked out only when its lower bound is the lowest of all.
        untried = node_cost_bounds(
            self._problem.cluster,
            self._preemptees,
            pods,
            shape_pods.view,
            self._room.everywhere - harder,
            missing,
        )
        offers = _NodeHeap(untried)
        while (node := offers.pop()) is not None and not placer.is_out_of_work:
            lacking = self._lacking(
                shape_pods, list(map(int.__sub__, self._room.on(node), harder[:, node].tolist()))
            )
            if not (evictions := cover(self._victim_set, lacking, self._on(node), self._freed_on(node))):
                continue
            cost = self._cost_for_each_pod(evictions, shape_pods, lacking, missing)
            if not offers.has_better(cost, node):
                freed = self._take(evictions)
                offers.note_cleared()
                if self._room.fits(hardest):
                    return True
                for other in freed:
                    if could_hold[other]:
                        offers.push(_UNKNOWN, other)
            else:
                offers.push(cost, node)
        return False

    @cached_property
    def _by_node(self) -> tuple[Ints, Ints]:
        """The pods' preemptees in the order of their nodes, and where each node's begin."""
        order = self._pods.nodes.argsort(kind="stable")
        return self._pods.preemptees[order], self._pods.nodes[order].searchsorted(
            np.arange(len(self._problem.open) + 1)
        )

    def _on(self, node: int) -> list[EvictionUnit]:
        name, (numbers, starts) = self._problem.cluster.table.nodes[node].name, self._by_node
        preemptees = map(
            self._preemptees.preemptee, dict.fromkeys(numbers[starts[node] : starts[node + 1]].tolist())
        )
        return [unit for preemptee in preemptees for unit in _units(preemptee, preemptee.on_node[name])]

    def _lacking(self, shape_pods: ShapePods, room: list[int]) -> dict[str, int]:
        """Returns what a node with that room lacks to hold one more pod than it does."""
        names, asked = self._problem.cluster.table.resources, shape_pods.view.asked
        pods = 1 + max(0, min(room[row] // amount for row, amount in asked))
        return {names[row]: pods * amount - room[row] for row, amount in asked if pods * amount > room[row]}

    def _cost_for_each_pod(
        self, evictions: list[PlannedEviction], shape_pods: ShapePods, lacking: dict[str, int], missing: int
    ) -> NodeCost:
        """Returns the cost for each pod gained, since a large victim can make room for several."""
        names = self._problem.cluster.table.resources
        size = [(names[row], amount) for row, amount in shape_pods.view.asked if names[row] in lacking]
        work = sum(e.work / min(missing, max(1, min(e.amounts[r] // n for r, n in size))) for e in evictions)
        whole, _, _, *ties = max(map(eviction_cost, evictions))
        priority = max(eviction.unit.preemptee.order for eviction in evictions)
        return whole, priority, float(rounded(work)), ties[:1] if whole else ties

    def _freed_on(self, node: int) -> Measure:
        name = self._problem.cluster.table.nodes[node].name

        def freed(eviction: PlannedEviction) -> Resources:
            preemptee = eviction.unit.preemptee
            if not eviction.whole or len(preemptee.on_node) == 1:
                return eviction.amounts
            return eviction.allocation.requests(
                self._victim_set.not_taken(preemptee, preemptee.on_node[name])
            )

        return freed

    def _take(self, evictions: list[PlannedEviction]) -> set[int]:
        """Takes the evictions, and returns the nodes where they free room."""
        taken = filter(None, (self._victim_set.take(eviction.unit) for eviction in evictions))
        return {node for eviction in taken for node in self._free(eviction, 1)}

    def _free(self, eviction: PlannedEviction, sign: int) -> list[int]:
        for queue, gaps in self._gaps.items():
            for name in gaps:
                gaps[name] -= sign * _under(queue)(eviction).get(name, 0)
        if eviction.allocation.cluster is not self._problem.cluster:
            return []
        return self._room.free(eviction.allocation.attempt, eviction.pods, sign)


class _NodeHeap:
    """Nodes, cheapest first: tried nodes by their real cost, and the others by their lower bound."""

    def __init__(self, untried: Iterator[tuple[NodeCost, int]]) -> None:
        self._untried = untried
        self._next = next(untried, None)
        self._tried: list[tuple[NodeCost, int]] = []  # a heap
        # each node's latest cost; None while it is not in the heap
        self._costs: dict[int, NodeCost | None] = {}
        self.compared = 0  # how many untried nodes were popped since a node was last cleared
        self._cleared = 0

    def note_cleared(self) -> None:
        self.compared, self._cleared = 0, self._cleared + 1

    def push(self, cost: NodeCost, node: int) -> None:
        self._costs[node] = cost
        heapq.heappush(self._tried, (cost, node))

    def has_better(self, cost: NodeCost, node: int) -> bool:
        first = self._first(has_one=True)
        if first is None or (cost[2] <= GOOD_ENOUGH_WORK and cost[:2] <= first[0][:2]):
            return False
        return first < (cost, node)

    def pop(self) -> int | None:
        first = self._first()
        if first:
            self._costs[first[1]] = None
            self.compared += first is self._next
        return first[1] if first else None

    def _first(self, *, has_one: bool = False) -> tuple[NodeCost, int] | None:
        while self._next and self._next[1] in self._costs:
            self._next = next(self._untried, None)
        while self._tried and self._costs[self._tried[0][1]] != self._tried[0][0]:
            heapq.heappop(self._tried)
        most = MOST_COMPARED if self._cleared < _MOST_CLEARED_WITH_CARE else MOST_COMPARED / 8
        enough = self.compared >= most and (has_one or self._tried)
        return min(filter(None, (None if enough else self._next, *self._tried[:1])), default=None)


def _units(preemptee: Preemptee, pods: list[Pod]) -> Iterator[EvictionUnit]:
    """Yields each eviction unit of the preemptee that frees the room of some of those pods."""
    if preemptee.spare_pods:
        yield from (EvictionUnit(preemptee, pod) for pod in pods)
    if preemptee.may_go_whole:
        yield EvictionUnit(preemptee, None)


def _under(queue: Queue) -> Measure:
    return lambda eviction: eviction.amounts if eviction.unit.preemptee.is_under(queue) else NOTHING
