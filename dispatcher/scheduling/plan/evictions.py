"""The evictions that a plan can contain, and what they cost."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from dispatcher.model.decisions import Rule
from dispatcher.model.jobs import Pod
from dispatcher.model.resources import Resources
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.quota.queue import Queue

PlanCost = tuple[bool, float, float, int]  # see `plan_cost`


@dataclass(eq=False)
class Preemptee:
    """An allocation that the claimant may evict, as a whole or in part."""

    allocation: Allocation
    leaf: Queue
    path: list[Queue]  # from its leaf up to its branch; empty if it is in the claimant's own leaf
    order: (
        int  # A search takes the lowest first. It is the job's priority, unless some victims are preferred.
    )
    age: float
    is_young: bool  # The fair-share rule may evict it whole.
    may_go_whole: bool
    spare_pods: int  # how many pods it has above its minimum

    @cached_property
    def pods(self) -> list[Pod]:
        return self.allocation.booked

    @cached_property
    def on_node(self) -> dict[str, list[Pod]]:
        on_node: dict[str, list[Pod]] = {}
        for pod in self.pods:
            on_node.setdefault(pod.node, []).append(pod)
        return on_node

    @cached_property
    def set_priorities(self) -> dict[str, int]:
        return {pods.name: pods.priority for pods in self.allocation.attempt.terms.gang.sets}

    def is_under(self, queue: Queue) -> bool:
        return queue in self.leaf.lineage


class EvictionUnit(NamedTuple):
    """What can be evicted in one step: a pod above a job's minimum or, with no `pod`, the whole job."""

    preemptee: Preemptee
    pod: Pod | None


class PlannedEviction(NamedTuple):
    """An eviction unit that has been chosen, with what it frees and the work that it loses."""

    unit: EvictionUnit
    pods: list[Pod]  # For a whole job, these are the pods that were not already evicted singly.
    amounts: Resources  # what its queue is no longer charged
    rule: Rule
    size: float  # its largest fraction of the fleet
    work: float  # the work lost, in seconds of the whole fleet

    @property
    def whole(self) -> bool:
        return self.unit.pod is None

    @property
    def allocation(self) -> Allocation:
        return self.unit.preemptee.allocation


def plan_cost(evictions: list[PlannedEviction]) -> PlanCost:
    """Returns a sort key, lowest for the best plan.

    It compares whether any whole job is evicted, then the highest priority among the victims, then the work
    lost, and then the number of pods.
    """
    if not evictions:
        return False, -math.inf, 0, 0
    return (
        any(eviction.whole for eviction in evictions),
        max(eviction.allocation.job.priority for eviction in evictions),
        sum(eviction.work for eviction in evictions),
        sum(len(eviction.pods) for eviction in evictions),
    )
