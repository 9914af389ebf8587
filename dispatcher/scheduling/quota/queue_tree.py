"""The queue tree and its accounts: demand, deserved, allocated and usage."""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections.abc import Collection, Iterable, Iterator, Mapping
from operator import attrgetter

import numpy as np

from dispatcher.model.exclusive import is_exclusive
from dispatcher.model.fleet import QueueSpec, ShareBy, Usage
from dispatcher.model.jobs import Job
from dispatcher.model.resources import MAX_AMOUNT, Amounts, Resources
from dispatcher.scheduling.quota.charges import JOBS, key_of
from dispatcher.scheduling.quota.demand import add_to, refresh_demand
from dispatcher.scheduling.quota.deserved import Deserved
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_columns import QueueColumns
from dispatcher.scheduling.quota.tree_checks import check_tree
from dispatcher.scheduling.structures.arrays import Floats, Ints

IDLE_HALF_LIVES = 30  # A person is forgotten after this many, when a billionth of their usage is left.
_NAME = attrgetter("name")
_DEPTH = attrgetter("depth")
_LOG_2 = math.log(2)


class QueueTree:
    """All queues and their accounts. Shares and usage are recomputed only on request."""

    def __init__(
        self,
        specs: Iterable[QueueSpec],
        usage: Mapping[str, Usage],
        half_life: float,
        user_usage: Mapping[tuple[str, str], Usage] | None = None,
    ) -> None:
        self.columns = QueueColumns()
        self.deserved = Deserved(self.columns)
        self.root = self._new_queue(QueueSpec(""), Usage())
        self.half_life = half_life
        self.capacity: Amounts = {}
        self.flavor_capacity: Amounts = {}
        self._queues = {spec.name: self._new_queue(spec, usage.get(spec.name, Usage())) for spec in specs}
        self._shares_stale: set[Queue] = set()  # queues whose figures changed, and their ancestors
        self._rates_stale: set[Queue] = set()
        self._holding: set[Queue] = set()  # those whose rate depends on the capacity
        self._people: dict[tuple[str, str], Queue] = {}  # each person's leaf, by queue and owner
        self._link()
        for (name, owner), used in (user_usage or {}).items():
            if name in self._queues and self._queues[name].by_user:
                self._add_person(self._queues[name], owner, used)

    @property
    def numbers(self) -> int:
        """Every `Queue.number` is below this."""
        return len(self.columns.items)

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

    def count_job(self, job: Job, sign: int) -> None:
        """Counts a live job in its leaf, or no longer if `sign` is -1."""
        leaf = self.leaf_of(job)
        leaf.jobs += sign
        if leaf.owner:
            self.columns.idle[leaf.number] = not leaf.jobs

    def forget_idle(self, now: float) -> list[tuple[str, str]]:
        """Drops the people who have no live job and no usage to speak of. Returns their queues and owners."""
        if not self._people:
            return []
        table = self.columns
        faded = (table.usage_value == 0) | (table.usage_at <= now - IDLE_HALF_LIVES * self.half_life)
        leaves = [table.item(row) for row in (table.idle & faded & (table.usage_rate == 0)).nonzero()[0]]
        for leaf in leaves:
            self.forget(leaf)
        return [(leaf.spec.parent, leaf.owner) for leaf in leaves]

    def forget(self, person: Queue) -> None:
        """Drops the leaf of a person who has no live job."""
        assert person.parent
        self.refresh_shares()
        siblings = person.parent.children
        del siblings[bisect_left(siblings, person.name, key=_NAME)]
        del self._people[person.spec.parent, person.owner]
        self._vacate(person)

    def defined(self) -> Iterator[Queue]:
        """Yields the queues that an admin has defined, in the tree's order."""
        stack = self.root.children[::-1]
        while stack:
            queue = stack.pop()
            yield queue
            stack += queue.subqueues[::-1]

    def user_usage(self) -> dict[tuple[str, str], Usage]:
        return {key: leaf.usage for key, leaf in self._people.items()}

    def check(self, specs: list[QueueSpec], removed: Collection[str] = ()) -> None:
        kept = self._queues.copy()
        for name in removed:
            del kept[name]
        check_tree(kept, specs)

    def put(self, specs: Iterable[QueueSpec], removed: Collection[str] = ()) -> None:
        """Adds or replaces some queues, and removes others, which must have no live jobs of their own."""
        specs = list(specs)
        self.check(specs, removed)
        if not removed and all(spec.name in self and self[spec.name].spec == spec for spec in specs):
            return
        for spec in specs:
            queue = self._queues[spec.name] = self._queues.get(spec.name) or self._new_queue(spec, Usage())
            queue.spec, queue.by_user = spec, spec.share_by is ShareBy.USER
        for name in removed:
            self._vacate(self._queues.pop(name))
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
            self._rates_stale |= self._holding

    def ask(self, leaf: Queue, amounts: Amounts, times: int) -> None:
        """Adds `amounts` to the leaf's demand that many `times`, which may be negative."""
        if amounts and times:
            add_to(leaf.asked, amounts, times)
            self._shares_stale.update(leaf.lineage)

    def charge(self, leaf: Queue, amounts: Amounts, sign: int, *, counts_in_shares: bool) -> None:
        """Charges `amounts` to the leaf and its ancestors, or refunds them if `sign` is -1."""
        booked = dict(amounts.items())
        for queue in leaf.lineage:
            add_to(queue.booked, booked, sign)
        if not counts_in_shares:
            return
        booked.pop(JOBS, None)
        for queue in (*leaf.lineage, self.root):
            add_to(queue.allocated, booked, sign)
        self._rates_stale.update(leaf.lineage)
        self._shares_stale.update(leaf.lineage)

    def refresh_shares(self) -> None:
        """Brings demand and deserved up to date. It visits only the queues whose accounts have changed."""
        if stale := self._shares_stale:
            root = self.root
            changed: list[tuple[Queue, Amounts]] = []
            root_changed = root in stale
            stale.discard(root)
            for queue in sorted(stale, key=_DEPTH, reverse=True):
                changed.append((queue, before := queue.demand))
                refresh_demand(queue)
                root_changed |= queue.demand is not before
            stale.clear()
            self.deserved.refresh(root, self._to_divide() if root_changed else root.demand, changed)

    def is_scarce(self) -> bool:
        """Whether the queues together ask for more of some resource than the fleet has."""
        self.refresh_shares()
        return any(self.root.asked.get(key, 0) > amount for key, amount in self.capacity.items())

    def fraction(self, amounts: Amounts) -> float:
        """Returns the largest fraction of the fleet's capacity that the amounts take of any resource."""
        largest, capacity = 0.0, self.capacity
        for name, amount in amounts.items():
            if (whole := capacity.get(name)) and amount / whole > largest:
                largest = amount / whole
        return largest

    def used_fraction(self, resource: str, flavor: str) -> float:
        """Returns how much of the fleet's capacity, or of a flavor's, the queues hold together."""
        key = key_of(resource, flavor)
        return self.root.allocated[key] / max(
            1, (self.flavor_capacity if flavor else self.capacity).get(key, 0)
        )

    def usage(self, queue: Queue, now: float) -> float:
        """Returns the queue's decayed usage for each unit of its weight."""
        return self._decayed(queue.usage, now) / queue.spec.weight

    def usages(self, rows: Ints, now: float) -> Floats:
        """Returns `usage` for many queues, to the last bit. NumPy's `power` may round differently."""
        table = self.columns
        decay = np.float_power(0.5, np.maximum(0.0, now - table.usage_at[rows]) / self.half_life)
        added = table.usage_rate[rows] * self.half_life / _LOG_2 * (1 - decay)
        usages: Floats = (table.usage_value[rows] * decay + added) / table.usage_weight[rows]
        return usages

    def refresh_usage(self, now: float) -> list[Queue]:
        """Starts a new usage rate for each queue whose part of the fleet has changed, and returns those."""
        changed = []
        for queue in self._rates_stale:
            (self._holding.add if queue.allocated else self._holding.discard)(queue)
            rate = self.fraction(queue.allocated)
            if rate != queue.usage.rate:
                changed.append(queue)
                queue.usage = Usage(value=self._decayed(queue.usage, now), at=now, rate=rate)
                self.columns.put_usage(queue)
        self._rates_stale.clear()
        return changed

    def _to_divide(self) -> dict[str, int]:
        """Returns as much of the capacity as the queues ask for."""
        return {
            key: min(amount, self.capacity.get(key) or self.flavor_capacity.get(key, 0))
            for key, amount in self.root.asked.items()
        }

    def _new_queue(self, spec: QueueSpec, usage: Usage, owner: str = "") -> Queue:
        queue = Queue(spec, usage, self.columns.by_key, owner=owner)
        self.columns.give_number(queue)
        return queue

    def _add_person(self, parent: Queue, owner: str, usage: Usage) -> Queue:
        leaf = self._people[parent.name, owner] = self._new_queue(_person_spec(parent, owner), usage, owner)
        leaf.attach(parent)
        insort(parent.children, leaf, key=_NAME)
        self.columns.place(leaf)
        self.columns.idle[leaf.number] = True
        self._rates_stale.add(leaf)
        return leaf

    def _vacate(self, leaf: Queue) -> None:
        self.columns.vacate(leaf)
        leaf.demand = {}
        for queues in (self._shares_stale, self._rates_stale, self._holding, self.deserved.reranked):
            queues.discard(leaf)

    def _decayed(self, usage: Usage, now: float) -> float:
        if now <= usage.at:
            return usage.value
        decay = math.pow(0.5, (now - usage.at) / self.half_life)
        return usage.value * decay + usage.rate * self.half_life / _LOG_2 * (1 - decay)

    def _link(self) -> None:
        """Rebuilds the links between queues, and all that follows from them, after the specs have changed."""
        for (name, owner), leaf in list(self._people.items()):
            if name in self._queues and self._queues[name].by_user:
                leaf.spec = _person_spec(self._queues[name], owner)
            else:
                self._vacate(self._people.pop((name, owner)))
        every = sorted([*self._queues.values(), *self._people.values()], key=_NAME)
        for queue in (self.root, *every):
            queue.children, queue.demand, queue.in_columns = [], {}, {}
        for queue in every:
            self._queues.get(queue.spec.parent, self.root).children.append(queue)
        queues = list(self)
        for queue in queues:
            queue.attach(self._queues.get(queue.spec.parent, self.root))
        for queue in reversed(queues):
            if queue.children:
                below = Resources.total((child.guarantee, 1) for child in queue.children if child.guarantee)
                queue.guarantee += below.less(queue.guarantee)
            if not queue.jobs:
                for account in (queue.asked, queue.allocated, queue.booked):
                    account.clear()
                for child in queue.children:
                    add_to(queue.allocated, child.allocated, 1)
                    add_to(queue.booked, child.booked, 1)
            if queue.asked or queue.allocated:
                self._shares_stale.update(queue.lineage)
        self.root.asked.clear()
        self.columns.place_all(queues)
        self._shares_stale.add(self.root)
        self._rates_stale = {queue for queue in queues if queue.allocated or queue.usage.rate}
        self.refresh_shares()


def _person_spec(parent: Queue, owner: str) -> QueueSpec:
    limits = parent.spec.per_user
    return QueueSpec(
        f"{parent.name}/{owner}",
        parent=parent.name,
        capability=limits.capability,
        max_running=limits.max_running,
        flavors=limits.flavors,
    )
