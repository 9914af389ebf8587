"""Answers to why, when and what if. The client returns these, so their fields are public.

Times are seconds since the epoch. Codes are plain strings, since more may be added.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dispatcher.model.decisions import Victim
from dispatcher.model.resources import Amounts
from dispatcher.model.states import JobState


class Action(StrEnum):
    """Each comment names the fields of `Remedy` that go with it."""

    RELEASE = "release"
    WAIT = "wait"  # `value` seconds
    END_JOBS = "end-jobs"  # `jobs` end, or are cancelled
    SET_PRIORITY = "set-priority"  # to `value`
    SET_TIME_LIMIT = "set-time-limit"  # submit it again with `value` seconds
    FEWER_PODS = "fewer-pods"  # submit it again with `value` pods
    ALLOW_CLUSTER = "allow-cluster"  # submit it again with `cluster` among its clusters
    RAISE_CAPABILITY = "raise-capability"  # of `queue`, to `resources`
    ADD_NODES = "add-nodes"  # `value` that it may use, with `resources` each, to `cluster` or a new one
    UNCORDON = "uncordon"  # `cluster`
    CONNECT = "connect"  # the agent of `cluster`
    RECOVER = "recover"


@dataclass(frozen=True, slots=True)
class OtherJob:
    id: str
    queue: str
    name: str = ""  # empty if the caller may not see that queue's jobs


@dataclass(frozen=True, slots=True)
class ClusterVerdict:
    cluster: str
    verdict: str  # a `Verdict`
    message: str


@dataclass(frozen=True, slots=True)
class Remedy:
    action: str  # an `Action`
    message: str
    # Whether the job started when this alone was done to a copy of the present state. None: not tried.
    enough: bool | None = None
    value: int = 0
    jobs: tuple[OtherJob, ...] = ()
    queue: str = ""
    cluster: str = ""
    resources: Amounts = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Estimate:
    """When a job starts if every job runs to its time limit, and nothing new arrives."""

    start: float | None
    message: str  # with no `start`, why there is none
    cluster: str = ""


@dataclass(frozen=True, slots=True)
class Eviction:
    time: float
    message: str
    rule: str = ""  # a `Rule`; empty if its cluster was drained
    by: OtherJob | None = None


@dataclass(frozen=True, slots=True)
class Explanation:
    id: str
    name: str
    queue: str
    state: JobState
    reason: str | None
    message: str
    cluster: str | None = None
    candidates: tuple[ClusterVerdict, ...] = ()  # now if it waits, and otherwise at its last admission
    eviction: Eviction | None = None  # its latest
    # The rest is only for a job that waits.
    ahead: int = 0  # waiting jobs whose turn comes before its own, as the queues stand now
    first_ahead: tuple[OtherJob, ...] = ()
    reserved_for: tuple[OtherJob, ...] = ()  # whose reservations are in its way
    remedies: tuple[Remedy, ...] = ()
    estimate: Estimate | None = None


@dataclass(frozen=True, slots=True)
class JobPreview:
    """What a job would do if it were submitted now. With no `reason`, it would start at once."""

    name: str
    queue: str
    reason: str | None
    message: str
    cluster: str | None = None  # also for WaitingForVictims
    nodes: Mapping[str, int] = field(default_factory=dict)  # pods on each
    victims: tuple[Victim, ...] = ()


@dataclass(frozen=True, slots=True)
class SubmissionPreview:
    jobs: tuple[JobPreview, ...]  # as submitted, one for each copy
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ShareChange:
    """What a queue deserves, before and after a fleet file is applied."""

    queue: str
    before: Amounts | None  # None: the queue is new
    after: Amounts
