"""Moves attempts and their jobs from a start to an ending, and decides what follows an ending."""

from __future__ import annotations

from collections.abc import Collection

from dispatcher.model.decisions import SYSTEM, DecisionKind
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.reports import AttemptReport
from dispatcher.model.states import AttemptState, JobState, Outcome, PodState, Reason, moved
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.state.bad_nodes import avoided_nodes, quarantine
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.retries import after_disruption, delay_before_next_attempt


def start(state: EngineState, allocation: Allocation) -> None:
    """Turns a claim whose room is free into a starting attempt, which its agent is then told to run."""
    attempt, job = allocation.attempt, allocation.job
    _move(state, allocation, AttemptState.STARTING, JobState.STARTING)
    attempt.admitted_at, attempt.awaits = state.now, ()
    job.attempts, job.cluster = attempt.number, attempt.cluster
    job.reason, job.message, job.overtaken_at, job.reserved_at = None, "", None, None
    allocation.tentative = False
    state.end_loans(job)
    state.book(allocation)
    if not state.undo:
        state.node_records.started(job, attempt)


def withdraw(state: EngineState, allocation: Allocation, why: str, actor: str = SYSTEM) -> None:
    """Gives up a claim. The job returns to its former position in its queue."""
    job = allocation.job
    state.audit(DecisionKind.WITHDRAW, job, actor=actor, message=why)
    allocation.attempt.state = moved(allocation.attempt.state, AttemptState.WITHDRAWN)
    _detach_from_job(state, allocation)
    job.reason, job.message = None, ""
    state.enqueue(job)


def stop(
    state: EngineState, allocation: Allocation, outcome: Outcome, reason: Reason | None, message: str
) -> None:
    _mark_stopping(state, allocation, outcome, reason, message)
    state.book(allocation)


def stop_idle(state: EngineState, allocation: Allocation, message: str) -> None:
    if allocation.attempt.state is AttemptState.RUNNING:
        state.audit(DecisionKind.STOP, allocation.job, reason=Reason.IDLE_LIMIT, message=message)
        stop(state, allocation, Outcome.FAILED, Reason.IDLE_LIMIT, message)


def shrink(state: EngineState, allocation: Allocation, serials: Collection[int]) -> None:
    _release(allocation.attempt, set(serials), state.now)
    state.book(allocation)


def cancel(state: EngineState, job: Job, actor: str, why: str = "") -> None:
    allocation = state.allocation_of.get(job.id)
    if allocation and allocation.attempt.outcome in (Outcome.CANCELLED, Outcome.SUCCEEDED):
        return
    state.audit(DecisionKind.CANCEL, job, actor=actor, message=why)
    message = why or f"cancelled by {actor}"
    if allocation and job.state is not JobState.PENDING:
        stop(state, allocation, Outcome.CANCELLED, None, message)
        return
    if allocation:
        withdraw(state, allocation, message, actor)
    state.dequeue(job)
    finish(state, job, JobState.CANCELLED, None, message)


def take_report(state: EngineState, allocation: Allocation, report: AttemptReport) -> None:
    """Applies an agent's report to the attempt and its job."""
    attempt = allocation.attempt
    before = attempt.snapshot()
    if allocation.live_job:
        _apply_progress(state, allocation, report)
    room_freed = _apply_pod_reports(attempt, report)
    if report.gone:
        attempt.state = moved(attempt.state, AttemptState.ENDED)
        attempt.ended_at = state.now
        attempt.pods = [pod._replace(state=PodState.GONE) for pod in attempt.pods]
        if allocation.live_job:
            _conclude(state, allocation)
        else:
            state.book(allocation)
    elif room_freed or attempt.stop_at != before.stop_at:
        state.book(allocation)
    elif attempt != before:
        state.set_timer(allocation)
        state.changes.attempts[attempt.id] = attempt


def write_off(state: EngineState, allocation: Allocation, message: str) -> None:
    """Ends an attempt on which no agent will report again. Its job is requeued, unless it has an outcome."""
    attempt = allocation.attempt
    if attempt.outcome is None:
        state.audit(DecisionKind.EVICT, allocation.job, reason=Reason.DRAINED, message=message)
        _mark_stopping(state, allocation, Outcome.PREEMPTED, Reason.DRAINED, message)
    take_report(state, allocation, AttemptReport(attempt.id, gone=True))


def take_outcome(state: EngineState, allocation: Allocation, report: AttemptReport) -> None:
    """Gives the attempt the outcome that its agent has reported."""
    attempt, job = allocation.attempt, allocation.job
    if report.reason is Reason.DISRUPTED:
        outcome, reason, message = after_disruption(job, report.message)
        if outcome is Outcome.PREEMPTED:
            state.audit(DecisionKind.EVICT, job, reason=reason, message=message)
        _mark_stopping(state, allocation, outcome, reason, message)
        if report.blamed_nodes:
            avoided_nodes.mark_blamed_pods(attempt, report)
    elif report.outcome:
        _mark_stopping(state, allocation, report.outcome, report.reason, report.message)
        avoided_nodes.mark_blamed_pods(attempt, report)


def _apply_progress(state: EngineState, allocation: Allocation, report: AttemptReport) -> None:
    attempt, job = allocation.attempt, allocation.job
    if attempt.state is AttemptState.STOPPING:
        # The attempt succeeded before the stop reached it, so the job must not run a second time.
        if report.outcome is Outcome.SUCCEEDED and attempt.outcome is not Outcome.CANCELLED:
            _mark_stopping(state, allocation, Outcome.SUCCEEDED, None, report.message)
        return
    ran = report.running or report.outcome is Outcome.SUCCEEDED
    if ran and attempt.state is AttemptState.STARTING:
        _move(state, allocation, AttemptState.RUNNING, JobState.RUNNING)
        attempt.running_at = state.now
    if report.outcome or report.reason is Reason.DISRUPTED:
        take_outcome(state, allocation, report)
    elif report.gone:
        _mark_stopping(
            state, allocation, Outcome.FAILED, Reason.LOST, report.message or "its pods have vanished"
        )
    else:
        if report.running:
            attempt.unready_since = None
        elif attempt.state is AttemptState.RUNNING and attempt.unready_since is None:
            attempt.unready_since = state.now
        if report.message != attempt.message:
            attempt.message = job.message = report.message
            state.changes.jobs[job.id] = job


def _apply_pod_reports(attempt: Attempt, report: AttemptReport) -> bool:
    """Applies the report to the attempt's pods. Returns whether any pod has given up its room."""
    room_freed = False
    reports = {pod_report.serial: pod_report for pod_report in report.pods}
    for position, pod in enumerate(attempt.pods if reports else ()):
        if (pod_report := reports.get(pod.serial)) is None:
            continue
        gone = pod_report.gone and pod.state is PodState.RELEASING
        room_freed |= gone
        attempt.pods[position] = pod._replace(
            state=PodState.GONE if gone else pod.state,
            exit_code=pod.exit_code if pod_report.exit_code is None else pod_report.exit_code,
            log=pod_report.log or pod.log,
            message=pod_report.message,
            gpus=pod_report.gpus or pod.gpus,
            waiting=pod_report.waiting,
        )
    return room_freed


def abandon(state: EngineState, allocation: Allocation, message: str) -> None:
    """Lets the job go on without the attempt, whose pods hold their room until they are known to be gone.

    If every pod is gone and only an object remains, nothing can run twice, so the attempt's outcome stands.
    """
    attempt = allocation.attempt
    may_run = any(pod.state is not PodState.GONE for pod in attempt.pods)
    if may_run and attempt.outcome not in (Outcome.CANCELLED, Outcome.SUCCEEDED):
        _mark_stopping(state, allocation, Outcome.LOST, Reason.LOST, message)
    attempt.state = moved(attempt.state, AttemptState.ABANDONED)
    _conclude(state, allocation)


def _conclude(state: EngineState, allocation: Allocation) -> None:
    """Finishes or requeues the job of an attempt that has ended or was abandoned."""
    attempt, job = allocation.attempt, allocation.job
    _detach_from_job(state, allocation)
    quarantine.note_ending(state, job, attempt)
    where = {"attempt": attempt.id, "cluster": attempt.cluster}
    delay = delay_before_next_attempt(state, job, attempt)
    if delay is None:
        finals = {Outcome.SUCCEEDED: JobState.SUCCEEDED, Outcome.CANCELLED: JobState.CANCELLED}
        final = finals.get(attempt.outcome or Outcome.FAILED, JobState.FAILED)
        finish(state, job, final, attempt.reason, attempt.message, **where)
        state.endings.append(state.now)
        return
    delay = avoided_nodes.remember(state, job, attempt, delay)
    job.state = moved(job.state, JobState.PENDING)
    job.cluster, job.waiting_since = None, state.now
    job.reason, job.not_before = (Reason.BACKOFF, state.now + delay) if delay else (None, None)
    job.message = attempt.message if delay or job.avoid or attempt.outcome is Outcome.REFUSED else ""
    state.enqueue(job)
    state.audit(DecisionKind.REQUEUE, job, reason=attempt.reason or "", message=attempt.message, **where)


def finish(
    state: EngineState, job: Job, final: JobState, reason: Reason | None, message: str, **where: str
) -> None:
    job.state = moved(job.state, final)
    job.reason, job.message, job.finished_at, job.not_before = reason, message, state.now, None
    state.end_loans(job)
    state.forget_job(job)
    state.blocked.ended(job)
    state.changes.jobs[job.id] = job
    state.audit(DecisionKind.END, job, reason=reason or final, message=message, **where)


def _mark_stopping(
    state: EngineState, allocation: Allocation, outcome: Outcome, reason: Reason | None, message: str
) -> None:
    attempt, job = allocation.attempt, allocation.job
    if attempt.state is not AttemptState.STOPPING:
        _move(state, allocation, AttemptState.STOPPING, JobState.STOPPING)
        attempt.stop_at, attempt.unready_since = state.now, None
        _release(attempt, range(attempt.pods[-1].serial + 1), state.now)
    attempt.outcome = outcome
    attempt.reason = job.reason = reason
    attempt.message = job.message = message
    state.changes.jobs[job.id] = job


def _release(attempt: Attempt, serials: Collection[int], now: float) -> None:
    for position, pod in enumerate(attempt.pods):
        if pod.state is PodState.BOOKED and pod.serial in serials:
            attempt.pods[position] = pod._replace(state=PodState.RELEASING, stop_at=now)


def _move(
    state: EngineState, allocation: Allocation, attempt_state: AttemptState, job_state: JobState
) -> None:
    allocation.attempt.state = moved(allocation.attempt.state, attempt_state)
    allocation.job.state = moved(allocation.job.state, job_state)
    state.changes.jobs[allocation.job.id] = allocation.job


def _detach_from_job(state: EngineState, allocation: Allocation) -> None:
    del state.allocation_of[allocation.job.id]
    allocation.live_job = None
    state.book(allocation)
