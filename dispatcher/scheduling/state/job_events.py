"""Holds and releases jobs, changes priorities, and ends interactive jobs. Cancelling is in `lifecycle.py`."""

from __future__ import annotations

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.errors import Conflict
from dispatcher.model.jobs import Job
from dispatcher.model.states import JobState, Outcome, Reason
from dispatcher.scheduling.cache.node_records import sweep_of
from dispatcher.scheduling.quota import submit_limits
from dispatcher.scheduling.state import lifecycle
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.set_aside import is_set_aside


def hold(state: EngineState, job: Job, actor: str) -> None:
    if job.state is not JobState.PENDING:
        raise Conflict(f"job {job.id} is {job.state}, and only a waiting job can be held")
    if job.reason is not Reason.HELD:
        if claim := state.allocation_of.get(job.id):
            lifecycle.withdraw(state, claim, f"held by {actor}", actor)
        state.dequeue(job)
        state.end_loans(job)
        state.blocked.give_up_place(job)
        job.reserved_at = None
        job.reason, job.message, job.not_before = Reason.HELD, f"held by {actor}", None
        state.audit(DecisionKind.HOLD, job, actor=actor)


def release(state: EngineState, job: Job, actor: str) -> None:
    if (
        is_set_aside(job)
        and job.attempts
        and any(a.attempt.job == job.id for a in state.allocations.values())
    ):
        raise Conflict(f"job {job.id} still has pods that are stopping; release it once they have gone")
    if job.reason is Reason.HELD:
        # Time spent held does not count as waiting, or the job could evict long-running work at once.
        job.waiting_since, job.overtaken_at = state.now, None
        state.blocked.set_reason(job)
        state.enqueue(job)
        state.audit(DecisionKind.RELEASE, job, actor=actor)


def set_priority(state: EngineState, job: Job, priority: int, actor: str) -> None:
    submit_limits.check_priority(state.tree.leaf_of(job), priority)
    if priority == job.priority:
        return
    state.audit(DecisionKind.SET_PRIORITY, job, actor=actor, message=f"from {job.priority} to {priority}")
    sweep = sweep_of(job)
    if allocation := state.allocation_of.get(job.id):
        job.priority = priority
        state.changes.jobs[job.id] = job
        state.update_accounts(allocation)
    else:
        state.dequeue(job)
        job.priority = priority
        state.enqueue(job)
    state.node_records.moved(job, sweep, allocation.attempt if allocation else None)


def end_interactive(state: EngineState, job: Job, exit_code: int | None, actor: str) -> None:
    """Ends the job as its command did. If that was cut off, the job is cancelled, unless it is failing."""
    allocation = state.allocation_of.get(job.id)
    if allocation and allocation.attempt.outcome is Outcome.FAILED:
        return
    if allocation is None or job.state is not JobState.RUNNING or exit_code is None:
        evicted = allocation and allocation.attempt.outcome is Outcome.PREEMPTED
        cause = "it was evicted" if evicted else "it lost its client"
        lifecycle.cancel(state, job, actor, f"it is interactive, and {cause}")
        return
    outcome, reason = (Outcome.FAILED, Reason.POD_FAILED) if exit_code else (Outcome.SUCCEEDED, None)
    message = f"its command exited with code {exit_code}"
    state.audit(DecisionKind.STOP, job, actor=actor, reason=reason or "", message=message)
    lifecycle.stop(state, allocation, outcome, reason, message)
