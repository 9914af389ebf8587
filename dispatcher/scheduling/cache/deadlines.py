"""The deadlines of jobs and attempts. They are derived from state, so none needs to be stored."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto

from dispatcher.model.jobs import Job
from dispatcher.model.states import AttemptState, JobState, Outcome, PodState
from dispatcher.scheduling.cache.cluster_info import Allocation

STOPPING_MARGIN = 120.0  # seconds beyond a pod's grace period, after which it counts as stuck
LONGEST_BACKOFF = 300.0
MOST_REFUSALS = 10  # This many in a row take about a quarter of an hour of backoff.


class DeadlineKind(Enum):
    START = auto()
    TIME_LIMIT = auto()
    REPLACEMENT = auto()
    SHRINKING = auto()
    STOPPING = auto()
    SILENCE = auto()


def backoff(times: int) -> float:
    """Returns the delay in seconds: one the first time, and then twice as long each time."""
    return min(LONGEST_BACKOFF, 2.0 ** min(times - 1, 30))


def job_deadline(job: Job) -> float | None:
    """Returns when the job's backoff ends, or when it may again try the clusters that refused it."""
    if job.state is not JobState.PENDING or job.not_before is not None:
        return job.not_before
    if not job.avoid or job.unsuitable > MOST_REFUSALS:
        return None
    return job.waiting_since + backoff(job.attempts + 2)


def allocation_deadline(allocation: Allocation) -> tuple[float, DeadlineKind] | None:
    """Returns the allocation's earliest deadline and what it is for, if it has any."""
    if allocation.stuck or allocation.attempt.state in (
        AttemptState.CLAIMING,
        AttemptState.WITHDRAWN,
        AttemptState.ENDED,
    ):
        return None
    deadlines = _while_connected(allocation) if allocation.cluster.connected else _while_silent(allocation)
    return min(deadlines, key=lambda deadline: deadline[0], default=None)


def _while_connected(allocation: Allocation) -> Iterator[tuple[float, DeadlineKind]]:
    # A deadline restarts when the cluster reconnects, so that its silence does not count against the job.
    attempt, since = allocation.attempt, allocation.cluster.since
    start_timeout = allocation.cluster.record.spec.start_timeout
    to_stop = attempt.terms.grace + STOPPING_MARGIN
    if attempt.stop_at is not None:
        yield max(attempt.stop_at, since) + to_stop, DeadlineKind.STOPPING
        return
    if attempt.running_at is None:
        yield max(attempt.admitted_at, since) + start_timeout, DeadlineKind.START
    elif attempt.terms.time_limit is not None:
        yield attempt.running_at + attempt.terms.time_limit, DeadlineKind.TIME_LIMIT
    if attempt.unready_since is not None:
        yield max(attempt.unready_since, since) + start_timeout, DeadlineKind.REPLACEMENT
    for pod in attempt.pods:
        if pod.state is PodState.RELEASING and pod.stop_at is not None:
            yield max(pod.stop_at, since) + to_stop, DeadlineKind.SHRINKING


def _while_silent(allocation: Allocation) -> Iterator[tuple[float, DeadlineKind]]:
    """The pods on a silent cluster may still be running, so a job is requeued only if it asked to be.

    A cancelled job will not run again, so it can safely end without confirmation.
    """
    attempt = allocation.attempt
    if allocation.live_job is None:
        return
    if attempt.terms.requeue_after_lost is not None and not allocation.cluster.awaited:
        yield allocation.cluster.since + attempt.terms.requeue_after_lost, DeadlineKind.SILENCE
    if attempt.outcome is Outcome.CANCELLED and attempt.stop_at is not None:
        yield (
            max(attempt.stop_at, allocation.cluster.since) + attempt.terms.grace + STOPPING_MARGIN,
            DeadlineKind.STOPPING,
        )
