"""What callers are shown of jobs and tokens. The client returns these, so their fields are public.

Times are seconds since the epoch. Reasons and outcomes are plain strings, since more may be added.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from dispatcher.model.errors import Refusal
from dispatcher.model.specs import JobSpec
from dispatcher.model.states import AttemptState, JobState, PodState


@dataclass(frozen=True, slots=True)
class JobSummary:
    id: str
    name: str
    queue: str
    user: str
    priority: int
    state: JobState
    reason: str | None  # Why it waits, or why it failed.
    message: str
    cluster: str | None
    labels: Mapping[str, str]
    submitted_at: float
    finished_at: float | None
    # Set if it is placed but has not been heard from since then, so that its state may be out of date.
    silent_since: float | None = field(default=None, kw_only=True)
    gpus: int = field(default=0, kw_only=True)  # The accelerators of all kinds that its pods ask for in all.
    time_limit: float | None = field(default=None, kw_only=True)

    def with_reason(self, reason: str | None, message: str, silent_since: float | None = None) -> JobSummary:
        """Names every field, because `dataclasses.replace` is too slow for a large submission."""
        return JobSummary(
            id=self.id,
            name=self.name,
            queue=self.queue,
            user=self.user,
            priority=self.priority,
            state=self.state,
            reason=reason,
            message=message,
            cluster=self.cluster,
            labels=self.labels,
            submitted_at=self.submitted_at,
            finished_at=self.finished_at,
            silent_since=silent_since,
            gpus=self.gpus,
            time_limit=self.time_limit,
        )


@dataclass(frozen=True, slots=True)
class PodSummary:
    set: str
    index: int
    rank: int
    node: str
    state: PodState
    exit_code: int | None
    log: str  # Where its output is kept on its cluster.
    message: str
    flavor: str = ""  # The flavor of its node.
    gpus: tuple[str, ...] = ()  # On a local cluster, the indexes of the GPUs that it was given.

    @property
    def name(self) -> str:
        return f"{self.set}-{self.index}"


@dataclass(frozen=True, slots=True)
class AttemptSummary:
    id: str
    number: int
    cluster: str
    state: AttemptState
    outcome: str | None
    reason: str | None
    message: str
    admitted_at: float
    running_at: float | None
    ended_at: float | None
    pods: tuple[PodSummary, ...]
    flavor: str = ""  # The flavor of its pods that ask for the job's lead resource.


@dataclass(frozen=True, slots=True)
class JobDetails(JobSummary):
    spec: JobSpec
    attempts: tuple[AttemptSummary, ...]  # Oldest first.


@dataclass(frozen=True, slots=True)
class JobResult:
    """The result for one job in a call that changes several. It has either a `job` or a `refusal`."""

    target: str  # The id or name as the caller gave it.
    job: JobSummary | None = None
    refusal: Refusal | None = None


@dataclass(frozen=True, slots=True)
class SweepCopy:
    number: int
    values: Mapping[str, str]  # Its variables from the matrix.
    job: JobSummary  # Its latest rerun, if it has one.


@dataclass(frozen=True, slots=True)
class SweepSummary:
    id: str
    name: str
    queue: str
    user: str
    max_running: int | None
    counts: Mapping[JobState, int]  # Each copy counts once, also if it has been pruned.
    variables: tuple[str, ...]  # The names in its matrix.
    copies: tuple[SweepCopy, ...]  # In the order of their numbers.


@dataclass(frozen=True, slots=True)
class Scope:
    """What a token may do. Exactly one of the first three fields is set."""

    admin: bool = False
    queues: tuple[str, ...] = ()
    cluster: str = ""
    read_only: bool = False  # It may only look. Given alone, it implies `admin`.


@dataclass(frozen=True, slots=True)
class TokenSummary:
    name: str
    scope: Scope
    created_at: float
    expires_at: float | None = field(default=None, kw_only=True)

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and self.expires_at <= now


@dataclass(frozen=True, slots=True)
class Identity:
    """Who a caller is, and what they may use."""

    name: str
    kind: str  # `token` or `person`
    owner: str
    groups: tuple[str, ...] = ()
    admin: bool = False
    queues: tuple[str, ...] = ()  # These include the queues below. An admin, who may use all, has none here.
    cluster: str = ""
    read_only: bool = False
    expires_at: float | None = None
