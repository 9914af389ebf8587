"""The results of `why`, of estimates and of dry runs. The client returns these, so their fields are public.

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
    """What a `Remedy` proposes. Each comment names the fields of `Remedy` that the action uses."""

    RELEASE = "release"
    WAIT = "wait"  # Wait for `value` seconds.
    END_JOBS = "end-jobs"  # Wait until `jobs` end, or cancel them.
    SET_PRIORITY = "set-priority"  # Set the job's priority to `value`.
    SET_TIME_LIMIT = "set-time-limit"  # Submit the job again with a time limit of `value` seconds.
    FEWER_PODS = "fewer-pods"  # Submit the job again with `value` pods.
    ALLOW_CLUSTER = "allow-cluster"  # Submit the job again with `cluster` among its clusters.
    ALLOW_FLAVOR = "allow-flavor"  # Submit the job again with `flavor` among its flavors.
    # Raise the capability of `queue` to `resources`. `flavor` and `per_user` say which of its capabilities.
    RAISE_CAPABILITY = "raise-capability"
    RAISE_MAX_RUNNING = (
        "raise-max-running"  # Raise the maxRunning of `queue`, or that `per_user`, to `value`.
    )
    # Add `value` nodes that the job may use, of `flavor` and with `resources`, to `cluster` or to a new one.
    ADD_NODES = "add-nodes"
    UNCORDON = "uncordon"  # Uncordon `cluster`.
    UNCORDON_NODES = "uncordon-nodes"  # Uncordon the cordoned nodes of `cluster`.
    CONNECT = "connect"  # Connect the agent of `cluster`.
    RECOVER = "recover"


@dataclass(frozen=True, slots=True)
class OtherJob:
    id: str
    queue: str
    name: str = ""  # Empty if the caller may not see that queue's jobs.


@dataclass(frozen=True, slots=True)
class ClusterVerdict:
    cluster: str
    verdict: str  # A value of `Verdict`.
    message: str


@dataclass(frozen=True, slots=True)
class Remedy:
    action: str  # A value of `Action`.
    message: str
    # Whether the job started in a dry run with only this change. None if no dry run was made.
    enough: bool | None = None
    value: int = 0
    jobs: tuple[OtherJob, ...] = ()
    queue: str = ""
    cluster: str = ""
    resources: Amounts = field(default_factory=dict)
    flavor: str = ""
    per_user: bool = False  # The setting is under the queue's `perUser`.
    # Whether running jobs lost room in the dry run or, if no dry run was made, whether they might.
    may_evict: bool = False
    victims: tuple[OtherJob, ...] = ()  # The jobs that lost room in the dry run.


@dataclass(frozen=True, slots=True)
class Estimate:
    """When a job would start if every job ran to its time limit and no new job arrived."""

    start: float | None
    message: str  # If `start` is None, this says why.
    cluster: str = ""


@dataclass(frozen=True, slots=True)
class Eviction:
    time: float
    message: str
    rule: str = ""  # A value of `Rule`, or empty if the job's cluster was drained.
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
    # Each cluster's verdict: as of now if the job waits, and otherwise at its last admission.
    candidates: tuple[ClusterVerdict, ...] = ()
    eviction: Eviction | None = None  # The job's latest eviction.
    # The fields from here to `estimate` are set only for a job that waits.
    ahead: int = 0  # The number of waiting jobs whose turn comes before this job's, as the queues stand now.
    first_ahead: tuple[OtherJob, ...] = ()
    reserved_for: tuple[OtherJob, ...] = ()  # The jobs whose reservations are in this job's way.
    remedies: tuple[Remedy, ...] = ()
    estimate: Estimate | None = None
    flavor: str = ""  # The flavor that it was last admitted to, if it is not waiting.
    # For a live job, sentences on whether its queue and its user are over or under their shares. If it waits,
    # they go on with the queues and people that are over theirs.
    shares: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()  # Sentences on borrowed room, repeated evictions and nodes that are left out.
    silent_since: float | None = None  # Set if it is placed, but has not been heard from since then.


@dataclass(frozen=True, slots=True)
class JobPreview:
    """What a job would do if it were submitted now. With no `reason`, it would start at once."""

    name: str
    queue: str
    reason: str | None
    message: str
    cluster: str | None = None  # Where it would start, at once or when its victims are gone.
    nodes: Mapping[str, int] = field(default_factory=dict)  # The number of pods on each node.
    victims: tuple[Victim, ...] = ()
    flavor: str = ""  # The flavor that it would get.
    shares: tuple[str, ...] = ()  # As in `Explanation`, once the whole submission has had its turn.
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class SubmissionPreview:
    jobs: tuple[JobPreview, ...]  # In the order of submission, with one for each copy.
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ShareChange:
    """What a queue deserves, before and after a fleet file is applied."""

    queue: str
    before: Amounts | None  # None if the queue is new.
    after: Amounts
    allocated: Amounts = field(default_factory=dict)  # What it holds, which is compared with `after`.
    flavors: Mapping[str, ShareChange] = field(default_factory=dict)  # The same figures on each flavor.
