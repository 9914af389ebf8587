"""One pass through the waiting jobs: each starts, asks for nodes, preempts, reserves or waits."""

from __future__ import annotations

from collections import Counter

from dispatcher.model.flavors import lead_resource
from dispatcher.model.states import Reason
from dispatcher.scheduling.actions import allocate, provision
from dispatcher.scheduling.actions.admit import admit
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.cycle.group_iterator import GroupIterator
from dispatcher.scheduling.cycle.prefilter import Prefilter
from dispatcher.scheduling.cycle.victim_searches import Searched, search_for_victims
from dispatcher.scheduling.pending.job_groups import NEW, PASSED_OVER, JobGroup
from dispatcher.scheduling.plan.plans import Choice
from dispatcher.scheduling.preemption.policy_bounds import PreemptibleBounds
from dispatcher.scheduling.preemption.search_budget import REST, SearchBudget
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.wait_reasons import ReasonLog
from dispatcher.scheduling.structures.stepping import ShouldYield
from dispatcher.scheduling.structures.work_budget import budgeted, current_budget

BACKLOG_ABOVE = 24  # With this many groups or fewer, each of them is tried in every pass.
NEAR_ENOUGH = 0.05  # In a backlog, a queue that lacks no more of its share than this does not reclaim.
_FLOOD = 1 / 4  # It is a flood when this part of all allocations are about to start.
_MOST_UNDONE = 3  # After this many tentative admissions in one cycle, a job starts, so that the cycle ends.


def is_backlog(state: EngineState) -> bool:
    return len(state.pending) > BACKLOG_ABOVE


class Pass:
    """A pass that has yielded goes on where it stopped, so that jobs late in the order get their turn.

    An admission can change the order, and so who should reserve. With few groups the reservations are then
    made anew. In a backlog they and the prefilter last until some job is evicted, and the next pass, which
    follows at once, makes up for what has changed.

    When a backlog floods into idle room, the first pass admits only what keeps each queue within what it
    deserves. Otherwise the queues that came first would borrow room, only to be evicted from it.
    """

    def __init__(
        self,
        state: EngineState,
        groups: GroupIterator,
        budget: SearchBudget,
        log: ReasonLog,
        admissions: Counter[str],
        *,
        may_put_off: bool,
    ) -> None:
        # The groups that could not start, and whether each of them reserved.
        self.passed_over: dict[JobGroup, bool] = {}
        # True once something has happened that could help a group that was passed over.
        self.outdated = state.capacity_changed
        self.has_displaced = False  # Some job has taken the room of one that was about to start.
        # True once it has left the jobs that would borrow, and all searches for victims, to the next pass.
        self.has_put_off = False
        self._state = state
        self._groups = groups
        self._budget = budget
        self._log = log
        self._admissions = admissions  # how often each job was admitted in this cycle
        self._bounds = self._new_bounds()
        self._has_prefiltered = False
        self._prefilter: Prefilter | None = None
        self._may_put_off = may_put_off and len(state.pending.lines) > 1 and state.tree.is_scarce()

    def run(self, reservations: Reservations, started: set[Allocation], should_yield: ShouldYield) -> bool:
        """Adds what it admits to `started`. Returns false if it yielded before the end."""
        state, groups, resumed = self._state, self._groups, bool(self.passed_over)
        self._bounds, self._prefilter = self._new_bounds(), None
        groups.resume(group for group, reserved in self.passed_over.items() if reserved)
        while turn := groups.next(self._prefilter):
            group, only_reserves = turn
            if only_reserves:
                self.passed_over[group] = reservations.reserve_for(group)
                continue
            if allocation := self._take_turn(group, reservations):
                started.add(allocation)
            if state.pending.lines and should_yield():
                return False
        if self._has_prefiltered and (resumed or not self.outdated) and state.pending.lines:
            reasons = self._prefilter_for(reservations).reasons()
            self._log.note_filtered_out(reasons, self.passed_over, settled=not self.outdated)
            if self._budget.left[0] and not self.has_put_off:
                columns = state.pending.columns
                columns.failed_in[columns.listed & (columns.failed_in == NEW)] = PASSED_OVER
        return True

    def _take_turn(self, group: JobGroup, reservations: Reservations) -> Allocation | None:
        state, filters = self._state, self._groups.visits_all and is_backlog(self._state)
        if (
            filters
            and self._may_put_off
            and not self.has_put_off
            and self._is_flood
            and _can_be_put_off(state, group)
        ):
            self.has_put_off = self.outdated = True
            self._prefilter = None
        if self.has_put_off and _can_be_put_off(state, group):
            self._prefilter_for(reservations)
            return None
        found, searched = self._allocate(group, reservations), Searched()
        may_evict = not isinstance(found, Choice)
        if group.feasibility.may_provision:
            found = provision.choose(state, group.first, group.feasibility, reservations, found)
            if may_evict and isinstance(found, Choice):
                may_evict = provision.is_guaranteed(group.queue, found.plan.minimum)
        if may_evict and not self.has_put_off:
            searched = search_for_victims(state, group, reservations, self._budget, self._bounds)
            found = searched.choice or found
        if isinstance(found, Choice):
            return self._admit(group, found, reservations)
        self._log.note(group, found)
        self.passed_over[group] = reservations.reserve_for(group)
        if filters or self._prefilter:
            prefilter = self._prefilter_for(reservations)
            prefilter.learn(group, found)
            if searched.in_vain:
                prefilter.found_no_victims(group, self._budget.round)
        return None

    def _allocate(self, group: JobGroup, reservations: Reservations) -> Choice | Reason:
        sets = group.terms.gang.sets
        if len(sets) == 1 and not sets[0].slice_domain and not sets[0].same_domain:  # It needs no budget.
            return allocate.choose(self._state, group.first, group.feasibility, reservations)
        return self._allocate_within_budget(group, reservations)

    @budgeted()
    def _allocate_within_budget(self, group: JobGroup, reservations: Reservations) -> Choice | Reason:
        found = allocate.choose(self._state, group.first, group.feasibility, reservations)
        if not isinstance(found, Choice) and current_budget().is_paused:
            self._budget.retry_at(self._state.now + REST)
        return found

    def _admit(self, group: JobGroup, choice: Choice, reservations: Reservations) -> Allocation:
        job, evictions = group.first, choice.plan.evictions
        tentative = not choice.plan.with_new_nodes and self._could_be_undone(group, choice)
        self._admissions[job.id] += 1
        allocation = admit(self._state, job, choice, tentative=tentative)
        self.has_displaced |= any(eviction.allocation.tentative for eviction in evictions)
        if tentative and self._is_flood:
            self._budget.grant_extra()
        self.outdated |= bool(self.passed_over or evictions)
        self._bounds = self._new_bounds()
        if evictions:
            self._prefilter = None
        self._groups.recall(reservations.admitted(job, choice.plan, keep=self._prefilter is not None))
        if self._prefilter:
            self._prefilter.tighten(self._bounds)
        return allocation

    @property
    def _is_flood(self) -> bool:
        return len(self._state.claims) >= _FLOOD * len(self._state.allocations)

    def _could_be_undone(self, group: JobGroup, choice: Choice) -> bool:
        """Whether a waiting job might evict this one as soon as it had started.

        One in its own queue could do so only with the help of the room that this one's victims leave.
        """
        others_wait = len(self._state.pending.lines) > 1 or bool(choice.plan.evictions and self.passed_over)
        return others_wait and group.terms.preemptible and self._admissions[group.first.id] < _MOST_UNDONE

    def _new_bounds(self) -> PreemptibleBounds:
        return PreemptibleBounds(self._state, NEAR_ENOUGH if is_backlog(self._state) else 0)

    def _prefilter_for(self, reservations: Reservations) -> Prefilter:
        if self._prefilter is None:
            self._has_prefiltered = True
            self._prefilter = Prefilter(
                self._state, reservations, self._budget, self._bounds, within_deserved=self.has_put_off
            )
        return self._prefilter


def _can_be_put_off(state: EngineState, group: JobGroup) -> bool:
    """Whether its first job would put its queue over on the job's lead resource, and may be overtaken."""
    leaf, requests = group.queue, group.feasibility.options[0].minimum.requests
    lead = lead_resource(requests)
    return (
        leaf.surplus(lead) + requests[lead] > 0
        and bool(leaf.allocated)
        and group.first.reserved_at is None
        and group.priority == state.pending.lines[leaf].groups[-1].priority
    )
