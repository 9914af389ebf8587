"""The queue tree and its accounts: demand, deserved, allocated and usage."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import QueueSpec, Usage
from dispatcher.model.resources import Amounts, Resources
from dispatcher.model.specs import DEFAULT_QUEUE
from dispatcher.scheduling.shares import Claimant, divide

MOST_LEVELS = 32
_WEIGHT_SCALE = 1_000_000  # weights are counted in millionths


class Queue:
    """A leaf or a parent. Its accounts include everything below it."""

    def __init__(self, spec: QueueSpec, usage: Usage) -> None:
        self.spec = spec
        self.name = spec.name
        self.usage = usage
        self.parent: Queue | None = None
        self.children: list[Queue] = []
        self.lineage: list[Queue] = []  # itself and those above it, without the root
        self.guarantee: Resources = spec.guarantee  # no less than its children's together
        self.min_runtime = spec.min_runtime  # the longest from here up
        self.reclaim_freely_for = spec.reclaim_freely_for  # the nearest from here up that is not the default
        self.jobs = 0  # live ones, in a leaf
        self.asked: Counter[str] = Counter()  # a leaf's demand, before it is cut to the capability
        self.allocated: Counter[str] = Counter()
        self.booked: Counter[str] = Counter()
        self.demand: dict[str, int] = {}
        self.deserved: dict[str, int] = {}
        self.overdrawn: set[str] = set()  # resources of which some child has more than it deserves

    @property
    def share(self) -> float:
        share = 0.0
        for name, amount in self.allocated.items():
            if amount:
                deserved = self.deserved.get(name)
                share = max(share, amount / deserved if deserved else math.inf)
        return share

    def leaves(self) -> Iterator[Queue]:
        if not self.children:
            yield self
        for child in self.children:
            yield from child.leaves()

    def lacks(self, requests: Amounts, kept: Mapping[Queue, Amounts] | None = None) -> Lacks:
        """What the requests lack under each capability from here up, with some room `kept` for others."""
        lacks: Lacks = {}
        for queue in self.lineage:
            for name, most in queue.spec.capability.items():
                spare = most - queue.booked[name]
                if kept and spare > 0:
                    spare = max(0, spare - kept.get(queue, {}).get(name, 0))
                if name in requests and requests[name] > spare:
                    lacks.setdefault(queue, {})[name] = requests[name] - spare
        return lacks

    def is_guaranteed(self, requests: Amounts) -> bool:
        """Whether a guarantee from here up speaks of the requests, and has room for them."""
        return any(
            (named := [name for name in queue.guarantee if name in requests])
            and queue.stays_within(queue.guarantee, requests, named)
            for queue in self.lineage
        )

    def stays_within(self, limit: Amounts, requests: Amounts, resources: Iterable[str]) -> bool:
        return all(self.allocated[name] + requests[name] <= limit.get(name, 0) for name in resources)


Lacks = dict[Queue, dict[str, int]]


class QueueTree:
    def __init__(self, specs: Iterable[QueueSpec], usage: Mapping[str, Usage], half_life: float) -> None:
        self.root = Queue(QueueSpec(""), Usage())
        self.half_life = half_life
        self.capacity: Amounts = {}
        self._queues = {spec.name: Queue(spec, usage.get(spec.name, Usage())) for spec in specs}
        self._shares_stale = True
        self._rates_stale: set[Queue] = set()
        self._link()

    def __getitem__(self, name: str) -> Queue:
        return self._queues[name]

    def __contains__(self, name: str) -> bool:
        return name in self._queues

    def __iter__(self) -> Iterator[Queue]:
        """Parents before their children, and siblings by name."""
        stack = self.root.children[::-1]
        while stack:
            queue = stack.pop()
            yield queue
            stack += queue.children[::-1]

    def put(self, specs: Iterable[QueueSpec]) -> None:
        specs = list(specs)
        self._check(specs)
        for spec in specs:
            self._queues.setdefault(spec.name, Queue(spec, Usage())).spec = spec
        self._link()

    def remove(self, name: str) -> None:
        del self._queues[name]
        self._link()

    def set_capacity(self, capacity: Amounts) -> None:
        if capacity != self.capacity:
            self.capacity = capacity
            self._shares_stale = True
            self._rates_stale.update(self._queues.values())

    def ask(self, leaf: Queue, amounts: Amounts, times: int) -> None:
        if amounts and times:
            _add(leaf.asked, amounts, times)
            self._shares_stale = True

    def charge(self, leaf: Queue, amounts: Amounts, sign: int, *, counts_in_shares: bool) -> None:
        for queue in leaf.lineage:
            _add(queue.booked, amounts, sign)
            if counts_in_shares:
                _add(queue.allocated, amounts, sign)
        self._rates_stale.update(leaf.lineage)
        self._shares_stale = True

    def refresh_shares(self) -> None:
        if self._shares_stale:
            self._shares_stale = False
            _sum_demand(self.root)
            self.root.deserved = {
                name: min(amount, self.capacity.get(name, 0)) for name, amount in self.root.demand.items()
            }
            _hand_down(self.root)

    def fraction(self, amounts: Amounts) -> float:
        """The largest part of the fleet's capacity that the amounts take."""
        return max(
            (amount / whole for name, amount in amounts.items() if (whole := self.capacity.get(name))),
            default=0.0,
        )

    def usage(self, queue: Queue, now: float) -> float:
        return self._decayed(queue.usage, now) / queue.spec.weight

    def refresh_usage(self, now: float) -> dict[str, Usage]:
        """Starts a new stretch for each queue whose part of the fleet has changed, and returns those."""
        changed = {}
        for queue in self._rates_stale:
            rate = self.fraction(queue.allocated)
            if rate != queue.usage.rate:
                changed[queue.name] = queue.usage = Usage(self._decayed(queue.usage, now), now, rate)
        self._rates_stale.clear()
        return changed

    def _decayed(self, usage: Usage, now: float) -> float:
        kept = math.pow(0.5, max(0.0, now - usage.at) / self.half_life)
        return usage.value * kept + usage.rate * self.half_life / math.log(2) * (1 - kept)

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
        for queue in (self.root, *self._queues.values()):
            queue.children = []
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
            below = Resources.total((child.guarantee, 1) for child in queue.children)
            queue.guarantee = queue.spec.guarantee + below.less(queue.spec.guarantee)
            if not queue.jobs:
                queue.allocated = sum((child.allocated for child in queue.children), Counter())
                queue.booked = sum((child.booked for child in queue.children), Counter())
        self._shares_stale = True
        self._rates_stale = set(queues)


def _add(account: Counter[str], amounts: Amounts, times: int) -> None:
    for name, amount in amounts.items():
        account[name] += amount * times
        if not account[name]:
            account.pop(name)


def _sum_demand(queue: Queue) -> None:
    demand = dict(queue.asked)
    for child in queue.children:
        _sum_demand(child)
        for name, amount in child.demand.items():
            demand[name] = demand.get(name, 0) + amount
    for name, most in queue.spec.capability.items():
        if demand.get(name, 0) > most:
            demand[name] = most
    queue.demand = demand


def _hand_down(parent: Queue) -> None:
    for child in parent.children:
        child.deserved = child.demand.copy()
    for name, amount in parent.deserved.items():
        wanting = [child for child in parent.children if name in child.demand]
        if sum(child.demand[name] for child in wanting) > amount:
            claimants = [
                Claimant(
                    max(1, round(child.spec.weight * _WEIGHT_SCALE)),
                    child.guarantee[name],
                    child.demand[name],
                    child.allocated[name],
                )
                for child in wanting
            ]
            for child, part in zip(wanting, divide(amount, claimants), strict=True):
                child.deserved[name] = part
    parent.overdrawn = set()
    for child in parent.children:
        for name, amount in child.allocated.items():
            if amount > child.deserved.get(name, 0):
                parent.overdrawn.add(name)
        if child.children:
            _hand_down(child)
