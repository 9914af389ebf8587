"""One pass through the waiting jobs: each starts in free room, or preempts, or reserves, or waits."""

from __future__ import annotations

from collections import Counter

from dispatcher.model.states import Reason
from dispatcher.scheduling.actions import allocate, preempt
from dispatcher.scheduling.actions.admit import admit
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.cycle.group_iterator import GroupIterator
from dispatcher.scheduling.cycle.prefilter import Prefilter
from dispatcher.scheduling.feasibility.checker import StartOption
from dispatcher.scheduling.pending.job_groups import JobGroup
from dispatcher.scheduling.plan.plans import Choice, best_choice
from dispatcher.scheduling.preemption.policy import EvictionPolicy
from dispatcher.scheduling.preemption.policy_bounds import PreemptibleBounds
from dispatcher.scheduling.preemption.search_budget import NEW, PASSED_OVER, REST, SearchBudget
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.wait_reasons import ReasonLog
from dispatcher.scheduling.structures.stepping import ShouldYield
from dispatcher.scheduling.structures.work_budget import budgeted, current_budget

BACKLOG_ABOVE = 24  # With this many groups or fewer, each of them is tried in every pass.
_FLOOD = 1 / 4  # With this part of all allocations about to start, more searches for victims are allowed.
_MOST_UNDONE = 3  # After this many tentative admissions in one cycle, a job starts, so that the cycle ends.


def is_backlog(state: EngineState) -> bool:
    return len(state.pending) > BACKLOG_ABOVE


class Pass:
    """A pass that has yielded goes on where it stopped, so that jobs late in the order get their turn.

    An admission can change the order, and so who should reserve. With few groups the reservations are then
    made anew. In a backlog they and the prefilter last until some job is evicted, and the next pass, which
    follows at once, makes up for what has changed.
    """

    def __init__(
        self,
        state: EngineState,
        groups: GroupIterator,
        budget: SearchBudget,
        log: ReasonLog,
        admissions: Counter[str],
    ) -> None:
        # The groups that could not start, and whether each of them reserved.
        self.passed_over: dict[JobGroup, bool] = {}
        # True once something has happened that could help a group that was passed over.
        self.outdated = state.capacity_changed
        self.has_displaced = False  # Some job has taken the room of one that was about to start.
        self._state = state
        self._groups = groups
        self._budget = budget
        self._log = log
        self._admissions = admissions  # how often each job was admitted in this cycle
        self._bounds = PreemptibleBounds(state)
        self._has_prefiltered = False
        self._is_hopeless = False  # In this turn, the job was free to search for victims and has none.

    def run(self, reservations: Reservations, started: set[Allocation], should_yield: ShouldYield) -> bool:
        """Adds what it admits to `started`. Returns false if it yielded before the end."""
        state, groups, prefilter, resumed = self._state, self._groups, None, bool(self.passed_over)
        self._bounds = PreemptibleBounds(state)
        groups.resume(group for group, reserved in self.passed_over.items() if reserved)
        while turn := groups.next(prefilter):
            group, only_reserves = turn
            if only_reserves:
                self.passed_over[group] = reservations.reserve_for(group)
                continue
            self._is_hopeless = False
            choice = self._choose(group, reservations)
            if isinstance(choice, Choice):
                job = group.first
                started.add(self._admit(group, choice))
                prefilter = None if choice.plan.evictions else prefilter
                groups.recall(reservations.admitted(job, choice.plan, keep=prefilter is not None))
                if prefilter:
                    prefilter.tighten(self._bounds)
            else:
                self._log.note(group, choice)
                self.passed_over[group] = reservations.reserve_for(group)
                if not prefilter and groups.visits_all and is_backlog(state):
                    prefilter = self._new_prefilter(reservations)
                if prefilter:
                    prefilter.learn(group, choice)
                    if self._is_hopeless:
                        prefilter.found_no_victims(group, self._budget.round)
            if state.pending.lines and should_yield():
                return False
        if self._has_prefiltered and (resumed or not self.outdated) and state.pending.lines:
            reasons = (prefilter or self._new_prefilter(reservations)).reasons()
            self._log.note_filtered_out(reasons, self.passed_over, settled=not self.outdated)
            if self._budget.left[0]:
                columns = state.pending.columns
                columns.failed_in[columns.listed & (columns.failed_in == NEW)] = PASSED_OVER
        return True

    def _choose(self, group: JobGroup, reservations: Reservations) -> Choice | Reason:
        found = self._allocate(group, reservations)
        return found if isinstance(found, Choice) else self._preempt(group, reservations) or found

    @budgeted()
    def _allocate(self, group: JobGroup, reservations: Reservations) -> Choice | Reason:
        found = allocate.choose(self._state, group.first, group.feasibility, reservations)
        if not isinstance(found, Choice) and current_budget().is_paused:
            self._budget.retry_at(self._state.now + REST)
        return found

    @budgeted()
    def _preempt(self, group: JobGroup, reservations: Reservations) -> Choice | None:
        state, job, failed_in = self._state, group.first, self._state.pending.columns.failed_in
        if not group.avoidance.may_preempt and group.avoidance.avoided & group.feasibility.left_out:
            return None
        retry_times, has_turn = [], bool(self._budget.allows(failed_in[group.row]))

        def search(option: StartOption) -> Choice | None:
            policy = EvictionPolicy(state, job, option.minimum, self._bounds.turnover)
            may_search = policy.is_guaranteed or policy.borrowers or has_turn
            if not may_search or not self._bounds.might_evict(policy):
                self._budget.retry_at(policy.protection_ends_at)
                return None
            choice = preempt.choose(
                option, policy, self._bounds, reservations.binding(job, job.ends_by(state.now))
            )
            retry_times.append(policy.protection_ends_at)
            return choice

        choice = best_choice(job, group.feasibility.options, search)
        self._is_hopeless = has_turn and not choice
        if retry_times and not choice:
            failed_in[group.row] = self._budget.failed(
                failed_in[group.row], len(state.allocations), retry_at=min(retry_times)
            )
        return choice

    def _admit(self, group: JobGroup, choice: Choice) -> Allocation:
        job = group.first
        tentative = self._could_be_undone(group, choice)
        self._admissions[job.id] += 1
        if choice.plan.evictions:  # The group's next job may well find victims too.
            self._state.pending.columns.failed_in[group.row] = NEW
        allocation = admit(self._state, job, choice, tentative=tentative)
        self.has_displaced |= any(eviction.allocation.tentative for eviction in choice.plan.evictions)
        if tentative and len(self._state.claims) >= _FLOOD * len(self._state.allocations):
            self._budget.grant_extra(evicted=bool(choice.plan.evictions))
        self._bounds = PreemptibleBounds(self._state)
        self.outdated |= bool(self.passed_over or choice.plan.evictions)
        return allocation

    def _could_be_undone(self, group: JobGroup, choice: Choice) -> bool:
        """Whether a waiting job might evict this one as soon as it had started.

        One in its own queue could do so only with the help of the room that this one's victims leave.
        """
        others_wait = len(self._state.pending.lines) > 1 or bool(choice.plan.evictions and self.passed_over)
        return others_wait and group.terms.preemptible and self._admissions[group.first.id] < _MOST_UNDONE

    def _new_prefilter(self, reservations: Reservations) -> Prefilter:
        self._has_prefiltered = True
        return Prefilter(self._state, reservations, self._budget, self._bounds)
