"""Plans a start for a job that lacks room, at the expense of others. Changes nothing."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.scheduling.clearing import Clearing, Problem
from dispatcher.scheduling.gangs import Minimum
from dispatcher.scheduling.nodes import Ints, add_at
from dispatcher.scheduling.placement import Layout, Placement
from dispatcher.scheduling.plans import Plan, best
from dispatcher.scheduling.prospects import Way
from dispatcher.scheduling.queues import Lacks
from dispatcher.scheduling.reservations import Reservations
from dispatcher.scheduling.sites import Site
from dispatcher.scheduling.state import State
from dispatcher.scheduling.victims import Holder, Prey


def plans(
    state: State, job: Job, ends: float, way: Way, prey: Prey, reservations: Reservations
) -> list[Plan]:
    """The best plan on each cluster that has one."""
    leaf, requests = state.tree[job.queue], way.minimum.requests
    lacks = leaf.lacks(requests, reservations.kept_under_capabilities(job, ends))
    found = []
    for site in way.sites:
        layout = way.minimum.layout(site)
        problem = _problem(site, layout, site.table.later, lacks)
        if not _could_be_solved(problem, prey):
            continue  # before asking for reservations, which are dear to work out
        if (kept := reservations.kept_on(site, job, ends, whole=True)) is not None:
            problem = _leaving(kept, problem, swap=leaf.is_guaranteed(requests))
        if on_site := list(_solutions(state, way.minimum, problem, prey)):
            found.append(best(job, on_site))
    return found


def _problem(site: Site, layout: Layout, room: Ints, lacks: Lacks, closed: Ints | None = None) -> Problem:
    open_nodes = np.ones(len(site.table), np.bool_)
    if closed is not None:
        open_nodes[closed] = False
    short = _short_on_nodes(site, layout, np.maximum(room, 0) * open_nodes).union(*lacks.values())
    return Problem(site, layout, room, open_nodes, lacks, short)


def _leaving(kept: Ints, problem: Problem, *, swap: bool) -> Problem:
    """Where a reservation still waits for room, only a guarantee may put its job in a victim's place."""
    site, layout, room = problem.site, problem.layout, problem.room
    spare = np.minimum(room, np.maximum(room - kept, 0))
    rows = np.unique(np.concatenate([demand.view.rows for demand in layout.demands]))
    unmet = np.flatnonzero((kept > np.maximum(room, 0))[rows].any(axis=0))
    return _problem(site, layout, spare, problem.lacks, None if swap else unmet)


def _short_on_nodes(site: Site, layout: Layout, room: Ints) -> frozenset[str]:
    """The resources that by themselves keep the gang out or, if none does, all that some node lacks."""
    if layout.fits(room):
        return frozenset()
    alone, somewhere = np.zeros((2, len(room)), np.bool_)
    for demand in layout.demands:
        view = demand.view
        most = view.copies(site.table.capacity)
        copies = np.minimum(room[view.rows] // view.vector[view.rows, None], most)
        alone[view.rows] |= copies.sum(axis=1) < demand.pods
        somewhere[view.rows] |= (copies < most).any(axis=1)
    return frozenset(site.table.resources[row] for row in np.flatnonzero(alone if alone.any() else somewhere))


def _could_be_solved(problem: Problem, prey: Prey) -> bool:
    return not problem.short or problem.layout.fits(_room_without(problem, prey.holders(problem.short)))


def _room_without(problem: Problem, holders: list[Holder]) -> Ints:
    room = problem.room.copy()
    bookings = [h.run.booking for h in holders if h.run.site is problem.site and h.run.booking]
    if bookings:
        amounts = np.concatenate([booking.amounts * booking.staying for booking in bookings], axis=1)
        add_at(room, np.concatenate([booking.nodes for booking in bookings]), amounts)
    open_room: Ints = np.maximum(room, 0) * problem.open
    return open_room


def _solutions(state: State, minimum: Minimum, problem: Problem, prey: Prey) -> Iterator[Plan]:
    holders = prey.holders(problem.short) if problem.short else []
    at_best = _room_without(problem, holders)
    if not problem.layout.fits(at_best):
        return
    for domain in problem.layout.domains_that_might_fit(at_best):
        within = problem._replace(open=problem.open & domain)
        if not (plan := _solution(minimum, within, Clearing(state, within, holders))):
            continue
        yield plan
        # Once a victim of some priority must go, a lower one is no reason to lose more work.
        highest = max((taking.run.job.priority for taking in plan.takings), default=None)
        if highest is not None and any(taking.run.job.priority < highest for taking in plan.takings):
            lower = [holder for holder in holders if holder.run.job.priority <= highest]
            if plan := _solution(minimum, within, Clearing(state, within, lower, floor=highest)):
                yield plan


def _solution(minimum: Minimum, problem: Problem, clearing: Clearing) -> Plan | None:
    takings = clearing.solve()
    if takings is None:
        return None
    placement = problem.layout.place(clearing.room)
    return Plan(problem.site, minimum, placement, takings) if isinstance(placement, Placement) else None
