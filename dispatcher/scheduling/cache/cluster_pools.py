"""One cluster's pools: which of its nodes are theirs, and which future nodes claims have booked.

A job that waits for new nodes has a claim, whose pods are booked on present nodes and on future ones. So what
is asked of an autoscaler follows from the live claims alone, and ends with them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Generic, TypeVar

import numpy as np

from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.nodes import Node
from dispatcher.model.pools import NodeRequest, Pool, awaited_pool, pool_of
from dispatcher.model.resources import NOTHING, PODS, Resources
from dispatcher.model.states import AttemptState
from dispatcher.scheduling.placement.grown_table import GrownTable
from dispatcher.scheduling.structures.arrays import Ints

_Claim = TypeVar("_Claim")
Age = tuple[float, int]  # when a claim was made, and its job's `seq`
_PLACE = attrgetter("node", "set")


class PoolNodes:
    """The nodes of one pool."""

    def __init__(self, spec: Pool) -> None:
        self.spec = spec
        self.present: set[str] = set()
        self.ready: set[str] = set()  # those of them for which `Pool.is_ready` holds
        self.requested: dict[str, Resources] = {}  # what is booked on each future node
        self.is_requested = np.zeros(spec.max, np.bool_)  # by number
        self._ages = np.zeros((2, spec.max))  # by number, the `Age` of the oldest claim there
        self._loads: Counter[Resources] = Counter()  # the values of `requested`

    @property
    def missing(self) -> int:
        """How many more ready nodes it could have."""
        return max(0, self.spec.max - len(self.ready))

    @property
    def headroom(self) -> int:
        """How many more nodes may be asked for. One that is there but not ready may be a requested one."""
        return max(0, self.spec.max - max(len(self.present), len(self.ready) + len(self.requested)))

    @property
    def room_wanted(self) -> Resources:
        """What a new node must have room for: all its accelerators, and whatever is booked on any such node.

        It is more than half of everything, or an autoscaler that chooses sizes could take the next smaller.
        """
        return Resources(
            {
                name: max(
                    amount if "/" in name else amount * 3 // 5, *(load[name] for load in self._loads), 0
                )
                for name, amount in self.spec.resources.items()
                if name != PODS
            }
        )

    def oldest_first(self) -> list[int]:
        """Returns the numbers of the requested nodes, in the order in which they were asked for."""
        numbers = self.is_requested.nonzero()[0]
        ordered: list[int] = numbers[np.lexsort(self._ages[::-1, numbers])].tolist()
        return ordered

    def book(self, node: str, amounts: Resources, oldest: Age) -> None:
        """Adds the amounts, which may be negative, to what is booked on a future node."""
        self._ages[:, _number_of(node)] = oldest
        if before := self.requested.pop(node, NOTHING):
            self._loads[before] -= 1
            if not self._loads[before]:
                del self._loads[before]
        if after := before + amounts:
            self.requested[node] = after
            self._loads[after] += 1
        self.is_requested[_number_of(node)] = bool(after)


class ClusterPools(Generic[_Claim]):
    def __init__(
        self, specs: tuple[Pool, ...], nodes: Iterable[Node], grow: Callable[[], GrownTable]
    ) -> None:
        self.specs = specs
        self.by_name = {spec.name: PoolNodes(spec) for spec in specs}
        # For each claim that waits for nodes, how many pods it has on each pool's future nodes.
        self.awaited: dict[_Claim, Counter[str]] = {}
        self.claims_on: dict[str, Counter[_Claim]] = {}  # their pods on each node, present or future
        self._places: dict[_Claim, Counter[tuple[str, str]]] = {}  # their pods by node and set
        self._ages: dict[_Claim, Age] = {}
        self._pool_of: dict[str, PoolNodes] = {}  # by present node
        self._grow = grow
        self._grown: GrownTable | None = None
        self._booked = np.zeros((0, 0), np.int64)  # on the future nodes of `_grown`, pool after pool
        self._first = dict(zip(self.by_name, np.cumsum([0, *(s.max for s in specs)]).tolist(), strict=False))
        self._when_idle: tuple[object, Ints] | None = None
        for node in nodes:
            self.put_node(node.name, node)

    @property
    def grown(self) -> GrownTable:
        if self._grown is None:
            self._grown = self._grow()
            self._booked = np.zeros(
                (len(self._grown.table.resources), sum(s.max for s in self.specs)), np.int64
            )
            for pool in self.by_name.values():
                for node in pool.requested:
                    self._write_booked(pool, node)
        return self._grown

    def forget_table(self) -> None:
        self._grown = None

    def follow_table(self, name: str, node: Node | None) -> None:
        if self._grown and not self._grown.follow(name, node):
            self._grown = None

    def pool_with(self, node: str) -> PoolNodes | None:
        return self._pool_of.get(node)

    def put_node(self, name: str, node: Node | None) -> bool:
        """Notes a present node, or that it has gone. Returns whether its pool or its readiness changed."""
        old = self._pool_of.pop(name, None)
        was_ready = old is not None and name in old.ready
        if old:
            old.present.remove(name)
            old.ready.discard(name)
        if node is None or (spec := pool_of(self.specs, node)) is None:
            return old is not None
        pool = self._pool_of[name] = self.by_name[spec.name]
        pool.present.add(name)
        if spec.is_ready(node):
            pool.ready.add(name)
        return pool is not old or was_ready != (name in pool.ready)

    def put_claim(self, claim: _Claim, attempt: Attempt, job: Job | None) -> None:
        """Follows any change of an attempt. Only claims with a pod on a future node are kept here."""
        before = self._places.pop(claim, None)
        after = Counter(map(_PLACE, attempt.pods)) if attempt.state is AttemptState.CLAIMING else None
        if after and not any(awaited_pool(node) for node, _ in after):
            after = None
        if not (before or after):
            return
        before, after = before or Counter(), after or Counter()
        awaited = self.awaited.setdefault(claim, Counter())
        if job:
            self._ages[claim] = attempt.admitted_at, job.seq
        requests = {pods.name: pods.shape.requests for pods in attempt.terms.gang.sets}
        for node, pod_set in sorted({place for place, _ in before.items() ^ after.items()}):
            more = after[node, pod_set] - before[node, pod_set]
            _add(self.claims_on.setdefault(node, Counter()), claim, more)
            if not self.claims_on[node]:
                del self.claims_on[node]
            if name := awaited_pool(node):
                _add(awaited, name, more)
                oldest = min(map(self._ages.__getitem__, self.claims_on.get(node, ())), default=(0.0, 0))
                self.by_name[name].book(node, requests[pod_set] * more, oldest)
                self._write_booked(self.by_name[name], node)
        if after:
            self._places[claim] = after
        else:
            del self.awaited[claim], self._ages[claim]

    def capacity_with(self, capacity: Ints, pools: Iterable[PoolNodes]) -> Ints:
        """Returns the room in `grown` if those pools had all their nodes, and none of our jobs were there."""
        future = self.grown.future
        return self.grown.room(capacity, {p.spec.name: future[p.spec.name][: p.missing] for p in pools})

    def when_idle(self, capacity: Ints, version: int) -> Ints:
        """Like `capacity_with` for all pools. `version` changes with `capacity`, and with any node."""
        key = version, self.grown.table.table_version
        if self._when_idle is None or self._when_idle[0] != key:
            self._when_idle = key, self.capacity_with(capacity, self.by_name.values())
        return self._when_idle[1]

    def room_with(self, room: Ints, more: Mapping[str, int]) -> Ints:
        """Returns the room in `grown` with those pools' requested nodes, and that many more of each."""
        grown, future = self.grown, {}
        for name, nodes in more.items():
            requested = self.by_name[name].is_requested
            future[name] = grown.future[name][requested | ((~requested).cumsum() <= nodes)]
        wide = grown.room(room, future)
        for name in more:
            first, positions = self._first[name], grown.future[name]
            wide[:, positions] -= self._booked[:, first : first + len(positions)]
        return wide

    def requests(self) -> tuple[NodeRequest, ...]:
        """Returns what is wanted of each pool of which anything is."""
        requests = (
            NodeRequest(
                pool=name,
                nodes=len(pool.requested),
                requests=pool.room_wanted,
                labels=pool.spec.labels,
                taints=pool.spec.taints,
                kept=tuple(sorted(self.claims_on.keys() & pool.present)),
            )
            for name, pool in self.by_name.items()
        )
        return tuple(request for request in requests if request.nodes or request.kept)

    def _write_booked(self, pool: PoolNodes, node: str) -> None:
        if self._grown:
            column = self._first[pool.spec.name] + _number_of(node)
            self._booked[:, column] = self._grown.table.vector(pool.requested.get(node, NOTHING))


def _number_of(future_node: str) -> int:
    return int(future_node[len(awaited_pool(future_node)) + 1 :])


def _add(counts: Counter[_Claim], key: _Claim, more: int) -> None:
    counts[key] += more
    if not counts[key]:
        del counts[key]
