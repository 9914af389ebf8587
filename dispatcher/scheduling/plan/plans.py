"""Plans to start a job. Making a plan changes nothing, and `actions/admit.py` carries it out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from dispatcher.model.jobs import Job
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.feasibility.start_options import StartOption
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.plan.evictions import PlannedEviction, plan_cost

PlanRank = tuple[tuple[int, float], tuple[int, int, float], float, str]


@dataclass(slots=True)
class Plan:
    """Where a job's minimum would go, and who would be evicted for it."""

    cluster: ClusterInfo
    minimum: Minimum
    placement: Placement
    evictions: list[PlannedEviction] = field(default_factory=list)
    in_free_room: bool = True  # False if it needs victims, or room that stopping pods still hold.
    lenders: tuple[str, ...] = ()  # the jobs whose reserved room it borrows
    # If it needs new nodes, where all its pods go in the cluster's grown table. `placement` has the rest.
    with_new_nodes: Placement | None = None

    def rank(self, job: Job) -> PlanRank:
        """Returns a sort key for plans of equal cost, lowest for the best."""
        cluster = self.cluster
        # If two clusters pack equally well the smaller wins, which leaves the larger for the largest gangs.
        return cluster.preference(job), self.placement.packing, cluster.scorer.size, cluster.name


class Choice(NamedTuple):
    """The best plan, and what the audit needs to say why the other clusters lost."""

    plan: Plan
    possible: Collection[ClusterInfo]  # the clusters that were not ruled out
    with_costlier_victims: Collection[ClusterInfo] = ()


def best(job: Job, plans: list[Plan]) -> Plan:
    return min(plans, key=lambda plan: (plan_cost(plan.evictions), plan.rank(job))) if plans[1:] else plans[0]


def best_choice(
    job: Job, options: Iterable[StartOption], choose: Callable[[StartOption], Choice | None]
) -> Choice | None:
    """Returns the best choice among the options of the first tier that has any."""
    for _, tier in groupby(options, key=lambda option: option.tier):
        if choices := list(filter(None, map(choose, tier))):
            if len(choices) == 1:
                return choices[0]
            plan = best(job, [choice.plan for choice in choices])
            chosen = next(choice for choice in choices if choice.plan is plan)
            return chosen._replace(possible={cluster for choice in choices for cluster in choice.possible})
    return None
