"""One round of decisions.

1. Fire the deadlines that have passed.
2. Start the claims whose victims are gone.
3. Judge which waiting jobs could ever start, and work out each queue's share from that.
4. Walk the order. Each job starts in free room, or preempts, or reserves, or is passed over.
5. Grow elastic gangs.
6. Bring usage up to date.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from dispatcher.model.jobs import Job
from dispatcher.model.resources import Resources
from dispatcher.model.states import Reason
from dispatcher.scheduling import claims, growth, lifecycle, preemption
from dispatcher.scheduling.admission import admit
from dispatcher.scheduling.order import Order
from dispatcher.scheduling.placement import Placement
from dispatcher.scheduling.plans import Plan, best
from dispatcher.scheduling.prospects import Way
from dispatcher.scheduling.reasons import ReasonLog
from dispatcher.scheduling.reservations import Reservations
from dispatcher.scheduling.sites import Run
from dispatcher.scheduling.state import State
from dispatcher.scheduling.victims import Prey
from dispatcher.scheduling.waiting import Group

Pause = Callable[[], bool]

_FURTHEST_FIRST = [Reason.ROOM_RESERVED, Reason.NO_ROOM, Reason.QUEUE_AT_CAPABILITY]


class Cycle:
    """A walk that is paused goes on where it stopped, so that jobs deep in the order get their turn."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._log = ReasonLog(state)
        self._passed: dict[Group, bool] = {}  # in this walk, and whether it reserved
        self._outdated = False  # since this walk began, something happened that could help a passed job
        self._started: set[Run] = set()
        self.wakeup = math.inf  # when time alone lifts a victim's protection

    def notice_event(self) -> None:
        self._outdated = True

    def run(self, pause: Pause) -> bool:
        state = self._state
        if lifecycle.fire_deadlines(state):
            self.notice_event()
        self._started = set(claims.settle(state))
        finished = self._walk_until_settled(pause)
        state.changes.usage.update(state.tree.refresh_usage(state.now))
        return finished

    def _judge(self, pause: Pause) -> bool:
        state = self._state
        if state.fleet_changed:
            state.fleet_changed = False
            usable = [site.table for site in state.sites.values() if site.usable]
            state.tree.set_capacity(dict(Resources.total((t.totals(t.capacity), 1) for t in usable)))
            state.waiting.doubt_all()
        for group in list(state.waiting.unjudged):
            prospects = state.judge.prospects(
                group.terms.gang, group.queue, group.avoid, state.sites.values()
            )
            state.waiting.judged(group, prospects)
            if not prospects.ways:
                self._log.note(group, prospects.obstacle or Reason.NO_ROOM)
            if state.waiting.unjudged and pause():
                return False
        return True

    def _walk_until_settled(self, pause: Pause) -> bool:
        resumed = bool(self._passed)
        while self._judge(pause):
            if not self._passed:
                self._outdated, self.wakeup = False, math.inf
            reservations = Reservations(self._state)
            if not self._walk(reservations, pause):
                return False
            anyone_waits, self._passed = bool(self._passed), {}
            # Under a load that outdates every walk, gangs would otherwise never grow.
            if (resumed or not self._outdated) and self._state.below_whole:
                self._outdated |= growth.grow(self._state, reservations, self._started) and anyone_waits
            if not self._outdated:
                return True
            resumed = False
        return False

    def _walk(self, reservations: Reservations, pause: Pause) -> bool:
        state = self._state
        order: Order[Group] = Order(state.tree, state.now)
        for group in state.waiting:
            if group.is_ready and group.prospects.ways and self._passed.get(group, True):
                order.push(group.queue, group.place, group)
        while order:
            group = order.pop()
            if group in self._passed:  # it has had its turn, and only reserves again
                self._passed[group] = reservations.reserve_for(group)
                continue
            job = group.first
            ends = math.inf if job.terms.time_limit is None else state.now + job.terms.time_limit
            plans, reason = self._in_free_room(group, ends, reservations)
            if plans := plans or self._by_preemption(group, ends, reservations):
                plan = best(job, plans)
                self._started.add(admit(state, job, plan, plans))
                self._outdated |= bool(self._passed or plan.takings)
                for again in (group, *reservations.admitted(job, plan, ends)):
                    if again.is_ready:
                        order.push(again.queue, again.place, again)
                for queue in (
                    job.queue,
                    *(taking.run.job.queue for taking in plan.takings if taking.run.owner),
                ):
                    order.charged(state.tree[queue])
            else:
                self._log.note(group, reason)
                self._passed[group] = reservations.reserve_for(group)
            if order and pause():
                return False
        return True

    def _in_free_room(
        self, group: Group, ends: float, reservations: Reservations
    ) -> tuple[list[Plan], Reason]:
        """The plans for the best way that has any, or else how far the job got."""
        reasons = []
        for way in group.prospects.ways:
            plans, reason = _free_room(group, way, ends, reservations)
            if plans:
                return plans, reason
            reasons.append(reason)
        return [], min(reasons, key=_FURTHEST_FIRST.index)

    def _by_preemption(self, group: Group, ends: float, reservations: Reservations) -> list[Plan]:
        state, job = self._state, group.first
        state.tree.refresh_shares()
        reclaim = state.awaited_until is None
        for way in group.prospects.ways:
            prey = Prey(state, job, way.minimum.requests, reclaim=reclaim)
            if prey.might_exist():
                if plans := preemption.plans(state, job, ends, way, prey, reservations):
                    return plans
                self.wakeup = min(self.wakeup, prey.lifts_at)
        return []


def _free_room(group: Group, way: Way, ends: float, reservations: Reservations) -> tuple[list[Plan], Reason]:
    job, minimum = group.first, way.minimum
    if group.queue.lacks(minimum.requests):
        return [], Reason.QUEUE_AT_CAPABILITY
    plans = [
        Plan(site, minimum, placement)
        for site in (*way.sites, *way.undecided)
        if isinstance(placement := minimum.place_now(site), Placement)
    ]
    if not plans:
        return [], Reason.NO_ROOM
    if reservations:
        if group.queue.lacks(minimum.requests, reservations.kept_under_capabilities(job, ends)):
            return [], Reason.ROOM_RESERVED
        plans = list(filter(None, (_around(plan, job, ends, reservations) for plan in plans)))
    return plans, Reason.ROOM_RESERVED


def _around(plan: Plan, job: Job, ends: float, reservations: Reservations) -> Plan | None:
    kept = reservations.kept_on(plan.site, job, ends)
    placement = plan.placement if kept is None else plan.minimum.place_around(plan.site, kept)
    return Plan(plan.site, plan.minimum, placement) if isinstance(placement, Placement) else None
