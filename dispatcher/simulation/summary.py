"""The statistics of a simulation, overall and for each queue."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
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
class PoolUse:
    cluster: str
    pool: str
    nodes_added: int
    most_nodes: int  # The most of those that were there at one time.
    node_hours: float


@dataclass(frozen=True, slots=True)
class Summary:
    duration: float
    overall: Statistics
    queues: dict[str, Statistics]  # Only the queues that had jobs.
    pools: tuple[PoolUse, ...] = ()

    @property
    def node_hours(self) -> float:
        return sum(pool.node_hours for pool in self.pools)


def summarise(timeline: Timeline) -> Summary:
    end, capacity = timeline.last.time, fleet_capacity(timeline)
    submitted = [job for job in timeline.jobs if job.submit <= end]
    by_queue = defaultdict(list)
    for job in submitted:
        by_queue[job.queue].append(job)
    queues = {name: _statistics(jobs, end, capacity) for name, jobs in sorted(by_queue.items())}
    return Summary(end, _statistics(submitted, end, capacity), queues, tuple(_pool_uses(timeline)))


def largest_capacities(timeline: Timeline, summary: Summary) -> dict[str, Amounts]:
    """Each cluster's capacity with the most nodes that each of its pools had."""
    capacities = dict(timeline.capacities)
    sizes = {(span.cluster, span.pool.name): span.pool.allocatable for span in timeline.added_nodes}
    for use in summary.pools:
        if use.most_nodes:
            capacities[use.cluster] = sizes[use.cluster, use.pool] * use.most_nodes + capacities[use.cluster]
    return capacities


def fleet_capacity(timeline: Timeline) -> dict[str, float]:
    """A node that a pool added counts for the part of the simulation in which it was there."""
    end = timeline.last.time
    capacity: dict[str, float] = dict(Resources.total((each, 1) for each in timeline.capacities.values()))
    for span in timeline.added_nodes:
        if (seconds := min(end, end if span.end is None else span.end) - span.start) > 0:
            for name, amount in span.pool.allocatable.items():
                capacity[name] = capacity.get(name, 0) + amount * seconds / end
    return dict(sorted(capacity.items()))


def _pool_uses(timeline: Timeline) -> Iterator[PoolUse]:
    spans = defaultdict(list)
    for span in timeline.added_nodes:
        end = timeline.last.time if span.end is None else span.end
        spans[span.cluster, span.pool.name].append((span.start, end))
    for cluster in (status.cluster.spec for status in timeline.last.clusters):
        for pool in cluster.pools:
            times = spans[cluster.name, pool.name]
            # At one moment, a node that goes is counted before one that comes, unless it has only just come.
            steps = sorted(s for start, end in times for s in ((start, 1, 1), (end, 2 * (end == start), -1)))
            yield PoolUse(
                cluster.name,
                pool.name,
                nodes_added=len(times),
                most_nodes=max(accumulate(step for _, _, step in steps), default=0),
                node_hours=sum(end - start for start, end in times) / 3600,
            )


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


def _statistics(jobs: list[SimulatedJob], end: float, capacity: dict[str, float]) -> Statistics:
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
