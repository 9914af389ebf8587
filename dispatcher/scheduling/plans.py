"""A decision to start a job that has not been carried out: a dry run would stop here."""

from __future__ import annotations

from dataclasses import dataclass, field

from dispatcher.model.jobs import Job
from dispatcher.scheduling.gangs import Minimum
from dispatcher.scheduling.placement import Placement
from dispatcher.scheduling.sites import Site
from dispatcher.scheduling.victims import Taking, harm


@dataclass(frozen=True, slots=True)
class Plan:
    site: Site
    minimum: Minimum
    placement: Placement
    takings: list[Taking] = field(default_factory=list)
    in_free_room: bool = True  # false if it counts on victims, or on room that is releasing


def best(job: Job, plans: list[Plan]) -> Plan:
    def rank(plan: Plan) -> tuple[object, ...]:
        site = plan.site
        # Of two that pack alike the smaller is filled, since only the larger takes the largest gangs.
        return harm(plan.takings), site.preference(job), plan.placement.packing, site.packer.size, site.name

    return min(plans, key=rank) if len(plans) > 1 else plans[0]
