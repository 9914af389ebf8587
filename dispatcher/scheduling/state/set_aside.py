"""Takes a job that made the engine raise out of scheduling, by holding it.

These functions change what is stored, and no engine, since an engine might raise again.
"""

from __future__ import annotations

from dispatcher.model.changes import Changes, Stored
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.pipelines import LinkRecords
from dispatcher.model.states import AttemptState, JobState, Outcome, PodState, Reason, moved
from dispatcher.scheduling.pending.blocked_jobs import BlockedJobs

SET_ASIDE = "SetAside"  # the audit's reason
_OPENING = "set aside, because scheduling it caused an error in the dispatcher"
_FINALS = {Outcome.SUCCEEDED: JobState.SUCCEEDED, Outcome.CANCELLED: JobState.CANCELLED}


def is_set_aside(job: Job) -> bool:
    return job.reason is Reason.HELD and job.message.startswith(_OPENING)


def hold(job: Job, error: str, changes: Changes, now: float, attempt: Attempt | None = None) -> None:
    stopped = f"; attempt {attempt.number} was stopped, and may have finished" if attempt else ""
    job.reason, job.not_before, job.reserved_at = Reason.HELD, None, None
    job.message = f"{_OPENING} ({error}; its log has more){stopped}; `dispatcher release` tries it again"
    _record(DecisionKind.HOLD, job, job.message, changes, now)


def waiting(stored: Stored, jobs: list[Job], error: str, changes: Changes, now: float) -> None:
    """Holds those of the jobs that wait, and withdraws their claims."""
    held = {job.id: job for job in jobs if job.state is JobState.PENDING and job.reason is not Reason.HELD}
    for job in held.values():
        hold(job, error, changes, now)
    for attempt in stored.attempts:
        if attempt.state is AttemptState.CLAIMING and attempt.job in held:
            attempt.state = moved(attempt.state, AttemptState.WITHDRAWN)
            changes.attempts[attempt.id] = attempt
        elif any(lender in held for lender in attempt.lenders):
            attempt.lenders = tuple(lender for lender in attempt.lenders if lender not in held)
            changes.attempts[attempt.id] = attempt
    stored.attempts = [attempt for attempt in stored.attempts if not attempt.state.final]


def started(stored: Stored, attempt: Attempt, error: str, changes: Changes, now: float) -> None:
    """Abandons the attempt, so that its agent stops it and the engine only keeps its room meanwhile.

    If the engine fails even on that, the attempt is ended. Its agent is still told to stop it, and until then
    its pods count as another owner's.
    """
    changes.attempts[attempt.id] = attempt
    if attempt.state is AttemptState.ABANDONED:
        attempt.state, attempt.ended_at = moved(attempt.state, AttemptState.ENDED), now
        attempt.pods = [pod._replace(state=PodState.GONE) for pod in attempt.pods]
        stored.attempts.remove(attempt)
        return
    job = next(job for job in stored.jobs if job.id == attempt.job)
    if attempt.state is not AttemptState.STOPPING:
        attempt.state, job.state = (
            moved(attempt.state, AttemptState.STOPPING),
            moved(job.state, JobState.STOPPING),
        )
        attempt.stop_at, attempt.unready_since, attempt.outcome = now, None, Outcome.PREEMPTED
        attempt.message = _OPENING
        attempt.pods = [
            pod._replace(state=PodState.RELEASING, stop_at=now) if pod.state is PodState.BOOKED else pod
            for pod in attempt.pods
        ]
    attempt.state, attempt.awaits = moved(attempt.state, AttemptState.ABANDONED), ()
    if attempt.outcome in _FINALS:
        job.state, job.finished_at = moved(job.state, _FINALS[attempt.outcome]), now
        _count_ending(stored, job, changes)
        stored.jobs.remove(job)
        _record(DecisionKind.END, job, job.message, changes, now, attempt, job.state)
    else:
        job.state, job.cluster, job.waiting_since = moved(job.state, JobState.PENDING), None, now
        _record(DecisionKind.REQUEUE, job, _OPENING, changes, now, attempt)
        hold(job, error, changes, now, attempt)


def _count_ending(stored: Stored, job: Job, changes: Changes) -> None:
    """Tells the job's sweep, and the jobs that wait for it, that it has ended."""
    blocked = BlockedJobs(lambda: changes)
    blocked.restore(stored.links, stored.jobs)
    blocked.ended(job)
    conditions = [changes.conditions.get((each.gate, each.place), each) for each in stored.links.conditions]
    stored.links = LinkRecords(list(blocked.sweeps.values()), conditions)


def _record(
    kind: DecisionKind,
    job: Job,
    message: str,
    changes: Changes,
    now: float,
    attempt: Attempt | None = None,
    reason: str = SET_ASIDE,
) -> None:
    changes.jobs[job.id] = job
    changes.decisions.append(
        Decision(
            now,
            kind,
            job=job.id,
            queue=job.queue,
            attempt=attempt.id if attempt else None,
            cluster=attempt.cluster if attempt else None,
            reason=reason,
            message=message,
        )
    )
