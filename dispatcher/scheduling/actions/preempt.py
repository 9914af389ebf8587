"""Plans a start for a job that lacks room, at the expense of others. Changes nothing."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.feasibility.checker import Way
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.placement.node_table import Ints, add_at
from dispatcher.scheduling.plan.evictions import Harm, harm
from dispatcher.scheduling.plan.plans import Choice, Plan, best
from dispatcher.scheduling.preemption.cluster_cost_bounds import LeastHarm
from dispatcher.scheduling.preemption.policy import Holders, Prey
from dispatcher.scheduling.preemption.victim_selection import Problem, victims_for
from dispatcher.scheduling.state.engine_state import State


class _Hope(NamedTuple):
    """A cluster that passes the quick tests."""

    least_harm: Harm
    readings: list[Problem]


def choose(state: State, job: Job, way: Way, prey: Prey, reservations: Reservations) -> Choice | None:
    hopes = _hopes(state, job, way, prey, reservations)
    plans: list[Plan] = []
    for hope in sorted(hopes.values(), key=lambda hope: hope.least_harm):
        if plans and _is_outdone(hope, plans):
            break
        for reading in hope.readings:
            if found := list(_solutions(state, way.minimum, reading, prey.holders(reading.short))):
                plans.append(best(job, found))
                break
    if not plans:
        return None
    chosen = best(job, plans)
    harms = {site: hope.least_harm for site, hope in hopes.items()} | {p.site: harm(p.takings) for p in plans}
    harder = {site for site, each in harms.items() if each > harms[chosen.site]}
    return Choice(chosen, harder.union(plan.site for plan in plans), harder)


def _is_outdone(hope: _Hope, plans: list[Plan]) -> bool:
    return any(harm(plan.takings) < hope.least_harm for plan in plans)


def _hopes(state: State, job: Job, way: Way, prey: Prey, reservations: Reservations) -> dict[Site, _Hope]:
    leaf, minimum, ends = state.tree[job.queue], way.minimum, job.ends_by(state.now)
    lacks = leaf.lacks(minimum.requests, reservations.kept_under_capabilities(job, ends))
    passed: dict[Site, list[Problem]] = {}
    for site in prey.within_reach(way):
        everywhere = np.ones(len(site.table), np.bool_)
        problem = Problem(
            site, minimum.layout(site), site.table.later, everywhere, minimum.shortage(site), lacks
        )
        readings = [each for each in _readings(problem, prey) if _might_be_solved(each, prey)]
        # Reservations are dear to work out, so they come second.
        if readings and (kept := reservations.kept_on(site, job, ends, whole=True)) is not None:
            swap = leaf.is_guaranteed(minimum.requests) or reservations.are_all_below(job)
            problem = _leaving(kept, problem, swap=swap)
            readings = [each for each in _readings(problem, prey) if _might_be_solved(each, prey)]
        if readings:
            passed[site] = readings
    bounds = cache(LeastHarm)

    def least_harm(problem: Problem) -> Harm:
        if len(passed) == 1 or not problem.shortage:
            return harm([])
        return bounds(prey.holders(problem.short)).on(problem.site, problem.shortage)

    return {site: _Hope(min(map(least_harm, readings)), readings) for site, readings in passed.items()}


def _readings(problem: Problem, prey: Prey) -> Iterator[Problem]:
    """Where nodes lack different resources, the job also counts as short of just one, if that one would do.

    Otherwise one node that is out of memory would stop all reclaim of CPUs.
    """
    yield problem
    if len(problem.shortage) > 1 and not any(problem.shortage.values()):
        for name in filter(prey.might_reclaim, problem.shortage):
            if problem.layout.fits_with_all_of(name, np.maximum(problem.room, 0) * problem.open):
                yield problem._replace(shortage={name: 0})


def _leaving(kept: Ints, problem: Problem, *, swap: bool) -> Problem:
    """On a node that a reservation is still draining, only a `swap` puts the job in a victim's place."""
    room, rows = problem.room, [row for demand in problem.layout.demands for row in demand.view.rows]
    spare = np.minimum(room, np.maximum(room - kept, 0))
    open_nodes = problem.open & (swap | (kept <= np.maximum(room, 0))[rows].all(axis=0))
    shortage = problem.layout.shortage(np.maximum(spare, 0) * open_nodes)
    return problem._replace(room=spare, open=open_nodes, shortage=shortage)


def _might_be_solved(problem: Problem, prey: Prey) -> bool:
    """Quick tests that most waiting jobs fail."""
    holders = prey.holders(problem.short)
    for queue, lacks in problem.lacks.items():
        if any(holders.most_under(queue, name) < amount for name, amount in lacks.items()):
            return False
    return not problem.shortage or (
        problem.site.number in holders.sites
        and all(holders.most_on(problem.site, name) >= amount for name, amount in problem.shortage.items())
        and problem.layout.fits(_room_without(problem, holders))
    )


def _room_without(problem: Problem, holders: Holders) -> Ints:
    room, pods = problem.room.copy(), holders.pods_on(problem.site)
    add_at(room, pods.nodes, pods.amounts)
    open_room: Ints = np.maximum(room, 0) * problem.open
    return open_room


def _solutions(state: State, minimum: Minimum, problem: Problem, holders: Holders) -> Iterator[Plan]:
    for domain in problem.layout.domains_that_might_fit(_room_without(problem, holders)):
        within = problem._replace(open=problem.open & domain)
        if found := victims_for(state, within, holders):
            takings, room = found
            if isinstance(placement := problem.layout.place(room), Placement):
                yield Plan(problem.site, minimum, placement, takings, in_free_room=False)
