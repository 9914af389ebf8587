"""Converts recorded jobs and recorded changes to clusters into a scenario's jobs and events."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from dispatcher.formats.scenario import Action, ScenarioEvent
from dispatcher.model.decisions import DecisionKind
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.states import JobState, Outcome

# The simulator makes its own evictions, so the time of these attempts is left out of the job's runtime.
_CUT_SHORT = (Outcome.PREEMPTED, Outcome.LOST, Outcome.REFUSED)

_ACTIONS = {
    DecisionKind.CONNECT: [Action.RECONNECT],
    DecisionKind.DISCONNECT: [Action.DISCONNECT],
    DecisionKind.CORDON: [Action.CORDON],
    DecisionKind.DRAIN: [Action.CORDON],
    DecisionKind.UNCORDON: [Action.UNCORDON],
    DecisionKind.DELETE: [Action.DISCONNECT, Action.UNCORDON],
}
_UNDOES = {Action.RECONNECT: Action.DISCONNECT, Action.UNCORDON: Action.CORDON}
CLUSTER_CHANGES = tuple(_ACTIONS)

ClusterChange = tuple[float, str, DecisionKind]


class Replay(NamedTuple):
    """How one recorded job is replayed. Times are by the dispatcher's clock."""

    arrival: float
    wait: float
    runtime: float
    complete: bool  # If false, the job did not run to its end, so `runtime` is only a lower bound.
    cancel: float | None  # When the job was cancelled, if that happened while it waited.
    running_on: str  # The job's cluster, if it was already running when the period began.


def replay_of(
    job: Job,
    attempts: Sequence[Attempt],
    holds: Sequence[tuple[float, bool]],
    since: float,
    until: float,
    now: float,
) -> Replay | None:
    """Returns None for a job that was held instead of waiting.

    `holds` has the times at which the job was held (true) and released (false), in order.
    """

    def end_of(attempt: Attempt) -> float:
        gave_up = attempt.stop_at if attempt.outcome is Outcome.LOST else None
        return min(time for time in (attempt.ended_at, gave_up, job.finished_at, now) if time is not None)

    def length_of(attempt: Attempt) -> float:
        return max(0, end_of(attempt) - max(attempt.admitted_at, since))

    cancelled_waiting = job.state is JobState.CANCELLED and not any(
        a.outcome is Outcome.CANCELLED for a in attempts
    )
    complete = job.state.final and not cancelled_waiting
    counted = [a for a in attempts if a.outcome not in _CUT_SHORT or (complete and a is attempts[-1])]
    runtime = sum(map(length_of, counted))
    if not complete:
        runtime = max([runtime, *map(length_of, attempts)])

    starts = (
        a for a in attempts if end_of(a) >= since and (a.outcome is not Outcome.REFUSED or a in counted)
    )
    first = next(starts, None)
    start = first.admitted_at if first else job.finished_at or math.inf
    released, held = next((hold for hold in reversed(holds) if hold[0] <= start), (0, False))
    arrival = max(job.submitted_at, released, since)
    if (held and not first) or arrival >= until:
        return None
    return Replay(
        arrival,
        wait=max(0, min(start, until) - arrival),
        runtime=runtime,
        complete=complete,
        cancel=job.finished_at if cancelled_waiting else None,
        running_on=first.cluster if first and start < since else "",
    )


def cluster_events(
    changes: Iterable[ClusterChange], clusters: Collection[str], since: float
) -> list[ScenarioEvent]:
    """`changes` is the whole history in order, as real clusters start disconnected, unlike simulated ones."""
    in_force = {(cluster, Action.DISCONNECT) for cluster in clusters}
    at_first = set(in_force)
    events = []
    for time, cluster, kind in changes:
        for action in _ACTIONS[kind] if cluster in clusters else ():
            state = cluster, _UNDOES.get(action, action)
            if (state in in_force) == (action in _UNDOES):
                in_force ^= {state}
                if time <= since:
                    at_first ^= {state}
                else:
                    events.append(ScenarioEvent(time, cluster, action))
    return [ScenarioEvent(since, *state) for state in sorted(at_first)] + events
