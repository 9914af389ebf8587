"""The statistics of a simulation, overall and for each queue."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean

from dispatcher.model.resources import Amounts, Resources
from dispatcher.model.states import JobState, Outcome
from dispatcher.simulation.timeline import AttemptSpan, JobStory, Timeline


@dataclass(frozen=True, slots=True)
class Spread:
    mean: float
    median: float
    p95: float
    max: float


@dataclass(frozen=True, slots=True)
class Figures:
    jobs: int  # How many jobs were submitted before the simulation ended.
    states: dict[JobState, int]
    # From submission to the first start, or else to cancellation or the simulation's end.
    wait: Spread | None
    recorded_wait: Spread | None  # The waits in the real fleet, for the jobs that state one.
    # From submission to the start of the successful attempt, for the jobs that succeeded.
    delay: Spread | None
    evictions: int
    utilisation: dict[str, float]  # The fraction of the whole fleet that was used, over the whole simulation.
    lost_work: float  # The fraction of all work that was done in attempts that were evicted or lost.


@dataclass(frozen=True, slots=True)
class Summary:
    duration: float
    overall: Figures
    queues: dict[str, Figures]  # Only the queues that had jobs.


def summarise(timeline: Timeline) -> Summary:
    end, capacity = timeline.last.time, fleet_capacity(timeline)
    submitted = [story for story in timeline.jobs if story.submit <= end]
    by_queue = defaultdict(list)
    for story in submitted:
        by_queue[story.queue].append(story)
    queues = {name: _figures(stories, end, capacity) for name, stories in sorted(by_queue.items())}
    return Summary(end, _figures(submitted, end, capacity), queues)


def fleet_capacity(timeline: Timeline) -> Resources:
    return Resources.total((cluster.capacity, 1) for cluster in timeline.last.clusters)


def wait_of(story: JobStory, end: float) -> float:
    gave_up = end if story.cancel is None else min(end, story.cancel)
    return (story.attempts[0].start if story.attempts else gave_up) - story.submit


def spread(values: Iterable[float]) -> Spread | None:
    ordered = sorted(values)
    if not ordered:
        return None
    median, p95 = (ordered[math.ceil(len(ordered) * part) - 1] for part in (0.5, 0.95))
    return Spread(fmean(ordered), median, p95, ordered[-1])


def _figures(stories: list[JobStory], end: float, capacity: Resources) -> Figures:
    used: defaultdict[str, float] = defaultdict(float)
    work = lost = 0.0
    for story in stories:
        for attempt in story.attempts:
            for requests, seconds in _pod_seconds(story, attempt, end):
                for name, amount in requests.items():
                    used[name] += amount * seconds
                done = seconds * max(amount / capacity[name] for name, amount in requests.items())
                work += done
                lost += done * (attempt.outcome in (Outcome.PREEMPTED, Outcome.LOST))
    succeeded = [story for story in stories if story.state is JobState.SUCCEEDED]
    return Figures(
        jobs=len(stories),
        states=dict(sorted(Counter(story.state for story in stories).items())),
        wait=spread(wait_of(story, end) for story in stories),
        recorded_wait=spread(story.recorded_wait for story in stories if story.recorded_wait is not None),
        delay=spread(story.attempts[-1].start - story.submit for story in succeeded),
        evictions=sum(
            attempt.outcome is Outcome.PREEMPTED for story in stories for attempt in story.attempts
        ),
        utilisation={name: used[name] / (whole * end) if end else 0 for name, whole in capacity.items()},
        lost_work=lost / work if work else 0,
    )


def _pod_seconds(story: JobStory, attempt: AttemptSpan, end: float) -> Iterator[tuple[Amounts, float]]:
    for pods in story.terms.gang.sets:
        spans = (pod for pod in attempt.pods if pod.set == pods.name)
        if seconds := sum((end if pod.end is None else pod.end) - pod.start for pod in spans):
            yield pods.shape.requests, seconds
