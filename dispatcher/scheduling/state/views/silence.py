"""Tells which placed jobs have not been heard from."""

from __future__ import annotations

from dispatcher.model.contact import Silence
from dispatcher.model.jobs import Job
from dispatcher.model.states import JobState, Outcome
from dispatcher.model.wording import duration_text
from dispatcher.scheduling.state.engine_state import EngineState


def silence_of(state: EngineState, job_id: str) -> Silence | None:
    """Returns why the job's state may be out of date, or None if it is current or the job is not placed."""
    allocation = state.allocation_of.get(job_id)
    if allocation is None or allocation.job.state is JobState.PENDING:
        return None
    cluster = allocation.cluster
    since = cluster.record.contact.silent_since
    if since is None or cluster.is_redialling:
        return None
    return Silence(since, f"cluster {cluster.name}")


def silence_notes(state: EngineState, job: Job, now: float) -> list[str]:
    """Says what will become of a job that has not been heard from."""
    if not silence_of(state, job.id):
        return []
    allocation, limit = state.allocation_of[job.id], job.terms.requeue_after_lost
    cluster = allocation.cluster
    if allocation.attempt.outcome is Outcome.CANCELLED:
        fate = "it is cancelled without confirmation two minutes after its grace"
    elif limit is not None:
        left = max(0, cluster.record.contact.when_silent_for(limit) - now)
        fate = f"its requeueAfterLost runs out in {duration_text(left)}"
    else:
        fate = (
            f"it stays as it is until the agent of {cluster.name} is back, or until an admin declares that "
            f"cluster gone with `dispatcher delete cluster {cluster.name} --force`"
        )
    return [f"its pods may still be running; {fate}"]
