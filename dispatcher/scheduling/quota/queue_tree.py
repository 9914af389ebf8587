"""The queue tree and its accounts: demand, deserved, allocated and usage."""

from __future__ import annotations

import math
from bisect import insort
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from dispatcher.model.errors import Invalid
from dispatcher.model.exclusive import is_exclusive
from dispatcher.model.fleet import QueueSpec, ShareBy, Usage
from dispatcher.model.jobs import Job
from dispatcher.model.resources import MAX_AMOUNT, Amounts, Resources
from dispatcher.model.specs import DEFAULT_QUEUE
from dispatcher.scheduling.quota.charges import JOBS, key_of, resource_of
from dispatcher.scheduling.quota.fair_share import FairShareSplit
from dispatcher.scheduling.quota.queue import Queue

MOST_LEVELS = 32


class QueueTree:
    """All queues and their accounts. Shares and usage are recomputed only on request."""

    def __init__(
        self,
        specs: Iterable[QueueSpec],
        usage: Mapping[str, Usage],
        half_life: float,
        user_usage: Mapping[tuple[str, str], Usage] | None = None,
    ) -> None:
        self.root = Queue(QueueSpec(""), Usage())
        self.half_life = half_life
        self.capacity: Amounts = {}
        self.flavor_capacity: Amounts = {}
        self.numbers = 1  # how many queue numbers have been given out, the root's included
        self.version = 0  # It goes up when the tree's shape or settings change.
        # Both sets collect the queues whose allocated or deserved has changed. `QueueOrder` empties the first
        # and `QueueColumns` the second.
        self.reranked: set[Queue] = set()
        self.rebalanced: set[Queue] = set()
        self._queues = {spec.name: self._new_queue(spec, usage.get(spec.name, Usage())) for spec in specs}
        self._shares_stale: set[Queue] = set()  # queues whose figures changed, and their ancestors
        self._rates_stale: set[Queue] = set()
        self._people: dict[tuple[str, str], Queue] = {}  # each person's leaf, by queue and owner
        self._link()
        for (name, owner), used in (user_usage or {}).items():
            if name in self._queues and self._queues[name].by_user:
                self._add_person(self._queues[name], owner, used)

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

    def leaf_of(self, job: Job) -> Queue:
        """Returns the job's queue or, if that is shared by user, its owner's leaf below it."""
        queue = self._queues[job.queue]
        if not queue.by_user:
            return queue
        owner = job.owner or job.user
        leaf = self._people.get((job.queue, owner)) or self._add_person(queue, owner, Usage())
        leaf.user = job.user
        return leaf

    def existing_leaf_of(self, job: Job) -> Queue | None:
        """Like `leaf_of`, for a job that may have finished long ago. It adds no leaf."""
        queue = self._queues.get(job.queue)
        return self._people.get((job.queue, job.owner or job.user)) if queue and queue.by_user else queue

    def defined(self) -> Iterator[Queue]:
        """Yields the queues that an admin has defined, in the tree's order."""
        return (queue for queue in self if not queue.owner)

    def user_usage(self) -> dict[tuple[str, str], Usage]:
        return {key: leaf.usage for key, leaf in self._people.items()}

    def put(self, specs: Iterable[QueueSpec]) -> None:
        specs = list(specs)
        self.check(specs)
        for spec in specs:
            self._queues[spec.name] = self._queues.get(spec.name) or self._new_queue(spec, Usage())
            self._queues[spec.name].spec = spec
        self._link()

    def remove(self, name: str) -> None:
        del self._queues[name]
        self._link()

    def set_capacity(self, capacity: Amounts, flavor_capacity: Amounts) -> None:
        # An exclusive resource is never scarce here, so every queue deserves as much of it as it asks for.
        capacity, flavor_capacity = (
            {key: MAX_AMOUNT if is_exclusive(key) else amount for key, amount in amounts.items()}
            for amounts in (capacity, flavor_capacity)
        )
        if (capacity, flavor_capacity) != (self.capacity, self.flavor_capacity):
            self.capacity, self.flavor_capacity = capacity, flavor_capacity
            self._shares_stale.add(self.root)
            self._rates_stale.update(self)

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
                queue.allocated.pop(JOBS, None)
                self._mark_changed(queue)
        if counts_in_shares:
            _add(self.root.allocated, amounts, sign)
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
            root.deserved = {
                name: min(n, self.capacity.get(name) or self.flavor_capacity.get(name, 0))
                for name, n in root.demand.items()
            }
            self._hand_down(root, by_parent)

    def fraction(self, amounts: Amounts) -> float:
        """Returns the largest fraction of the fleet's capacity that the amounts take of any resource."""
        return max(
            (amount / whole for name, amount in amounts.items() if (whole := self.capacity.get(name))),
            default=0.0,
        )

    def used_fraction(self, resource: str, flavor: str) -> float:
        """Returns how much of the fleet's capacity, or of a flavor's, the queues hold together."""
        key = key_of(resource, flavor)
        return self.root.allocated[key] / max(
            1, (self.flavor_capacity if flavor else self.capacity).get(key, 0)
        )

    def usage(self, queue: Queue, now: float) -> float:
        """Returns the queue's decayed usage for each unit of its weight."""
        return self._decayed(queue.usage, now) / queue.spec.weight

    def refresh_usage(self, now: float) -> list[Queue]:
        """Starts a new usage rate for each queue whose part of the fleet has changed, and returns those."""
        changed = []
        for queue in self._rates_stale:
            rate = self.fraction(queue.allocated)
            if rate != queue.usage.rate:
                changed.append(queue)
                queue.usage = Usage(value=self._decayed(queue.usage, now), at=now, rate=rate)
        self._rates_stale.clear()
        return changed

    def _new_queue(self, spec: QueueSpec, usage: Usage, owner: str = "") -> Queue:
        self.numbers += 1
        return Queue(spec, usage, self.numbers - 1, owner=owner)

    def _add_person(self, parent: Queue, owner: str, usage: Usage) -> Queue:
        leaf = self._people[parent.name, owner] = self._new_queue(_person_spec(parent, owner), usage, owner)
        leaf.attach(parent)
        insort(parent.children, leaf, key=lambda child: child.name)
        self._rates_stale.add(leaf)
        self.version += 1
        return leaf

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

    def _decayed(self, usage: Usage, now: float) -> float:
        decay = math.pow(0.5, max(0.0, now - usage.at) / self.half_life)
        return usage.value * decay + usage.rate * self.half_life / math.log(2) * (1 - decay)

    def check(self, specs: list[QueueSpec]) -> None:
        parents = {name: queue.spec.parent for name, queue in self._queues.items()}
        parents.update((spec.name, spec.parent) for spec in specs)
        for index, spec in enumerate(specs):
            field = f"queues[{index}].parent"
            if spec.parent and spec.parent not in parents:
                raise Invalid(field, f"there is no queue {spec.parent!r}; list it too")
            if spec.parent == DEFAULT_QUEUE:
                raise Invalid(field, f"{DEFAULT_QUEUE!r} always takes jobs, so choose another parent")
            if (above := self._queues.get(spec.parent)) and above.live_jobs and not above.subqueues:
                raise Invalid(field, f"{spec.parent!r} has live jobs; finish or cancel them first")
        by_user = {name: queue.by_user for name, queue in self._queues.items()}
        by_user.update((spec.name, spec.share_by is ShareBy.USER) for spec in specs)
        for name, parent in parents.items():
            if by_user.get(parent):
                raise Invalid(
                    "queues",
                    f"{parent!r} has the queue {name!r} below it, so it cannot be shared by user; "
                    "set shareBy on the queues that take jobs",
                )
            ancestor = name
            for _ in range(MOST_LEVELS):
                ancestor = parents.get(ancestor, "")
            if ancestor:
                problem = f"the parents of {name!r} form a circle, or more than {MOST_LEVELS} levels"
                raise Invalid("queues", f"{problem}; let a queue above it have no parent")

    def _link(self) -> None:
        """Rebuilds the links between queues, and all that follows from them, after the specs have changed."""
        for (name, owner), leaf in list(self._people.items()):
            if name in self._queues and self._queues[name].by_user:
                leaf.spec = _person_spec(self._queues[name], owner)
            else:
                del self._people[name, owner]
        every = sorted([*self._queues.values(), *self._people.values()], key=lambda queue: queue.name)
        for queue in (self.root, *every):
            queue.children, queue.splits = [], {}
        for queue in every:
            self._queues.get(queue.spec.parent, self.root).children.append(queue)
        queues = list(self)
        for queue in queues:
            queue.attach(self._queues.get(queue.spec.parent, self.root))
        for queue in reversed(queues):
            queue.demand = {}
            below = Resources.total((child.guarantee, 1) for child in queue.children)
            queue.guarantee += below.less(queue.guarantee)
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
        if total := account.get(name, 0) + amount * times:
            account[name] = total
        else:
            account.pop(name, None)


def _person_spec(parent: Queue, owner: str) -> QueueSpec:
    limits = parent.spec.per_user
    return QueueSpec(
        f"{parent.name}/{owner}",
        parent=parent.name,
        capability=limits.capability,
        max_running=limits.max_running,
        flavors=limits.flavors,
    )


def _refresh_demand(queue: Queue) -> None:
    most, asked = queue.capability, dict(queue.asked)
    if (jobs := asked.get(JOBS, 0)) > most.get(JOBS, jobs):
        # Only some of its jobs can run at once, so it asks for that many jobs of average size.
        for key, amount in asked.items():
            at_once = -(-amount * most[JOBS] // jobs)
            asked[key] = min(amount, max(at_once, queue.allocated[key], queue.guarantee[key]))
    # A capability of all flavors together also limits what the queue can ask of each one.
    limited = (
        {key: min(n, most.get(key, n), most.get(resource_of(key), n)) for key, n in asked.items()}
        if most
        else asked
    )
    demand = {key: amount for key, amount in limited.items() if amount}
    if not any(JOBS in above.capability for above in queue.lineage[1:]):
        demand.pop(JOBS, None)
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
