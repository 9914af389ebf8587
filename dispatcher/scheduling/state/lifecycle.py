"""Moves attempts and their jobs from a start to an ending, and decides what follows an ending."""

from __future__ import annotations

from collections.abc import Collection

from dispatcher.model.decisions import SYSTEM, DecisionKind
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.reports import AttemptReport
from dispatcher.model.states import AttemptState, JobState, Outcome, PodState, Reason, moved
from dispatcher.scheduling.cache.cluster_info import Run
from dispatcher.scheduling.cache.deadlines import Lapse, backoff, job_deadline, run_deadline
from dispatcher.scheduling.state.engine_state import State

MOST_TEMPORARY_REFUSALS = 10  # in a row: about a quarter of an hour of backoff


def start(state: State, run: Run) -> None:
    """A claim whose room is free becomes an attempt that its agent is told of."""
    attempt, job = run.attempt, run.job
    _move(state, run, AttemptState.STARTING, JobState.STARTING)
    attempt.admitted_at, attempt.awaits = state.now, ()
    job.attempts, job.cluster = attempt.number, attempt.cluster
    job.reason, job.message, job.overtaken_at = None, "", None
    state.book(run)


def withdraw(state: State, run: Run, why: str, actor: str = SYSTEM) -> None:
    """Gives up a claim. Its job keeps its place."""
    job = run.job
    state.audit(DecisionKind.WITHDRAW, job, actor=actor, message=why)
    run.attempt.state = moved(run.attempt.state, AttemptState.WITHDRAWN)
    _part(state, run)
    job.reason, job.message = None, ""
    state.enqueue(job)


def stop(state: State, run: Run, outcome: Outcome, reason: Reason | None, message: str) -> None:
    _mark_stopping(state, run, outcome, reason, message)
    state.book(run)


def shrink(state: State, run: Run, serials: Collection[int]) -> None:
    _release(run.attempt, serials, state.now)
    state.book(run)


def cancel(state: State, job: Job, actor: str) -> None:
    run = state.run_of.get(job.id)
    if run and run.attempt.outcome in (Outcome.CANCELLED, Outcome.SUCCEEDED):
        return
    state.audit(DecisionKind.CANCEL, job, actor=actor)
    message = f"cancelled by {actor}"
    if run and job.state is not JobState.PENDING:
        stop(state, run, Outcome.CANCELLED, None, message)
        return
    if run:
        withdraw(state, run, message, actor)
    state.dequeue(job)
    _finish(state, job, JobState.CANCELLED, None, message)


def take_report(state: State, run: Run, report: AttemptReport) -> None:
    attempt = run.attempt
    before = attempt.snapshot()
    if run.owner:
        _take_progress(state, run, report)
    room_freed = _take_pods(attempt, report)
    if report.gone:
        attempt.state = moved(attempt.state, AttemptState.ENDED)
        attempt.ended_at = state.now
        attempt.pods = [pod._replace(state=PodState.GONE) for pod in attempt.pods]
        if run.owner:
            _conclude(state, run)
        else:
            state.book(run)
    elif room_freed or attempt.stop_at != before.stop_at:
        state.book(run)
    elif attempt != before:
        state.set_timer(run)
        state.changes.attempts[attempt.id] = attempt


def fire_deadlines(state: State) -> bool:
    """Returns whether any had passed."""
    fired = False
    while (attempt := state.run_timers.pop_due(state.now)) is not None:
        run, fired = state.runs[attempt], True
        if deadline := run_deadline(run):
            _lapse(state, run, deadline[1])
    while (job_id := state.job_timers.pop_due(state.now)) is not None:
        job, fired = state.jobs[job_id], True
        state.dequeue(job)
        job.reason = job.not_before = None
        if (avoid_until := job_deadline(job)) is None or avoid_until <= state.now:
            job.avoid, job.message = (), ""
        state.enqueue(job)
    return fired


def _take_progress(state: State, run: Run, report: AttemptReport) -> None:
    attempt, job = run.attempt, run.job
    if attempt.state is AttemptState.STOPPING:
        # It finished by itself before our stop reached it: running it again would double it.
        if report.outcome is Outcome.SUCCEEDED and attempt.outcome is not Outcome.CANCELLED:
            _mark_stopping(state, run, Outcome.SUCCEEDED, None, report.message)
        return
    ran = report.running or report.outcome is Outcome.SUCCEEDED
    if ran and attempt.state is AttemptState.STARTING:
        _move(state, run, AttemptState.RUNNING, JobState.RUNNING)
        attempt.running_at, job.refusals, job.avoid = state.now, 0, ()
    if report.outcome:
        _mark_stopping(state, run, report.outcome, report.reason, report.message)
    elif report.gone:
        _mark_stopping(state, run, Outcome.FAILED, Reason.LOST, report.message or "its pods have vanished")
    else:
        if report.running:
            attempt.unready_since = None
        elif attempt.state is AttemptState.RUNNING and attempt.unready_since is None:
            attempt.unready_since = state.now
        if report.message != attempt.message:
            attempt.message = job.message = report.message
            state.changes.jobs[job.id] = job


def _take_pods(attempt: Attempt, report: AttemptReport) -> bool:
    """Returns whether a pod has given up its room."""
    room_freed = False
    for news in report.pods:
        if not 0 <= news.serial < len(attempt.pods):
            continue
        pod = attempt.pods[news.serial]
        gone = news.gone and pod.state is PodState.RELEASING
        room_freed |= gone
        attempt.pods[news.serial] = pod._replace(
            state=PodState.GONE if gone else pod.state,
            exit_code=pod.exit_code if news.exit_code is None else news.exit_code,
            log=news.log or pod.log,
            message=news.message,
        )
    return room_freed


def _lapse(state: State, run: Run, lapse: Lapse) -> None:
    attempt = run.attempt
    if lapse is Lapse.SILENCE:
        _abandon(
            state, run, f"cluster {attempt.cluster} was silent for longer than the job's requeueAfterLost"
        )
    elif lapse is Lapse.STOPPING:
        run.stuck = True
        if run.owner:
            _abandon(state, run, f"cluster {attempt.cluster} did not confirm in time that its pods are gone")
        else:
            state.book(run)
    else:
        reason, message = _FAILURES[lapse]
        message += f": {attempt.message}" if attempt.message else ""
        state.audit(DecisionKind.STOP, run.job, reason=reason, message=message)
        stop(state, run, Outcome.FAILED, reason, message)


_FAILURES = {
    Lapse.START: (Reason.START_TIMEOUT, "its pods did not start within the cluster's startTimeout"),
    Lapse.TIME_LIMIT: (Reason.TIME_LIMIT, "it reached its time limit"),
    Lapse.REPLACEMENT: (Reason.LOST, "a lost pod was not replaced within the cluster's startTimeout"),
    Lapse.SHRINKING: (Reason.LOST, "a pod that was told to stop is still there"),
}


def _abandon(state: State, run: Run, message: str) -> None:
    """The job goes on without the attempt, whose pods keep their room until they are known to be gone."""
    attempt = run.attempt
    if attempt.outcome not in (Outcome.CANCELLED, Outcome.SUCCEEDED):
        _mark_stopping(state, run, Outcome.LOST, Reason.LOST, message)
    attempt.state = moved(attempt.state, AttemptState.ABANDONED)
    _conclude(state, run)


def _conclude(state: State, run: Run) -> None:
    attempt, job = run.attempt, run.job
    _part(state, run)
    where = {"attempt": attempt.id, "cluster": attempt.cluster}
    delay = _delay_before_next_attempt(job, attempt)
    if delay is None:
        finals = {Outcome.SUCCEEDED: JobState.SUCCEEDED, Outcome.CANCELLED: JobState.CANCELLED}
        final = finals.get(attempt.outcome or Outcome.FAILED, JobState.FAILED)
        _finish(state, job, final, attempt.reason, attempt.message, **where)
        return
    job.state = moved(job.state, JobState.PENDING)
    job.cluster, job.waiting_since = None, state.now
    job.reason, job.not_before = (Reason.BACKOFF, state.now + delay) if delay else (None, None)
    job.message = attempt.message if delay or job.avoid else ""
    state.enqueue(job)
    state.audit(DecisionKind.REQUEUE, job, reason=attempt.reason or "", message=attempt.message, **where)


def _delay_before_next_attempt(job: Job, attempt: Attempt) -> float | None:
    """None if there is to be none. Counts the ending against the job, where it does count."""
    match attempt.outcome, attempt.reason:
        case Outcome.PREEMPTED, _:
            return 0
        case Outcome.LOST, _:
            return None if job.terms.requeue_after_lost is None else 0
        case Outcome.REFUSED, Reason.UNSUITABLE:
            job.avoid = tuple(sorted({*job.avoid, attempt.cluster}))
            return 0
        case Outcome.REFUSED, Reason.DISPLACED:
            return backoff(1)  # time for the agent to report the other owner's pod
        case Outcome.REFUSED, Reason.TEMPORARY if job.refusals < MOST_TEMPORARY_REFUSALS:
            job.refusals += 1
            return backoff(job.refusals)
        case Outcome.FAILED, _ if job.failures < job.terms.retries:
            job.failures += 1
            return backoff(job.failures)
    return None


def _finish(
    state: State, job: Job, final: JobState, reason: Reason | None, message: str, **where: str
) -> None:
    job.state = moved(job.state, final)
    job.reason, job.message, job.finished_at, job.not_before = reason, message, state.now, None
    state.forget_job(job)
    state.changes.jobs[job.id] = job
    state.audit(DecisionKind.END, job, reason=reason or final, message=message, **where)


def _mark_stopping(state: State, run: Run, outcome: Outcome, reason: Reason | None, message: str) -> None:
    attempt, job = run.attempt, run.job
    if attempt.state is not AttemptState.STOPPING:
        _move(state, run, AttemptState.STOPPING, JobState.STOPPING)
        attempt.stop_at, attempt.unready_since = state.now, None
        _release(attempt, range(len(attempt.pods)), state.now)
    attempt.outcome = outcome
    attempt.reason = job.reason = reason
    attempt.message = job.message = message
    state.changes.jobs[job.id] = job


def _release(attempt: Attempt, serials: Collection[int], now: float) -> None:
    for serial in serials:
        if (pod := attempt.pods[serial]).state is PodState.BOOKED:
            attempt.pods[serial] = pod._replace(state=PodState.RELEASING, stop_at=now)


def _move(state: State, run: Run, attempt_state: AttemptState, job_state: JobState) -> None:
    run.attempt.state = moved(run.attempt.state, attempt_state)
    run.job.state = moved(run.job.state, job_state)
    state.changes.jobs[run.job.id] = run.job


def _part(state: State, run: Run) -> None:
    del state.run_of[run.job.id]
    run.owner = None
    state.book(run)
