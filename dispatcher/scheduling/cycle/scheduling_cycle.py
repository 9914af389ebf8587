"""One round of decisions. `Cycle.run` lists its steps."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection
from functools import partial

from dispatcher.scheduling.actions import (
    grow,
    provision,
    reclaim_to_grow,
    refresh_feasibility,
    start_claims,
    unblock,
)
from dispatcher.scheduling.actions.missing_pods import avoided_in_growth
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.backfill.start_forecast import StartForecasts
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.cycle.group_iterator import GroupIterator, SelectedGroups
from dispatcher.scheduling.cycle.scheduling_pass import Pass, is_backlog
from dispatcher.scheduling.preemption.search_budget import SearchBudget
from dispatcher.scheduling.state import fleet_events, node_events, timeouts
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.wait_reasons import ReasonLog
from dispatcher.scheduling.structures.stepping import ShouldYield

_STARTS_AT_ONCE = 200


class Cycle:
    """Runs scheduling cycles, and holds what must last from one to the next, such as a paused pass."""

    def __init__(
        self,
        state: EngineState,
        budget: SearchBudget,
        forecasts: StartForecasts,
        new_iterator: Callable[[EngineState], GroupIterator] = GroupIterator,
    ) -> None:
        self.budget = budget
        self.reservations: Reservations | None = None  # those of the last complete pass, for explanations
        self._state = state
        self._forecasts = forecasts
        self._new_iterator = new_iterator
        self._log = ReasonLog(state)
        self._admissions: Counter[str] = Counter()
        self._paused: Pass | None = None
        self._has_put_off = False  # See `Pass.has_put_off`. Only one pass may do so until the cycle settles.
        self._started: set[Allocation] = set()  # No agent has been told of these allocations yet.
        self._due: list[Allocation] = []  # the claims that were to start when the cycle yielded

    def run(self, should_yield: ShouldYield) -> bool:
        """Returns false if it yielded before the end. The next call then goes on where this one stopped."""
        state = self._state
        # 1. Act on the deadlines that have passed.
        if (
            fleet_events.fire_deadlines(state)
            | timeouts.fire_deadlines(state)
            | node_events.fire_deadlines(state)
        ):
            self.notice_event()
        # 2. Let the jobs that waited for other jobs take turns, or cancel them.
        if unblock.is_due(state):
            self.notice_event()
            if not unblock.unblock(state, should_yield):
                return False
        # 3. Start the claims whose victims are gone.
        self._started = set(start_claims.start_or_withdraw(state))
        if not self._start_due(should_yield):
            return False
        # 4. Give the waiting jobs their turns.
        finished = self.run_passes(should_yield)
        # 5. Record why the others wait, and what each queue has used.
        if finished:
            self._log.audit()
        state.refresh_usage()
        return finished

    def run_passes(self, should_yield: ShouldYield) -> bool:
        """Repeats the pass until nothing has happened in it that could help a job that it passed over.

        Returns false if it yielded before the end.
        """
        state, resumed = self._state, self._paused is not None
        # a. Work out which waiting jobs could ever start. Only those count towards a queue's share.
        while refresh_feasibility.refresh(state, self._log, should_yield):
            current, self._paused = self._paused or self._new_pass(), None
            reservations = Reservations(state, self._forecasts)
            # b. In the queues' order, each job starts in free room, asks for nodes, preempts or reserves.
            if not current.run(reservations, self._started, should_yield):
                self._paused = current if current.passed_over or current.has_put_off else None
                return False
            self.reservations = reservations
            self._has_put_off |= current.has_put_off
            outdated = (
                current.outdated
                or start_claims.withdraw_one_with_free_room(state, reservations, fresh=self._admissions)
                or provision.withdraw_one_with_free_room(state, reservations, fresh=self._admissions)
            )
            # A resumed pass does not wait until it is settled, since under load none ever is.
            if (resumed and not current.has_displaced) or not outdated:
                # c. The jobs that were admitted, and that no later job has displaced, start.
                self._due = [allocation for allocation in state.claims if allocation.tentative]
                outdated |= not self._start_due(should_yield)
                self._admissions.clear()
                self.budget.drop_extra()
                # d. Elastic gangs grow into free room, and then reclaim other gangs' spare pods.
                outdated |= self._grow(reservations) and bool(current.passed_over)
            if outdated:
                self.budget.notice_change()
            self.budget.end_pass(state.now, settled=not outdated, backlog=is_backlog(state))
            if not outdated:
                self._has_put_off = False
                return True
            if self._due:
                return False
            if resumed and not state.undo:
                self._log.audit()
            resumed = False
        return False

    def next_wakeup(self) -> float:
        return min(self.budget.wakeup, self.reservations.next_loan() if self.reservations else math.inf)

    def notice_event(self) -> None:
        """Notes a change of state, so that a paused pass and failed searches for victims are repeated."""
        if self._paused:
            self._paused.outdated = True
        self.budget.notice_change()

    def drop_paused_pass(self) -> None:
        self._paused = None

    def for_dry_run(self, only: Collection[str]) -> Cycle:
        """Returns a separate cycle for a dry run.

        With `only`, just those jobs get a turn, and the jobs that reserved in the last pass reserve again.
        """
        if only:
            reservers = [each.job for each in self.reservations.active.values()] if self.reservations else []
            iterator = partial(SelectedGroups, job_ids=only, reservers=reservers)
            cycle = Cycle(self._state, self.budget.unspent(), self._forecasts, iterator)
        else:
            cycle = Cycle(self._state, self.budget.for_dry_run(), self._forecasts)
        cycle.reservations = self.reservations
        return cycle

    def _start_due(self, should_yield: ShouldYield) -> bool:
        """Returns false if it yielded before the end."""
        while self._due:
            some, self._due = self._due[:_STARTS_AT_ONCE], self._due[_STARTS_AT_ONCE:]
            self._started.update(start_claims.start_tentative(self._state, some))
            if self._due and should_yield():
                return False
        return True

    def _grow(self, reservations: Reservations) -> bool:
        """Returns whether any gang grew or shrank."""
        state = self._state
        if not state.growable:
            return False
        grown, awaiting = grow.grow(state, reservations, self._started), _awaiting(state)
        self.budget.retry_at(reclaim_to_grow.reclaim(state, reservations))
        for allocation in state.growable:
            self.budget.retry_at(min(avoided_in_growth(allocation, state.now).values(), default=math.inf))
        return grown or _awaiting(state) > awaiting

    def _new_pass(self) -> Pass:
        self.budget.begin_pass(self._state.now, self._state.endings, backlog=is_backlog(self._state))
        groups = self._new_iterator(self._state)
        return Pass(
            self._state, groups, self.budget, self._log, self._admissions, may_put_off=not self._has_put_off
        )


def _awaiting(state: EngineState) -> int:
    return sum(bool(allocation.attempt.awaits) for allocation in state.growable)
