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

from dispatcher.model.resources import Resources
from dispatcher.model.states import Reason
from dispatcher.scheduling import claims, free_room, growth, lifecycle, preemption
from dispatcher.scheduling.admission import admit
from dispatcher.scheduling.order import Order
from dispatcher.scheduling.plans import Plan, best
from dispatcher.scheduling.reasons import ReasonLog
from dispatcher.scheduling.reservations import Reservations
from dispatcher.scheduling.sites import Run
from dispatcher.scheduling.state import State
from dispatcher.scheduling.victims import Prey
from dispatcher.scheduling.waiting import Group

Pause = Callable[[], bool]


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
            self._state.reservations = reservations
            anyone_waits, self._passed = bool(self._passed), {}
            self._outdated = self._outdated or self._free_a_claim(reservations)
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
            found = free_room.plans(state, group.first, group.prospects, reservations)
            if plans := self._by_preemption(group, reservations) if isinstance(found, Reason) else found:
                self._admit(group, plans, order, reservations)
            elif isinstance(found, Reason):
                self._log.note(group, found)
                self._passed[group] = reservations.reserve_for(group)
            if order and pause():
                return False
        return True

    def _by_preemption(self, group: Group, reservations: Reservations) -> list[Plan]:
        state, job = self._state, group.first
        state.tree.refresh_shares()
        for way in group.prospects.ways:
            prey = Prey(state, job, way.minimum.requests, reclaim=state.awaited_until is None)
            if prey.might_exist():
                if plans := preemption.plans(state, job, way, prey, reservations):
                    return plans
                self.wakeup = min(self.wakeup, prey.lifts_at)
        return []

    def _admit(
        self, group: Group, plans: list[Plan], order: Order[Group], reservations: Reservations
    ) -> None:
        state, job = self._state, group.first
        plan = best(job, plans)
        for queue in (job.queue, *(taking.run.job.queue for taking in plan.takings)):
            order.charged(state.tree[queue])
        self._started.add(admit(state, job, plan, plans))
        self._outdated |= bool(self._passed or plan.takings)
        for again in (group, *reservations.admitted(job, plan)):
            if again.is_ready:
                order.push(again.queue, again.place, again)

    def _free_a_claim(self, reservations: Reservations) -> bool:
        """A claim that cost nobody anything need not wait for its room, once other room is free."""
        state = self._state
        for run in sorted(state.claims, key=lambda run: run.job.seq):
            job = run.job
            if not run.attempt.awaits:
                prospects = state.judge.prospects(
                    job.terms.gang, state.tree[job.queue], job.avoid, state.sites.values()
                )
                if not isinstance(free_room.plans(state, job, prospects, reservations), Reason):
                    lifecycle.withdraw(state, run, "other room has become free sooner")
                    return True
        return False
