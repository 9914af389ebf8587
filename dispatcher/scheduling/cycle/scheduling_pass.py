"""One pass through the waiting jobs: each starts in free room, or preempts, or reserves, or waits."""

from __future__ import annotations

from dispatcher.model.states import Reason
from dispatcher.scheduling.actions import allocate, preempt
from dispatcher.scheduling.actions.admit import admit
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.cycle.group_iterator import GroupIterator
from dispatcher.scheduling.cycle.prefilter import Prefilter
from dispatcher.scheduling.pending.job_groups import JobGroup
from dispatcher.scheduling.plan.plans import Choice
from dispatcher.scheduling.preemption.policy import EvictionPolicy
from dispatcher.scheduling.preemption.policy_bounds import PreemptibleBounds
from dispatcher.scheduling.preemption.search_budget import SearchBudget
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.wait_reasons import ReasonLog
from dispatcher.scheduling.structures.stepping import ShouldYield

PREFILTER_ABOVE = 24  # With this many groups or fewer, it is quicker to try each of them.


class Pass:
    """A pass that has yielded goes on where it stopped, so that jobs late in the order get their turn."""

    def __init__(
        self, state: EngineState, groups: GroupIterator, budget: SearchBudget, log: ReasonLog
    ) -> None:
        # The groups that could not start, and whether each of them reserved.
        self.passed_over: dict[JobGroup, bool] = {}
        # True once something has happened that could help a group that was passed over.
        self.outdated = state.capacity_changed
        self._state = state
        self._groups = groups
        self._budget = budget
        self._log = log
        self._bounds = PreemptibleBounds(state)
        self._has_prefiltered = False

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
            choice = self._choose(group, reservations)
            if isinstance(choice, Choice):
                started.add(self._admit(group, choice, reservations))
                prefilter = None
            else:
                self._log.note(group, choice)
                self.passed_over[group] = reservations.reserve_for(group)
                if groups.visits_all and len(state.pending) > PREFILTER_ABOVE:
                    prefilter = prefilter or self._new_prefilter(reservations)
                    prefilter.learn(group, choice)
            if state.pending.lines and should_yield():
                return False
        if self._has_prefiltered and (resumed or not self.outdated) and state.pending.lines:
            reasons = (prefilter or self._new_prefilter(reservations)).reasons()
            self._log.note_filtered_out(reasons, self.passed_over, settled=not self.outdated)
        return True

    def _choose(self, group: JobGroup, reservations: Reservations) -> Choice | Reason:
        found = allocate.choose(self._state, group.first, group.feasibility, reservations)
        return found if isinstance(found, Choice) else self._preempt(group, reservations) or found

    def _preempt(self, group: JobGroup, reservations: Reservations) -> Choice | None:
        state, job, failed_in = self._state, group.first, self._state.pending.columns.failed_in
        retry_times = []
        for option in group.feasibility.options:
            policy = EvictionPolicy(state, self._bounds, job, option.minimum.requests)
            if policy.might_allow_any() and (
                policy.by_guarantee or self._budget.allows(failed_in[group.row])
            ):
                if choice := preempt.choose(state, job, option, policy, reservations):
                    return choice
                retry_times.append(policy.protection_ends_at)
        if retry_times:
            failed_in[group.row] = self._budget.failed(
                failed_in[group.row], len(state.allocations), now=state.now, retry_at=min(retry_times)
            )
        return None

    def _admit(self, group: JobGroup, choice: Choice, reservations: Reservations) -> Allocation:
        job = group.first
        allocation = admit(self._state, job, choice)
        self._bounds = PreemptibleBounds(self._state)
        self.outdated |= bool(self.passed_over or choice.plan.evictions)
        self._groups.recall(reservations.admitted(job, choice.plan))
        return allocation

    def _new_prefilter(self, reservations: Reservations) -> Prefilter:
        self._has_prefiltered = True
        return Prefilter(self._state, reservations, self._budget, self._bounds)
