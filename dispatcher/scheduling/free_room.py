"""Plans a start for a job in room that is free now. Changes nothing."""

from __future__ import annotations

from dispatcher.model.jobs import Job
from dispatcher.model.states import Reason
from dispatcher.scheduling.placement import Placement
from dispatcher.scheduling.plans import Plan
from dispatcher.scheduling.prospects import Prospects, Way
from dispatcher.scheduling.queues import Queue
from dispatcher.scheduling.reservations import Reservations
from dispatcher.scheduling.state import State

_FURTHEST_FIRST = [Reason.ROOM_RESERVED, Reason.NO_ROOM, Reason.QUEUE_AT_CAPABILITY]


def plans(state: State, job: Job, prospects: Prospects, reservations: Reservations) -> list[Plan] | Reason:
    """The plan on each cluster for the best way that has any, or else how far the job got."""
    leaf, ends, reasons = state.tree[job.queue], job.ends_by(state.now), []
    for way in state.judge.ways_for_now(job.terms.gang, leaf, prospects):
        found = _plans(job, leaf, way, ends, reservations)
        if not isinstance(found, Reason):
            return found
        reasons.append(found)
    return min(reasons, key=_FURTHEST_FIRST.index, default=Reason.NO_ROOM)


def _plans(job: Job, leaf: Queue, way: Way, ends: float, reservations: Reservations) -> list[Plan] | Reason:
    minimum = way.minimum
    if leaf.lacks(minimum.requests):
        return Reason.QUEUE_AT_CAPABILITY
    sites = [site for site in (*way.sites, *way.undecided) if isinstance(minimum.place_now(site), Placement)]
    if not sites:
        return Reason.NO_ROOM
    if reservations and leaf.lacks(minimum.requests, reservations.kept_under_capabilities(job, ends)):
        return Reason.ROOM_RESERVED
    found = []
    for site in sites:
        kept = reservations.kept_on(site, job, ends)
        placement = minimum.place_now(site) if kept is None else minimum.place_around(site, kept)
        if isinstance(placement, Placement):
            found.append(Plan(site, minimum, placement))
    return found or Reason.ROOM_RESERVED
