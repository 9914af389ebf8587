"""What happened in a simulation. Times are seconds from its start, and an end is None until it happens."""

from __future__ import annotations

from dataclasses import dataclass, field

from dispatcher.model.fleet import ClusterStatus, QueueStatus
from dispatcher.model.pools import Pool
from dispatcher.model.resources import Amounts
from dispatcher.model.specs import Terms
from dispatcher.model.states import JobState, Outcome, Reason


@dataclass(slots=True)
class PodSpan:
    set: str
    node: str
    start: float
    end: float | None = None
    flavor: str = ""


@dataclass(slots=True)
class AttemptSpan:
    cluster: str
    start: float
    end: float | None = None  # When the attempt finished, was told to stop or was given up as lost.
    outcome: Outcome | None = None
    pods: list[PodSpan] = field(default_factory=list)
    flavor: str = ""


@dataclass(slots=True)
class SimulatedJob:
    name: str
    queue: str
    priority: int
    terms: Terms
    submit: float
    runtime: float
    cancel: float | None = None
    recorded_wait: float | None = None
    user: str = ""
    state: JobState = JobState.PENDING
    reason: Reason | None = None
    attempts: list[AttemptSpan] = field(default_factory=list)
    fail: bool = False
    entry: int = 0  # The index of its entry among the scenario's jobs.
    copy: int = 0


@dataclass(frozen=True, slots=True)
class Sample:
    time: float
    queues: list[QueueStatus]
    clusters: list[ClusterStatus]


@dataclass(frozen=True, slots=True)
class QuarantineSpan:
    cluster: str
    node: str
    start: float
    until: float  # When it was due to end.


@dataclass(slots=True)
class NodeSpan:
    """A node that a pool added, from when it joined until it was removed."""

    cluster: str
    pool: Pool
    node: str
    start: float
    end: float | None = None  # This is after the simulation's end if the node was only waiting to go then.


@dataclass(frozen=True, slots=True)
class Timeline:
    jobs: list[SimulatedJob]  # In the scenario's order.
    last: Sample
    samples: list[Sample]  # Evenly spaced in time. It is empty unless sampling was requested.
    capacities: dict[str, Amounts]  # Each cluster's, with no node cordoned and none that a pool added.
    quarantines: list[QuarantineSpan] = field(default_factory=list)
    added_nodes: list[NodeSpan] = field(default_factory=list)
