"""The statistics of a simulation, overall and for each queue."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean

from dispatcher.model.resources import Amounts, Resources
from dispatcher.model.states import JobState, Outcome
from dispatcher.simulation.timeline import AttemptSpan, SimulatedJob, Timeline


@dataclass(frozen=True, slots=True)
class Distribution:
    mean: float
    median: float
    p95: float
    max: float


@dataclass(frozen=True, slots=True)
class Statistics:
    jobs: int  # How many jobs were submitted before the simulation ended.
    states: dict[JobState, int]
    # From submission to the first start, or else to cancellation or the simulation's end.
    wait: Distribution | None
    recorded_wait: Distribution | None  # The waits in the real fleet, for the jobs that state one.
    # From submission to the start of the successful attempt, for the jobs that succeeded.
    delay: Distribution | None
    evictions: int
    utilisation: dict[str, float]  # The fraction of the whole fleet that was used, over the whole simulation.
    lost_work: float  # The fraction of all work that was done in attempts that were evicted or lost.


@dataclass(frozen=True, slots=True)
class Summary:
    duration: float
    overall: Statistics
    queues: dict[str, Statistics]  # Only the queues that had jobs.


def summarise(timeline: Timeline) -> Summary:
    end, capacity = timeline.last.time, fleet_capacity(timeline)
    submitted = [job for job in timeline.jobs if job.submit <= end]
    by_queue = defaultdict(list)
    for job in submitted:
        by_queue[job.queue].append(job)
    queues = {name: _statistics(jobs, end, capacity) for name, jobs in sorted(by_queue.items())}
    return Summary(end, _statistics(submitted, end, capacity), queues)


def fleet_capacity(timeline: Timeline) -> Resources:
    return Resources.total((capacity, 1) for capacity in timeline.capacities.values())


def still_waiting(timeline: Timeline) -> list[SimulatedJob]:
    """The jobs that were submitted and wait at the end. One that was never submitted has no reason."""
    return [job for job in timeline.jobs if job.state is JobState.PENDING and job.reason]


def wait_of(job: SimulatedJob, end: float) -> float:
    gave_up = end if job.cancel is None else min(end, job.cancel)
    return (job.attempts[0].start if job.attempts else gave_up) - job.submit


def distribution(values: Iterable[float]) -> Distribution | None:
    ordered = sorted(values)
    if not ordered:
        return None
    median, p95 = (ordered[math.ceil(len(ordered) * part) - 1] for part in (0.5, 0.95))
    return Distribution(mean=fmean(ordered), median=median, p95=p95, max=ordered[-1])


def _statistics(jobs: list[SimulatedJob], end: float, capacity: Resources) -> Statistics:
    used: defaultdict[str, float] = defaultdict(float)
    work = lost = 0.0
    for job in jobs:
        for attempt in job.attempts:
            for requests, seconds in _pod_seconds(job, attempt, end):
                for name, amount in requests.items():
                    used[name] += amount * seconds
                done = seconds * max(amount / capacity[name] for name, amount in requests.items())
                work += done
                lost += done * (attempt.outcome in (Outcome.PREEMPTED, Outcome.LOST))
    succeeded = [job for job in jobs if job.state is JobState.SUCCEEDED]
    return Statistics(
        jobs=len(jobs),
        states=dict(sorted(Counter(job.state for job in jobs).items())),
        wait=distribution(wait_of(job, end) for job in jobs),
        recorded_wait=distribution(job.recorded_wait for job in jobs if job.recorded_wait is not None),
        delay=distribution(job.attempts[-1].start - job.submit for job in succeeded),
        evictions=sum(attempt.outcome is Outcome.PREEMPTED for job in jobs for attempt in job.attempts),
        utilisation={name: used[name] / (whole * end) if end else 0 for name, whole in capacity.items()},
        lost_work=lost / work if work else 0,
    )


def _pod_seconds(job: SimulatedJob, attempt: AttemptSpan, end: float) -> Iterator[tuple[Amounts, float]]:
    for pods in job.terms.gang.sets:
        spans = (pod for pod in attempt.pods if pod.set == pods.name)
        if seconds := sum((end if pod.end is None else pod.end) - pod.start for pod in spans):
            yield pods.shape.requests, seconds
