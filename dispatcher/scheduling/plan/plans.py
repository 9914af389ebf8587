"""A decision to start a job that has not been carried out: a dry run would stop here."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.model.jobs import Job
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.plan.evictions import PlannedEviction, plan_cost

PlanRank = tuple[tuple[int, float], tuple[int, float], float, str]


@dataclass(frozen=True, slots=True)
class Plan:
    cluster: ClusterInfo
    minimum: Minimum
    placement: Placement
    evictions: list[PlannedEviction] = field(default_factory=list)
    in_free_room: bool = True  # false if it counts on victims, or on room that is releasing

    def rank(self, job: Job) -> PlanRank:
        """Among plans that do equal harm, lowest is best."""
        cluster = self.cluster
        # Of two that pack alike the smaller is filled, since only the larger takes the largest gangs.
        return cluster.preference(job), self.placement.packing, cluster.scorer.size, cluster.name


class Choice(NamedTuple):
    plan: Plan
    possible: Collection[ClusterInfo]  # every cluster where there was a plan
    with_costlier_victims: Collection[ClusterInfo] = ()


def best(job: Job, plans: list[Plan]) -> Plan:
    return min(plans, key=lambda plan: (plan_cost(plan.evictions), plan.rank(job))) if plans[1:] else plans[0]
