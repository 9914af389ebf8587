"""A decision to start a job that has not been carried out: a dry run would stop here."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from dispatcher.model.jobs import Job
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.plan.evictions import Taking, harm

Standing = tuple[tuple[int, float], tuple[int, float], float, str]


@dataclass(frozen=True, slots=True)
class Plan:
    site: Site
    minimum: Minimum
    placement: Placement
    takings: list[Taking] = field(default_factory=list)
    in_free_room: bool = True  # false if it counts on victims, or on room that is releasing

    def standing(self, job: Job) -> Standing:
        """Among plans that do equal harm, lowest is best."""
        site = self.site
        # Of two that pack alike the smaller is filled, since only the larger takes the largest gangs.
        return site.preference(job), self.placement.packing, site.packer.size, site.name


class Choice(NamedTuple):
    plan: Plan
    possible: Collection[Site]  # every cluster where there was a plan
    harder_on_victims: Collection[Site] = ()


def best(job: Job, plans: list[Plan]) -> Plan:
    return min(plans, key=lambda plan: (harm(plan.takings), plan.standing(job))) if plans[1:] else plans[0]
