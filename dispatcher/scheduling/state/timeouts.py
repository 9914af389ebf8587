"""Acts on the deadlines of attempts and jobs. `cache/deadlines.py` works out when they are."""

from __future__ import annotations

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.jobs import Attempt
from dispatcher.model.states import Outcome, PodState, Reason
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.cache.deadlines import (
    DeadlineKind,
    allocation_deadline,
    job_deadline,
    known_gone_at,
)
from dispatcher.scheduling.state import parts, pool_events, unstarted
from dispatcher.scheduling.state.bad_nodes import avoided_nodes
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.lifecycle import abandon, stop
from dispatcher.scheduling.state.views.silence import silent_source


def fire_deadlines(state: EngineState) -> bool:
    """Acts on the deadlines of attempts and jobs that have passed, and returns whether there were any."""
    fired = avoided_nodes.fire_deadlines(state)
    while (attempt := state.allocation_timers.pop_due(state.now)) is not None:
        allocation, fired = state.allocations[attempt], True
        if deadline := allocation_deadline(allocation):
            _on_deadline(state, allocation, deadline[1])
    while (job_id := state.job_timers.pop_due(state.now)) is not None:
        job, fired = state.jobs[job_id], True
        state.dequeue(job)
        job.reason = job.not_before = None
        if not job.avoid or ((until := job_deadline(job)) is not None and until <= state.now):
            job.avoid, job.message = (), ""
        state.enqueue(job)
    if state.provisioning_unchecked:
        fired |= pool_events.withdraw_outdated(state)
    return fired


def _on_deadline(state: EngineState, allocation: Allocation, deadline_kind: DeadlineKind) -> None:
    attempt = allocation.attempt
    if deadline_kind is DeadlineKind.SILENCE:
        message = f"{silent_source(allocation)} was silent for longer than the job's requeueAfterLost"
        if allocation.silent_machines and attempt.stop_at is None:  # The other machines' pods go first.
            _audit_and_stop(state, allocation, Outcome.LOST, Reason.LOST, message)
        else:
            abandon(state, allocation, message)
    elif deadline_kind is DeadlineKind.ACCEPTANCE:
        message = f"{silent_source(allocation)} went silent before any pod had started"
        _audit_and_stop(state, allocation, Outcome.REFUSED, Reason.TEMPORARY, message)
    elif deadline_kind is DeadlineKind.PART_GONE:
        due = [node for node, time in known_gone_at(allocation).items() if time <= state.now]
        parts.count_as_gone(state, allocation, due)
    elif deadline_kind is DeadlineKind.STOPPING:
        allocation.stuck = True
        if allocation.live_job:
            abandon(state, allocation, _unconfirmed(attempt))
        else:
            state.book(allocation)
    elif deadline_kind is DeadlineKind.PROVISIONING:
        pool_events.time_out(state, allocation)
    elif deadline_kind is DeadlineKind.POD_START:
        unstarted.drop_late_pods(state, allocation)
    elif deadline_kind is DeadlineKind.GROWTH_PAUSE:
        attempt.grow_after = None
        state.book(allocation)
    else:
        reason, message = _FAILURES[deadline_kind]
        message += f": {attempt.message}" if attempt.message else ""
        _audit_and_stop(state, allocation, Outcome.FAILED, reason, message)


def _audit_and_stop(
    state: EngineState, allocation: Allocation, outcome: Outcome, reason: Reason, message: str
) -> None:
    state.audit(DecisionKind.STOP, allocation.job, reason=reason, message=message)
    stop(state, allocation, outcome, reason, message)


_FAILURES = {
    DeadlineKind.START: (Reason.START_TIMEOUT, "its pods did not start within the cluster's startTimeout"),
    DeadlineKind.TIME_LIMIT: (Reason.TIME_LIMIT, "it reached its time limit"),
    DeadlineKind.REPLACEMENT: (Reason.LOST, "a lost pod was not replaced within the cluster's startTimeout"),
    DeadlineKind.SHRINKING: (Reason.LOST, "a pod that was told to stop is still there"),
}


def _unconfirmed(attempt: Attempt) -> str:
    left = [pod for pod in attempt.pods if pod.state is not PodState.GONE]
    pods = f"pod {left[0].name} on {left[0].node}" if left else "its pods"
    pods += f" and {len(left) - 1} more" if len(left) > 1 else ""
    return f"cluster {attempt.cluster} did not confirm in time that {pods} had stopped, so it may still run"
