"""Lets jobs through gates that have opened, cancels those whose gates never will, and fills throttles.

A cancellation may decide further gates. They join the list that is being worked off, so nothing recurses.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.jobs import Job
from dispatcher.model.states import JobState, Reason
from dispatcher.scheduling.pending.blocked_jobs import Gate, Throttle, failure_text
from dispatcher.scheduling.state import lifecycle
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.stepping import ShouldYield

_JOBS_IN_STEP = 100


def is_due(state: EngineState) -> bool:
    return bool(state.blocked.decided or state.blocked.due_throttles)


def unblock(state: EngineState, should_yield: ShouldYield) -> bool:
    """Returns false if it yielded before the end."""
    return not any(not done % _JOBS_IN_STEP and should_yield() for done, _ in enumerate(_steps(state), 1))


def _steps(state: EngineState) -> Iterator[None]:
    """Gates come first, so that a throttle chooses among all the copies that may run."""
    blocked = state.blocked
    while blocked.decided:
        gate = next(iter(blocked.decided.values()))
        _decide(state, gate, next(iter(gate.jobs.values())))
        yield
    for sweep, throttle in list(blocked.due_throttles.items()):
        while throttle.line and len(throttle.placed) < throttle.most:
            _place_next(state, throttle)
            yield
        del blocked.due_throttles[sweep]


def _decide(state: EngineState, gate: Gate, job: Job) -> None:
    if gate.broken:
        state.dequeue(job)
        lifecycle.finish(state, job, JobState.CANCELLED, Reason.DEPENDENCY_FAILED, failure_text(gate.broken))
        return
    state.blocked.leave_gate(job)
    if job.reason is Reason.WAITING_FOR_JOBS:
        state.audit(DecisionKind.UNBLOCK, job, message="the jobs that it waited for have ended")
        state.blocked.set_reason(job)
        _begin_wait(state, job)


def _place_next(state: EngineState, throttle: Throttle) -> None:
    rank, _, job_id = heapq.heappop(throttle.line)
    job = state.jobs.get(job_id)
    if job and job.reason is Reason.THROTTLED and job.priority == -rank:
        throttle.placed.add(job.id)
        job.reason, job.message = None, ""
        _begin_wait(state, job)


def _begin_wait(state: EngineState, job: Job) -> None:
    """Time spent blocked does not count as waiting, or the job could evict long-running work at once."""
    job.waiting_since = state.now
    state.enqueue(job)
