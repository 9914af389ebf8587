"""Victims, and a ledger that keeps a choice of them within the rules."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from dispatcher.model.decisions import Rule
from dispatcher.model.jobs import Pod
from dispatcher.model.resources import Resources
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.quota.queue_tree import Queue

PlanCost = tuple[bool, float, float, int]  # see `plan_cost`


@dataclass(eq=False)
class Preemptee:
    """A run that the claimant may take pods from."""

    allocation: Allocation
    rule: Rule
    branch: Queue | None  # its side of the common ancestor; None within the claimant's own queue
    age: float
    may_go_whole: bool
    spare_pods: int  # above its minimum

    @cached_property
    def pods(self) -> list[Pod]:
        return self.allocation.booked

    @cached_property
    def on_node(self) -> dict[str, list[Pod]]:
        on_node: dict[str, list[Pod]] = {}
        for pod in self.pods:
            on_node.setdefault(pod.node, []).append(pod)
        return on_node

    def is_under(self, queue: Queue) -> bool:
        return self.allocation.account is not None and queue in self.allocation.account.queue.lineage


class EvictionUnit(NamedTuple):
    """One pod above a job's minimum or, with no pod, the whole job."""

    preemptee: Preemptee
    pod: Pod | None


class PlannedEviction(NamedTuple):
    unit: EvictionUnit
    pods: list[Pod]  # for a whole job, those not taken one by one before
    amounts: Resources
    work: float  # in seconds of the whole fleet

    @property
    def whole(self) -> bool:
        return self.unit.pod is None

    @property
    def allocation(self) -> Allocation:
        return self.unit.preemptee.allocation


def plan_cost(evictions: list[PlannedEviction]) -> PlanCost:
    """Lowest is best: no whole job, then the lowest highest priority, then the least work lost."""
    if not evictions:
        return False, -math.inf, 0, 0
    return (
        any(eviction.whole for eviction in evictions),
        max(eviction.allocation.job.priority for eviction in evictions),
        sum(eviction.work for eviction in evictions),
        sum(len(eviction.pods) for eviction in evictions),
    )
