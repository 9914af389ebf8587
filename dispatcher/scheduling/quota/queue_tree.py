"""The queue tree and its accounts: demand, deserved, allocated and usage."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import QueueSpec, Usage
from dispatcher.model.resources import Amounts, Resources
from dispatcher.model.specs import DEFAULT_QUEUE
from dispatcher.scheduling.quota.fair_share import FairShareSplit, Sibling

MOST_LEVELS = 32
_WEIGHT_SCALE = 1_000_000  # Weights are counted in millionths, so that splits use only integers.


class Queue:
    """A leaf or a parent queue. Its accounts include those of every queue below it."""

    def __init__(self, spec: QueueSpec, usage: Usage, number: int = 0) -> None:
        self.number = number  # unique in this tree; its row in `QueueColumns`
        self.spec = spec
        self.name = spec.name
        self.usage = usage
        self.parent: Queue | None = None
        self.children: list[Queue] = []
        self.lineage: list[Queue] = []  # this queue and its ancestors, without the root
        self.guarantee: Resources = spec.guarantee  # raised to at least the sum of its children's
        self.min_runtime = spec.min_runtime  # the longest in its lineage
        # The nearest queue in the lineage that sets a value other than the default decides this.
        self.reclaim_freely_for = spec.reclaim_freely_for
        self.jobs = 0  # the number of live jobs; zero in a parent
        self.asked: Counter[str] = Counter()  # its demand, before its own capability limits that
        self.allocated: Counter[str] = Counter()  # charges on usable clusters, which count for shares
        self.booked: Counter[str] = Counter()  # charges on all clusters, which count for capabilities
        self.demand: dict[str, int] = {}
        self.deserved: dict[str, int] = {}
        # In a leaf, this counts the preemptible allocations of each priority.
        self.evictable: Counter[int] = Counter()
        # For each resource that is too scarce for the children's demand, this holds the split, and the index
        # of each child in it.
        self.splits: dict[str, tuple[dict[Queue, int], FairShareSplit]] = {}
        self.over_deserved: dict[str, list[Queue]] | None = None  # see `children_over_deserved`

    @property
    def weight(self) -> int:
        return max(1, round(self.spec.weight * _WEIGHT_SCALE))

    def children_over_deserved(self) -> dict[str, list[Queue]]:
        """Returns, for each resource, the children that hold more than they deserve."""
        if self.over_deserved is None:
            self.over_deserved = {}
            for child in self.children:
                for name, amount in child.allocated.items():
                    if amount > child.deserved.get(name, 0):
                        self.over_deserved.setdefault(name, []).append(child)
        return self.over_deserved

    @cached_property
    def share(self) -> float:
        """The largest ratio of allocated to deserved, over all resources."""
        share = 0.0
        for name, amount in self.allocated.items():
            if amount:
                deserved = self.deserved.get(name)
                share = max(share, amount / deserved if deserved else math.inf)
        return share

    def as_sibling(self, resource: str) -> Sibling:
        demand = self.demand.get(resource, 0)
        return Sibling(
            weight=self.weight,
            guarantee=self.guarantee[resource],
            demand=demand,
            allocated=self.allocated[resource],
        )

    def surplus(self, resource: str) -> int:
        return self.allocated[resource] - self.deserved.get(resource, 0)

    def leaves(self) -> Iterator[Queue]:
        if not self.children:
            yield self
        for child in self.children:
            yield from child.leaves()

    def capability_gaps(
        self, requests: Amounts, reserved: Mapping[Queue, Amounts] | None = None
    ) -> CapabilityGaps:
        """Returns by how much the requests would exceed each capability in the lineage.

        `reserved` is room under those capabilities that must be left for other jobs.
        """
        gaps: CapabilityGaps = {}
        for queue in self.lineage:
            for name, most in queue.spec.capability.items():
                spare = most - queue.booked[name]
                if reserved and spare > 0:
                    spare = max(0, spare - reserved.get(queue, {}).get(name, 0))
                if name in requests and requests[name] > spare:
                    gaps.setdefault(queue, {})[name] = requests[name] - spare
        return gaps

    def capability_left(self, *, when_empty: bool = False) -> dict[str, int]:
        """Returns, for each limited resource, the least that any capability in the lineage has left."""
        left: dict[str, int] = {}
        for queue in self.lineage:
            for name, most in queue.spec.capability.items():
                left[name] = min(left.get(name, most), most if when_empty else most - queue.booked[name])
        return left

    def is_guaranteed(self, requests: Amounts) -> bool:
        """Whether some guarantee in the lineage names a requested resource and has room for the requests."""
        return any(
            (named := [name for name in queue.guarantee if name in requests])
            and queue.stays_within(queue.guarantee, requests, named)
            for queue in self.lineage
        )

    def stays_within(self, limit: Amounts, requests: Amounts, resources: Iterable[str]) -> bool:
        return all(self.allocated[name] + requests[name] <= limit.get(name, 0) for name in resources)


CapabilityGaps = dict[Queue, dict[str, int]]


class QueueTree:
    """All queues and their accounts. Shares and usage are recomputed only on request."""

    def __init__(self, specs: Iterable[QueueSpec], usage: Mapping[str, Usage], half_life: float) -> None:
        self.root = Queue(QueueSpec(""), Usage())
        self.half_life = half_life
        self.capacity: Amounts = {}
        self.numbers = 1  # how many queue numbers have been given out, the root's included
        self.version = 0  # It goes up when the tree's shape or settings change.
        # Both sets collect the queues whose allocated or deserved has changed. `QueueOrder` empties the first
        # and `QueueColumns` the second.
        self.reranked: set[Queue] = set()
        self.rebalanced: set[Queue] = set()
        self._queues = {spec.name: self._new_queue(spec, usage.get(spec.name, Usage())) for spec in specs}
        self._shares_stale: set[Queue] = set()  # queues whose figures changed, and their ancestors
        self._rates_stale: set[Queue] = set()
        self._link()

    def __getitem__(self, name: str) -> Queue:
        return self._queues[name]

    def __contains__(self, name: str) -> bool:
        return name in self._queues

    def __iter__(self) -> Iterator[Queue]:
        """Yields parents before their children, and siblings by name."""
        stack = self.root.children[::-1]
        while stack:
            queue = stack.pop()
            yield queue
            stack += queue.children[::-1]

    def put(self, specs: Iterable[QueueSpec]) -> None:
        specs = list(specs)
        self._check(specs)
        for spec in specs:
            self._queues[spec.name] = self._queues.get(spec.name) or self._new_queue(spec, Usage())
            self._queues[spec.name].spec = spec
        self._link()

    def remove(self, name: str) -> None:
        del self._queues[name]
        self._link()

    def set_capacity(self, capacity: Amounts) -> None:
        if capacity != self.capacity:
            self.capacity = capacity
            self._shares_stale.add(self.root)
            self._rates_stale.update(self._queues.values())

    def ask(self, leaf: Queue, amounts: Amounts, times: int) -> None:
        """Adds `amounts` to the leaf's demand that many `times`, which may be negative."""
        if amounts and times:
            _add(leaf.asked, amounts, times)
            self._shares_stale.update(leaf.lineage)

    def charge(self, leaf: Queue, amounts: Amounts, sign: int, *, counts_in_shares: bool) -> None:
        """Charges `amounts` to the leaf and its ancestors, or refunds them if `sign` is -1."""
        for queue in leaf.lineage:
            _add(queue.booked, amounts, sign)
            if counts_in_shares:
                _add(queue.allocated, amounts, sign)
                self._mark_changed(queue)
        self._rates_stale.update(leaf.lineage)
        self._shares_stale.update(leaf.lineage)

    def refresh_shares(self) -> None:
        """Brings demand and deserved up to date.

        Only changed queues are visited, unless a change moves the fair-share level of a scarce resource.
        """
        if self._shares_stale:
            stale, self._shares_stale = self._shares_stale - {self.root}, set()
            by_parent: dict[Queue | None, list[Queue]] = {}
            for queue in sorted(stale, key=lambda queue: -len(queue.lineage)):
                _refresh_demand(queue)
                by_parent.setdefault(queue.parent, []).append(queue)
            root = self.root
            root.demand = dict(root.asked)
            root.deserved = {name: min(n, self.capacity.get(name, 0)) for name, n in root.demand.items()}
            self._hand_down(root, by_parent)

    def fraction(self, amounts: Amounts) -> float:
        """Returns the largest fraction of the fleet's capacity that the amounts take of any resource."""
        return max(
            (amount / whole for name, amount in amounts.items() if (whole := self.capacity.get(name))),
            default=0.0,
        )

    def usage(self, queue: Queue, now: float) -> float:
        """Returns the queue's decayed usage for each unit of its weight."""
        return self._decayed(queue.usage, now) / queue.spec.weight

    def refresh_usage(self, now: float) -> dict[str, Usage]:
        """Starts a new usage rate for each queue whose part of the fleet has changed, and returns those."""
        changed = {}
        for queue in self._rates_stale:
            rate = self.fraction(queue.allocated)
            if rate != queue.usage.rate:
                changed[queue.name] = queue.usage = Usage(
                    value=self._decayed(queue.usage, now), at=now, rate=rate
                )
        self._rates_stale.clear()
        return changed

    def _new_queue(self, spec: QueueSpec, usage: Usage) -> Queue:
        self.numbers += 1
        return Queue(spec, usage, self.numbers - 1)

    def _mark_changed(self, queue: Queue) -> None:
        vars(queue).pop("share", None)
        self.reranked.add(queue)
        self.rebalanced.add(queue)

    def _hand_down(self, parent: Queue, stale: dict[Queue | None, list[Queue]]) -> None:
        """Divides what the parent deserves among its children, and recurses into those that changed."""
        scarce = {name for name, amount in parent.asked.items() if amount > parent.deserved.get(name, 0)}
        changed = dict.fromkeys(stale.get(parent, ()))
        for name in parent.splits.keys() - scarce:
            changed |= dict.fromkeys(parent.splits.pop(name)[0])
        for child in changed:
            deserved = child.deserved
            child.deserved = {r: deserved.get(r, 0) if r in scarce else n for r, n in child.demand.items()}
        for name in scarce:
            for child, part in _divide(parent, name, stale.get(parent, ())):
                if child.deserved[name] != part:
                    child.deserved[name], changed[child] = part, None
        for child in changed:
            self._mark_changed(child)
            if child.children:
                self._hand_down(child, stale)
        parent.over_deserved = None

    def _decayed(self, usage: Usage, now: float) -> float:
        decay = math.pow(0.5, max(0.0, now - usage.at) / self.half_life)
        return usage.value * decay + usage.rate * self.half_life / math.log(2) * (1 - decay)

    def _check(self, specs: list[QueueSpec]) -> None:
        parents = {name: queue.spec.parent for name, queue in self._queues.items()}
        parents.update((spec.name, spec.parent) for spec in specs)
        for index, spec in enumerate(specs):
            field = f"queues[{index}].parent"
            if spec.parent and spec.parent not in parents:
                raise Invalid(field, f"there is no queue {spec.parent!r}; list it too")
            if spec.parent == DEFAULT_QUEUE:
                raise Invalid(field, f"{DEFAULT_QUEUE!r} always takes jobs, so choose another parent")
            if spec.parent in self._queues and self._queues[spec.parent].jobs:
                raise Invalid(field, f"{spec.parent!r} has live jobs; finish or cancel them first")
        for name in parents:
            above = name
            for _ in range(MOST_LEVELS):
                above = parents.get(above, "")
            if above:
                problem = f"the parents of {name!r} form a circle, or more than {MOST_LEVELS} levels"
                raise Invalid("queues", f"{problem}; let a queue above it have no parent")

    def _link(self) -> None:
        """Rebuilds the links between queues, and all that follows from them, after the specs have changed."""
        for queue in (self.root, *self._queues.values()):
            queue.children, queue.splits = [], {}
        for name in sorted(self._queues):
            queue = self._queues[name]
            queue.parent = self._queues.get(queue.spec.parent, self.root)
            queue.parent.children.append(queue)
        queues = list(self)
        for queue in queues:
            above = queue.parent or self.root
            queue.lineage = [queue, *above.lineage]
            queue.min_runtime = max(queue.spec.min_runtime, above.min_runtime)
            inherits = queue.spec.reclaim_freely_for == self.root.reclaim_freely_for
            queue.reclaim_freely_for = (above if inherits else queue.spec).reclaim_freely_for
        for queue in reversed(queues):
            queue.demand = {}
            below = Resources.total((child.guarantee, 1) for child in queue.children)
            queue.guarantee = queue.spec.guarantee + below.less(queue.spec.guarantee)
            if not queue.jobs:
                queue.asked = Counter()
                queue.allocated = sum((child.allocated for child in queue.children), Counter())
                queue.booked = sum((child.booked for child in queue.children), Counter())
        self.root.asked = Counter()
        self.version += 1
        self._shares_stale = set(queues)
        self._rates_stale = set(queues)


def _add(account: Counter[str], amounts: Amounts, times: int) -> None:
    for name, amount in amounts.items():
        account[name] += amount * times
        if not account[name]:
            account.pop(name)


def _refresh_demand(queue: Queue) -> None:
    most = queue.spec.capability
    demand = {name: min(amount, most.get(name, amount)) for name, amount in queue.asked.items()}
    if queue.parent and demand != queue.demand:
        _add(queue.parent.asked, queue.demand, -1)
        _add(queue.parent.asked, demand, 1)
    queue.demand = demand


def _divide(parent: Queue, resource: str, stale: Iterable[Queue]) -> Iterable[tuple[Queue, int]]:
    """Returns children with their parts of the resource. Those whose parts are unchanged may be left out."""
    amount = parent.deserved.get(resource, 0)
    indexes, split = parent.splits.get(resource, ({}, None))
    if split and split.amount == amount:
        before = split.parts
        if all(
            split.absorb(indexes[child], child.as_sibling(resource))
            if child in indexes
            else resource not in child.demand
            for child in stale
        ):
            return () if split.parts is before else zip(indexes, split.parts, strict=True)
    wanting = [child for child in parent.children if resource in child.demand]
    split = FairShareSplit(amount, [child.as_sibling(resource) for child in wanting])
    parent.splits[resource] = {child: index for index, child in enumerate(wanting)}, split
    return zip(wanting, split.parts, strict=True)
