"""The deadlines of jobs and attempts. They are derived from state, so none needs to be stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from enum import Enum, auto
from functools import partial

from dispatcher.model.contact import Contact
from dispatcher.model.jobs import Attempt, Job, Pod
from dispatcher.model.states import AttemptState, JobState, Outcome, PodState
from dispatcher.scheduling.cache.cluster_info import Allocation

STOPPING_MARGIN = 120.0  # seconds beyond a pod's grace period, after which it counts as stuck
LONGEST_BACKOFF = 300.0
RESTART_PATIENCE = 30.0  # how long an attempt waits for a silent machine on which none of its pods can run
SILENCE_PATIENCE = 120.0  # how long a claim waits for new nodes on a cluster that has gone silent
MOST_REFUSALS = 10  # This many in a row take about a quarter of an hour of backoff.


class DeadlineKind(Enum):
    START = auto()
    TIME_LIMIT = auto()
    REPLACEMENT = auto()
    SHRINKING = auto()
    STOPPING = auto()
    SILENCE = auto()
    POD_START = auto()
    GROWTH_PAUSE = auto()
    ACCEPTANCE = auto()
    PART_GONE = auto()
    PROVISIONING = auto()


def backoff(times: int) -> float:
    """Returns the delay in seconds: one the first time, and then twice as long each time."""
    return min(LONGEST_BACKOFF, 2.0 ** min(times - 1, 30))


def job_deadline(job: Job) -> float | None:
    """Returns when the job's backoff ends, or when it may again try the clusters that refused it."""
    if job.state is not JobState.PENDING or job.not_before is not None:
        return job.not_before
    if not job.avoid or job.setbacks.unsuitable > MOST_REFUSALS:
        return None
    return job.waiting_since + backoff(job.attempts + 2)


def allocation_deadline(allocation: Allocation) -> tuple[float, DeadlineKind] | None:
    """Returns the allocation's earliest deadline and what it is for, if it has any."""
    if allocation.stuck or allocation.attempt.state in (
        AttemptState.CLAIMING,
        AttemptState.WITHDRAWN,
        AttemptState.ENDED,
    ):
        return _while_provisioning(allocation) if allocation.awaits_nodes else None
    if allocation.cluster.record.machines:
        deadlines = _on_machines(allocation)
    else:
        deadlines = (
            _while_connected(allocation) if allocation.cluster.connected else _while_silent(allocation)
        )
    return min(deadlines, key=lambda deadline: deadline[0], default=None)


def unstarted_pods(attempt: Attempt) -> list[Pod]:
    """Returns the pods of a running gang that have yet to start, as far as it can do without them."""
    gang = attempt.terms.gang
    if attempt.running_at is None or len(attempt.pods) <= gang.min_pods:
        return []
    # An agent gives a log for each pod that it has let run. The simulator's agents give none at all.
    has_logs = any(pod.log for pod in attempt.pods)
    booked = [pod for pod in attempt.pods if pod.state is PodState.BOOKED]
    unstarted = [
        pod
        for pod in booked
        if pod.waiting or (has_logs and not pod.log and pod.booked_at > attempt.admitted_at)
    ]
    return spare_pods(attempt, unstarted) if unstarted else []


def spare_pods(attempt: Attempt, pods: Iterable[Pod]) -> list[Pod]:
    """Returns as many of these booked pods as the gang can do without."""
    gang, booked = attempt.terms.gang, [pod for pod in attempt.pods if pod.state is PodState.BOOKED]
    spare = Counter(pod.set for pod in booked)
    spare.subtract({each.name: each.min for each in gang.sets})
    chosen = []
    for pod in pods:
        if spare[pod.set] > 0:
            spare[pod.set] -= 1
            chosen.append(pod)
    return chosen[: max(0, len(booked) - gang.min_pods)]


def pod_start_deadline(allocation: Allocation, pod: Pod) -> float:
    record = allocation.cluster.record
    return record.contact_with(pod.node).when_connected_for(record.spec.start_timeout, pod.booked_at)


def known_gone_at(allocation: Allocation) -> dict[str, float]:
    """Returns, by machine, when its pods that were told to stop count as gone without its agent's word."""
    attempt = allocation.attempt
    due = {
        pod.node: pod.stop_at
        for pod in attempt.pods
        if pod.state is PodState.RELEASING and pod.stop_at is not None and attempt.parts[pod.node].gone
    }
    if attempt.stop_at is None or allocation.cluster.awaited:
        return due
    may_run = (
        () if attempt.awaits_acceptance else {p.node for p in attempt.pods if p.state is not PodState.GONE}
    )
    return due | {
        node: contact.when_silent_for(RESTART_PATIENCE)
        for node, contact in allocation.silent_machines.items()
        if node not in may_run
    }


def _time_to_stop(attempt: Attempt) -> float:
    return attempt.terms.grace + (attempt.terms.save_timeout or 0) + STOPPING_MARGIN


def _when_connected_for(allocation: Allocation, seconds: float, since: float) -> float:
    record = allocation.cluster.record
    if not record.machines:
        return record.contact.when_connected_for(seconds, since)
    contacts = map(record.contact_with, allocation.attempt.open_nodes)
    return max((contact.when_connected_for(seconds, since) for contact in contacts), default=since + seconds)


def _while_provisioning(claim: Allocation) -> tuple[float, DeadlineKind] | None:
    cluster, contact = claim.cluster, claim.cluster.record.contact
    if not cluster.pools or cluster.awaited:
        return None
    if not cluster.connected:
        return contact.when_silent_for(SILENCE_PATIENCE), DeadlineKind.PROVISIONING
    timeout = max(cluster.pools.by_name[name].spec.timeout for name in cluster.pools.awaited[claim])
    return contact.when_connected_for(timeout, claim.attempt.admitted_at), DeadlineKind.PROVISIONING


def _while_connected(allocation: Allocation) -> Iterator[tuple[float, DeadlineKind]]:
    # An agent that is out of reach cannot be blamed for what it has not done, so only connected time counts.
    attempt, after = allocation.attempt, partial(_when_connected_for, allocation)
    start_timeout = allocation.cluster.record.spec.start_timeout
    to_stop = _time_to_stop(attempt)
    if attempt.stop_at is not None:
        yield after(to_stop, attempt.stop_at), DeadlineKind.STOPPING
        return
    if attempt.running_at is None:
        yield after(start_timeout, attempt.admitted_at), DeadlineKind.START
    elif attempt.terms.time_limit is not None:
        yield attempt.running_at + attempt.terms.time_limit, DeadlineKind.TIME_LIMIT
    if attempt.unready_since is not None:
        yield after(start_timeout, attempt.unready_since), DeadlineKind.REPLACEMENT
    elif unstarted := unstarted_pods(attempt):
        yield min(pod_start_deadline(allocation, pod) for pod in unstarted), DeadlineKind.POD_START
    if attempt.grow_after is not None:
        yield attempt.grow_after, DeadlineKind.GROWTH_PAUSE
    for pod in attempt.pods:
        if pod.state is PodState.RELEASING and pod.stop_at is not None:
            yield after(to_stop, pod.stop_at), DeadlineKind.SHRINKING


def _while_silent(allocation: Allocation) -> Iterator[tuple[float, DeadlineKind]]:
    """The pods on a silent cluster may still be running, so a job is requeued only if it asked to be.

    A cancelled job will not run again, so it can safely end without confirmation.
    """
    attempt, contact = allocation.attempt, allocation.cluster.record.contact
    if allocation.live_job is None or allocation.cluster.awaited:
        return
    if attempt.terms.requeue_after_lost is not None:
        yield contact.when_silent_for(attempt.terms.requeue_after_lost), DeadlineKind.SILENCE
    if attempt.outcome is Outcome.CANCELLED and attempt.stop_at is not None:
        to_stop = attempt.terms.grace + STOPPING_MARGIN
        yield max(attempt.stop_at + to_stop, contact.when_silent_for(to_stop)), DeadlineKind.STOPPING


def _on_machines(allocation: Allocation) -> Iterator[tuple[float, DeadlineKind]]:
    """The rules of a silent cluster hold for each silent machine, and its connected peers must still stop."""
    attempt, record, silent = allocation.attempt, allocation.cluster.record, allocation.silent_machines
    if due := known_gone_at(allocation):
        yield min(due.values()), DeadlineKind.PART_GONE
    if not silent:
        yield from _while_connected(allocation)
        return
    to_stop, heard = _time_to_stop(attempt), attempt.open_nodes - silent.keys()
    for pod in attempt.pods:
        is_awaited = pod.state is PodState.RELEASING or pod.stop_at == attempt.stop_at
        if pod.node in heard and pod.stop_at is not None and is_awaited:
            kind = DeadlineKind.SHRINKING if attempt.stop_at is None else DeadlineKind.STOPPING
            yield record.contact_with(pod.node).when_connected_for(to_stop, pod.stop_at), kind
    if allocation.live_job and not allocation.cluster.awaited:
        yield from _while_machines_are_silent(attempt, silent.values(), others_left=bool(heard))


def _while_machines_are_silent(
    attempt: Attempt, silent: Collection[Contact], *, others_left: bool
) -> Iterator[tuple[float, DeadlineKind]]:
    def silent_for(seconds: float) -> list[float]:
        return [contact.when_silent_for(seconds) for contact in silent]

    to_stop, limit = attempt.terms.grace + STOPPING_MARGIN, attempt.terms.requeue_after_lost
    if attempt.stop_at is None:
        if attempt.awaits_acceptance:
            yield min(silent_for(RESTART_PATIENCE)), DeadlineKind.ACCEPTANCE
        if limit is not None:
            yield min(silent_for(limit)), DeadlineKind.SILENCE
    elif not others_left:
        if limit is not None:
            yield max(silent_for(limit)), DeadlineKind.SILENCE
        if attempt.outcome in (Outcome.CANCELLED, Outcome.SUCCEEDED):
            yield max(attempt.stop_at + to_stop, *silent_for(to_stop)), DeadlineKind.STOPPING
