"""Plans a start for a job in room that is free now. Changes nothing."""

from __future__ import annotations

from dispatcher.model.jobs import Job
from dispatcher.model.states import Reason
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.feasibility.checker import Prospects, Way
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.plan.plans import Choice, Plan, best
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import State

_FURTHEST_FIRST = [Reason.ROOM_RESERVED, Reason.NO_ROOM, Reason.QUEUE_AT_CAPABILITY]
SCAN_ABOVE = 2  # on so few clusters, placing the gang on each is quicker than a scan of the fleet


def choose(state: State, job: Job, prospects: Prospects, reservations: Reservations) -> Choice | Reason:
    """The best plan of the best way that has any, or else how far the job got."""
    leaf, reasons = state.tree[job.queue], []
    for way in state.judge.ways_for_now(job.terms.gang, leaf, prospects):
        found = _choose(state, job, leaf, way, reservations)
        if isinstance(found, Choice):
            return found
        reasons.append(found)
    return min(reasons, key=_FURTHEST_FIRST.index, default=Reason.NO_ROOM)


def _choose(state: State, job: Job, leaf: Queue, way: Way, reservations: Reservations) -> Choice | Reason:
    minimum, ends = way.minimum, job.ends_by(state.now)
    if leaf.lacks(minimum.requests):
        return Reason.QUEUE_AT_CAPABILITY
    sites = _with_room(state, way)
    if not sites:
        return Reason.NO_ROOM
    if reservations and leaf.lacks(minimum.requests, reservations.kept_under_capabilities(job, ends)):
        return Reason.ROOM_RESERVED
    plans, reserved = [], set()
    for site in reservations.sites_kept_from(job, sites):
        if (kept := reservations.kept_on(site, job, ends)) is not None:
            reserved.add(site)
            if isinstance(placement := minimum.place_around(site, kept), Placement):
                plans.append(Plan(site, minimum, placement))
    others = [site for site in sites if site not in reserved] if reserved else sites
    possible = [*others, *(plan.site for plan in plans)]
    plans += _promising_plans(state, job, minimum, others)
    return Choice(best(job, plans), possible) if plans else Reason.ROOM_RESERVED


def _with_room(state: State, way: Way) -> list[Site]:
    minimum, sites = way.minimum, way.sites + way.undecided
    if len(sites) > SCAN_ABOVE:
        census = state.census
        sites = census.grid.chosen(minimum.might_fit(census, census.now) & way.anywhere)
        if minimum.is_plain:
            return sites
    return [site for site in sites if isinstance(minimum.place_now(site), Placement)]


def _promising_plans(state: State, job: Job, minimum: Minimum, sites: list[Site]) -> list[Plan]:
    """The best plan on those clusters is among them."""
    if len(sites) <= SCAN_ABOVE or not minimum.is_plain:
        return [_plan(minimum, site) for site in sites]
    least, place = state.outlook.least_waste(*minimum.needs[0]).tolist(), state.census.grid.place
    bounds = [(site.preference(job), (least[place[site]], 0), site.packer.size, site.name) for site in sites]
    chosen: Plan | None = None
    for bound in sorted(bounds):
        if chosen and chosen.standing(job) < bound:
            break
        plan = _plan(minimum, state.sites[bound[-1]])
        chosen = best(job, [chosen, plan]) if chosen else plan
    return [chosen] if chosen else []


def _plan(minimum: Minimum, site: Site) -> Plan:
    placement = minimum.place_now(site)
    assert isinstance(placement, Placement)
    return Plan(site, minimum, placement)
