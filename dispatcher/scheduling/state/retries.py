"""Decides whether a job gets another attempt, and bounds each way of getting one without a retry."""

from __future__ import annotations

from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.states import Outcome, Reason
from dispatcher.scheduling.cache.deadlines import MOST_REFUSALS, backoff
from dispatcher.scheduling.state.engine_state import EngineState

MOST_DISRUPTIONS = 10  # in a job's whole life


def after_disruption(job: Job, message: str) -> tuple[Outcome, Reason, str]:
    """Returns how an attempt ends whose pod the cluster took away: like a victim's, or else as a failure."""
    if not job.terms.preemptible:
        return Outcome.FAILED, Reason.LOST, message
    if (disruptions := job.setbacks.disruptions) >= MOST_DISRUPTIONS:
        return (
            Outcome.FAILED,
            Reason.LOST,
            f"{message} (it has been disrupted {disruptions} times before)",
        )
    job.setbacks = job.setbacks._replace(disruptions=disruptions + 1)
    return Outcome.PREEMPTED, Reason.DISRUPTED, message


def delay_before_next_attempt(state: EngineState, job: Job, attempt: Attempt) -> float | None:
    """Returns the delay in seconds, or None if the job gets no further attempt.

    It also records the failure or refusal on the job.
    """
    if attempt.outcome is Outcome.REFUSED:
        return _after_refusal(state, job, attempt)
    if attempt.running_at is not None:
        job.refusals, job.avoid = 0, ()
        if job.setbacks.unsuitable:
            job.setbacks = job.setbacks._replace(unsuitable=0)
    match attempt.outcome:
        case Outcome.PREEMPTED:
            return 0
        case Outcome.LOST if job.terms.requeue_after_lost is not None:
            return 0
        case Outcome.FAILED if job.failures < job.terms.retries and attempt.reason is not Reason.IDLE_LIMIT:
            job.failures += 1
            return backoff(job.failures)
    return None


def _after_refusal(state: EngineState, job: Job, attempt: Attempt) -> float | None:
    if attempt.reason is Reason.UNSUITABLE:
        job.avoid = tuple(sorted({*job.avoid, attempt.cluster}))
        job.setbacks = job.setbacks._replace(unsuitable=job.setbacks.unsuitable + 1)
        # Past the bound the job never returns to those clusters, but it may still wait for a busy one.
        return 0 if job.setbacks.unsuitable <= MOST_REFUSALS or _fits_elsewhere(state, job) else None
    if attempt.reason in (Reason.INVALID, None) or job.refusals >= MOST_REFUSALS:
        return None
    job.refusals += 1
    return backoff(job.refusals)  # Even the first pause lets the agent report what took a planned node.


def _fits_elsewhere(state: EngineState, job: Job) -> bool:
    """Whether a cluster that has not refused the job could ever hold it."""
    gang = job.terms.gang
    others = [
        cluster
        for cluster in state.clusters.values()
        if cluster.name not in job.avoid
        and (len(cluster.table) or cluster.pools)
        and not cluster.objection(gang)
    ]
    return bool(others) and (
        state.checker.feasibility(gang, state.tree.leaf_of(job), (), others).obstacle is not Reason.NEVER_FITS
    )
