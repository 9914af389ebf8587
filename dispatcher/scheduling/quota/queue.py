"""One queue: its settings as they apply in the tree, and its accounts. The keys are those of `charges.py`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from dispatcher.model.flavors import is_accelerator, lead_resource
from dispatcher.model.fleet import QueueSpec, ShareBy, Usage
from dispatcher.model.resources import NOTHING, Amounts
from dispatcher.scheduling.quota.charges import JOBS, counts_in_share, key_of, on_flavor
from dispatcher.scheduling.quota.key_columns import ColumnsByKey

_WEIGHT_SCALE = 1_000_000  # Weights are counted in millionths, so that splits use only integers.
_DEFAULTS = QueueSpec("")


class Queue:
    """A leaf or a parent queue. Its accounts include those of every queue below it.

    A queue that is shared by user has a leaf below it for each person, which users do not see as a queue.
    """

    def __init__(
        self, spec: QueueSpec, usage: Usage, by_key: ColumnsByKey | None = None, *, owner: str = ""
    ) -> None:
        self.number = 0  # unique in this tree; its row in `QueueColumns`
        self.spec = spec
        self.name = spec.name
        self.by_user = spec.share_by is ShareBy.USER
        self.owner = owner  # In a person's leaf, this is the `Job.owner` of its jobs,
        self.user = owner  # and this is the name that people are shown.
        self.usage = usage
        self.parent: Queue | None = None
        self.children: list[Queue] = []
        self.lineage: list[Queue] = []  # this queue and its ancestors, without the root
        self.depth = 0  # the length of the lineage
        self.guarantee = NOTHING  # raised to at least the sum of its children's
        self.capability: dict[str, int] = {}  # with those of its flavors, and its `maxRunning`
        self.counts_jobs = False  # whether a queue above it has a `maxRunning`
        self.weight = 1
        self.listed_flavors: frozenset[str] = frozenset()  # those that any queue in its lineage lists
        self.capped_flavors: frozenset[str] = frozenset()  # those of them that have a capability
        self.min_runtime = spec.min_runtime  # the longest in its lineage
        # The nearest queue in the lineage that sets a value other than the default decides this.
        self.reclaim_freely_for = spec.reclaim_freely_for
        self.jobs = 0  # the number of live jobs; zero in a parent
        self.asked: Counter[str] = Counter()  # its demand, before its own capability limits that
        self.allocated: Counter[str] = Counter()  # charges on the clusters that count in the shares
        self.booked: Counter[str] = Counter()  # charges on all clusters, which count for capabilities
        self.demand: dict[str, int] = {}
        self.in_columns: dict[str, int] = {}  # `allocated`, as it was last copied to `KeyColumns`
        # In a leaf, this counts the preemptible allocations of each priority.
        self.evictable: Counter[int] = Counter()
        self._by_key = ColumnsByKey() if by_key is None else by_key  # its tree's, if it is in one
        self._deserved: dict[str, int] = {}
        self._deserved_version = -1

    @property
    def deserved(self) -> Mapping[str, int]:
        """Its part of each thing that it asks for, as of the last `QueueTree.refresh_shares`."""
        by_key = self._by_key
        if self._deserved_version != by_key.version:
            self._deserved = {key: by_key[key].deserved.item(self.number) for key in self.demand}
            self._deserved_version = by_key.version
        return self._deserved

    @property
    def subqueues(self) -> list[Queue]:
        """The children that an admin has defined, which leaves out people's leaves."""
        return [] if self.by_user else self.children

    @property
    def live_jobs(self) -> int:
        return sum(leaf.jobs for leaf in self.leaves())

    @property
    def title(self) -> str:
        """How a message names it."""
        return f"{self.user} in queue {self.spec.parent}" if self.owner else f"queue {self.name}"

    def attach(self, parent: Queue) -> None:
        """Takes the settings from its spec, and those that it inherits from its parent."""
        spec = self.spec
        self.parent, self.lineage = parent, [self, *parent.lineage]
        self.depth = parent.depth + 1
        self.counts_jobs = parent.counts_jobs or JOBS in parent.capability
        self.weight = max(1, round(spec.weight * _WEIGHT_SCALE))
        self.min_runtime = max(spec.min_runtime, parent.min_runtime)
        inherits = spec.reclaim_freely_for == _DEFAULTS.reclaim_freely_for
        self.reclaim_freely_for = (parent if inherits else spec).reclaim_freely_for
        self.listed_flavors, self.capped_flavors = parent.listed_flavors, parent.capped_flavors
        self.guarantee, self.capability = spec.guarantee, dict(spec.capability)
        for flavor, quota in spec.flavors.items():
            self.listed_flavors |= {flavor}
            if quota.capability:
                self.capped_flavors |= {flavor}
            self.guarantee += on_flavor(quota.guarantee, flavor)
            self.capability |= on_flavor(quota.capability, flavor)
        if spec.max_running is not None:
            self.capability[JOBS] = spec.max_running

    @property
    def share(self) -> float:
        """The largest ratio of allocated to deserved, over the totals of all resources."""
        share = 0.0
        for name, amount in self.allocated.items():
            if counts_in_share(name):
                deserved = self._by_key[name].deserved.item(self.number)
                if not deserved:
                    return math.inf
                if amount / deserved > share:
                    share = amount / deserved
        return share

    def surplus(self, resource: str) -> int:
        return self.allocated.get(resource, 0) - self.deserved.get(resource, 0)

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
            for name, most in queue.capability.items():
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
            for name, most in queue.capability.items():
                left[name] = min(left.get(name, most), most if when_empty else most - queue.booked[name])
        return left

    def covers(self, requests: Amounts, flavor: str, change: Amounts = NOTHING) -> bool:
        """Whether this queue's guarantee covers a job, once `change` is added to what the queue holds.

        Either its own guarantee or its guarantee of the flavor must name the job's lead resource, and the
        queue must be within it on all that it names and the job asks for. Other resources come along, unless
        they are accelerators.
        """
        if not self.guarantee:
            return False
        lead = lead_resource(requests)
        for scope in {"", flavor}:
            named = [
                name for name in requests if key_of(name, scope) in self.guarantee or is_accelerator(name)
            ]
            if lead in named and all(self.is_within_guarantee(key_of(name, scope), change) for name in named):
                return True
        return False

    def is_within_guarantee(self, key: str, change: Amounts) -> bool:
        """Deserved is at least the guarantee, unless that had to shrink to fit the fleet."""
        return self.allocated[key] + change.get(key, 0) <= self.guarantee[key] and self.is_within_deserved(
            key, change
        )

    def is_within_deserved(self, key: str, change: Amounts) -> bool:
        return self.surplus(key) + change.get(key, 0) <= 0


CapabilityGaps = dict[Queue, dict[str, int]]
