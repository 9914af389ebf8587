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


def preference(job: Job, site: Site) -> tuple[int, float]:
    preferred = job.terms.gang.prefer_clusters
    return preferred.index(site.name) if site.name in preferred else len(preferred), site.record.spec.cost


def best(job: Job, plans: list[Plan]) -> Plan:
    return min(
        plans,
        key=lambda plan: (
            harm(plan.takings),
            preference(job, plan.site),
            plan.placement.packing,
            plan.site.name,
        ),
    )
