"""A waiting group's search for victims in its turn, as far as the budget and the quick bounds allow one."""

from __future__ import annotations

from typing import NamedTuple

from dispatcher.scheduling.actions import preempt
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.feasibility.start_options import StartOption
from dispatcher.scheduling.pending.job_groups import NEW, JobGroup
from dispatcher.scheduling.plan.plans import Choice, best_choice
from dispatcher.scheduling.preemption.policy import EvictionPolicy
from dispatcher.scheduling.preemption.policy_bounds import PreemptibleBounds
from dispatcher.scheduling.preemption.search_budget import SearchBudget
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.work_budget import budgeted


class Searched(NamedTuple):
    choice: Choice | None = None
    in_vain: bool = False  # It was free to search, and has no victims.


@budgeted()
def search_for_victims(
    state: EngineState,
    group: JobGroup,
    reservations: Reservations,
    budget: SearchBudget,
    bounds: PreemptibleBounds,
) -> Searched:
    job, marks = group.first, state.pending.columns.failed_in
    if not group.avoidance.may_preempt and group.avoidance.avoided & group.feasibility.left_out:
        return Searched()
    retry_times, has_turn = [], bool(budget.allows(marks[group.row]))

    def search(option: StartOption) -> Choice | None:
        policy = EvictionPolicy(state, job, option.minimum, bounds.turnover)
        if not (has_turn or policy.is_guaranteed or policy.borrowers) or not bounds.might_evict(policy):
            budget.retry_at(policy.protection_ends_at)
            return None
        choice = preempt.choose(option, policy, bounds, reservations.binding(job, job.ends_by(state.now)))
        retry_times.append(policy.protection_ends_at)
        return choice

    choice = best_choice(job, group.feasibility.options, search)
    if choice:
        marks[group.row] = NEW  # The group's next job may well find victims too.
    elif retry_times:
        marks[group.row] = budget.failed(marks[group.row], len(state.allocations), retry_at=min(retry_times))
    return Searched(choice, in_vain=has_turn and not choice)
