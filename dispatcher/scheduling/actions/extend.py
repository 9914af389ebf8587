"""Lengthens a job's time limit, unless that would break what backfill promised to a waiting job."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dispatcher.model.checks import check_duration
from dispatcher.model.decisions import DecisionKind
from dispatcher.model.errors import Conflict, Invalid
from dispatcher.model.features import FIXED_LIMIT_OFFER, TIME_EXTENSIONS, feature_offers, missing_features
from dispatcher.model.jobs import Job
from dispatcher.model.specs import Terms
from dispatcher.model.states import AttemptState, Outcome
from dispatcher.model.wording import duration_text
from dispatcher.scheduling.backfill.reservation import Reservation
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.cache.node_records import sweep_of
from dispatcher.scheduling.quota.submit_limits import longest_time_limit
from dispatcher.scheduling.state.engine_state import EngineState

_FEATURE = feature_offers([TIME_EXTENSIONS.name])


@dataclass(frozen=True, slots=True)
class Extension:
    seconds: float
    actor: str
    request_key: str | None = None
    # The job's Kubernetes objects have deadlines of their own, which its agent must lengthen too.
    moves_deadlines: bool = False


def extend(state: EngineState, reservations: Reservations | None, job: Job, extension: Extension) -> None:
    """`reservations` are those of the last complete pass."""
    old = job.terms.time_limit
    if old is None:
        raise Conflict(f"job {job.id} has no time limit, so it needs no extension")
    new = old + extension.seconds
    _check_limit(state, job, old, new)
    terms = replace(job.terms, time_limit=new)
    if extension.moves_deadlines:
        terms = replace(terms, gang=replace(terms.gang, needs=terms.gang.needs | _FEATURE))
    sweep = sweep_of(job)
    if allocation := state.allocation_of.get(job.id):
        _check_attempt(allocation, extension)
        _check_reservations(state, reservations, allocation, terms, extension.seconds)
        job.terms = allocation.attempt.terms = terms
        state.changes.jobs[job.id] = job
        state.book(allocation)
    else:
        state.dequeue(job)
        job.terms = terms
        state.enqueue(job)
    state.changes.new_terms.add(job.id)
    state.node_records.moved(job, sweep, allocation.attempt if allocation else None)
    message = f"by {duration_text(extension.seconds)}, from {duration_text(old)} to {duration_text(new)}"
    state.audit(
        DecisionKind.EXTEND, job, actor=extension.actor, message=message, request_key=extension.request_key
    )


def _check_limit(state: EngineState, job: Job, old: float, new: float) -> None:
    check_duration("timeLimit", new)
    most, queue = longest_time_limit(state.tree.leaf_of(job)) or (math.inf, "")
    if new > most:
        raise Invalid(
            "timeLimit",
            f"queue {queue} allows at most {duration_text(most)}, and job {job.id} has {duration_text(old)}; "
            + _what_is_left(most - old),
        )


def _check_attempt(allocation: Allocation, extension: Extension) -> None:
    attempt, cluster = allocation.attempt, allocation.cluster.record
    if attempt.outcome is Outcome.PREEMPTED:  # Only its next attempt will have the longer limit.
        return
    if attempt.stop_at is not None:
        raise Conflict(f"job {attempt.job} is already stopping, so it is too late to extend it")
    if cluster.backend is None:  # It has no agent, as in the simulator.
        return
    if attempt.state is AttemptState.CLAIMING and not extension.moves_deadlines:
        return
    if missing_features(_FEATURE, cluster.offers):
        raise Conflict(
            f"the agent of cluster {attempt.cluster} is too old to extend job {attempt.job}; have it upgraded"
        )
    if FIXED_LIMIT_OFFER + attempt.id in (cluster.offers or ()):
        raise Conflict(f"job {attempt.job} was started by an older agent, and so keeps its time limit")


def _check_reservations(
    state: EngineState,
    reservations: Reservations | None,
    allocation: Allocation,
    terms: Terms,
    seconds: float,
) -> None:
    """Forecasts each reserver's start with the longer limit, since it may not need this job's room."""
    job, ends = allocation.job, allocation.ends_by
    if allocation.attempt.stop_at is not None:
        return
    if reservations is None or state.fleet_changed or not allocation.is_heard:
        if waiter := next((g.first for g in state.pending if _went_past(allocation, g.first)), None):
            raise Conflict(
                f"job {job.id} started ahead of job {waiter.id}, whose reservation cannot be worked out just "
                f"now; try again once cluster {allocation.cluster.name} is connected"
            )
        return
    for reservation in reservations.all:
        if not _went_past(allocation, reservation.job) or reservation.job.id not in state.jobs:
            continue
        promised = list(_starts(reservation))
        if not any(ends <= start < ends + seconds for start in promised):
            continue
        old = job.terms
        _assume(state, allocation, terms)
        try:
            delayed = [was for was, now in zip(promised, _starts(reservation), strict=True) if now > was]
        finally:
            _assume(state, allocation, old)
        if delayed:
            waiter = reservation.job
            raise Conflict(
                f"job {job.id} was let past job {waiter.id} of queue {waiter.queue} because it would end "
                f"in time, and would now delay its reservation; {_what_is_left(min(delayed) - ends)}"
            )


def _went_past(allocation: Allocation, waiter: Job) -> bool:
    """Whether the attempt was admitted while the waiting job had a reservation that applied to it."""
    job, attempt = allocation.job, allocation.attempt
    if waiter.reserved_at is None or waiter is job or job.priority > waiter.priority:
        return False
    # Both may have had their turns in one pass.
    came_first = (job.queue, job.priority) == (waiter.queue, waiter.priority) and job.seq < waiter.seq
    return attempt.admitted_at > waiter.reserved_at or (
        attempt.admitted_at == waiter.reserved_at and not came_first
    )


def _starts(reservation: Reservation) -> Iterator[float]:
    """Yields when its nodes and each of its capabilities will have room, or infinity if that is unknown."""
    fresh = reservation.renewed()
    starts = [
        fresh.room.start if fresh.room else None,
        *(start for start, _ in fresh.under_capabilities.values()),
    ]
    return (math.inf if start is None else start for start in starts)


def _assume(state: EngineState, allocation: Allocation, terms: Terms) -> None:
    allocation.job.terms = allocation.attempt.terms = terms
    state.set_timer(allocation)


def _what_is_left(seconds: float) -> str:
    # It is rounded down to the units that are shown, so that the amount is accepted as it is typed.
    unit = 3600 if seconds >= 86_400 else 60 if seconds >= 3600 else 1
    return (
        f"extend it by at most {duration_text(seconds // unit * unit)}"
        if seconds >= 1
        else "it cannot be extended"
    )
