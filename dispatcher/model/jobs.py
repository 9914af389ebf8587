"""The changing state of jobs and attempts: what the engine holds and the store keeps.

Only the engine changes these. Everyone else gets snapshots.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import NamedTuple

from dispatcher.model.specs import Terms
from dispatcher.model.states import AttemptState, JobState, Outcome, PodState, Reason


@dataclass(slots=True)
class Job:
    id: str
    seq: int  # the order of submission; unique
    name: str
    user: str
    queue: str
    priority: int
    terms: Terms
    submitted_at: float
    waiting_since: float  # its submission, or when it last returned to its queue
    state: JobState = JobState.PENDING
    # A pending job has a reason of its own only if it is Held, in Backoff or WaitingForVictims.
    # Otherwise it shares its group's, which `Engine.why` gives and the audit records.
    reason: Reason | None = None
    message: str = ""
    cluster: str | None = None  # of its attempt; None while it is pending
    attempts: int = 0  # how many were started
    failures: int = 0  # retries used
    refusals: int = 0  # since it last ran
    avoid: tuple[str, ...] = ()  # clusters that found it unsuitable
    not_before: float | None = None  # the end of its backoff
    overtaken_at: float | None = None  # when a later job first started while this one had waited longest
    finished_at: float | None = None

    def ends_by(self, start: float) -> float:
        """When its time limit would stop it. Infinite if it has none."""
        return math.inf if self.terms.time_limit is None else start + self.terms.time_limit

    def snapshot(self) -> Job:
        return Job(*_job_fields(self))


class Pod(NamedTuple):
    serial: int  # unique in its attempt, never reused: a pod that is grown again is a new pod
    set: str
    index: int  # type: ignore[assignment]  # in its set; with `rank`, unique among the pods not gone
    rank: int  # counted in set order when the attempt starts; a later pod takes the lowest free one
    node: str
    booked_at: float  # later than its attempt's admission if the gang grew
    state: PodState = PodState.BOOKED
    stop_at: float | None = None  # when it was told to stop
    exit_code: int | None = None
    log: str = ""  # where its output is, on its cluster
    message: str = ""

    @property
    def name(self) -> str:
        return f"{self.set}-{self.index}"


@dataclass(slots=True)
class Attempt:
    id: str
    job: str
    number: int  # from 1
    cluster: str
    state: AttemptState
    terms: Terms  # its job's; an abandoned attempt can outlive the job
    pods: list[Pod]  # by serial
    admitted_at: float  # when it was first sent; for a claim, when the claim was made
    awaits: tuple[str, ...] = ()  # a claim's victims, by attempt id
    running_at: float | None = None  # the time limit counts from here
    unready_since: float | None = None  # a running attempt has lost a pod, which may be replaced
    stop_at: float | None = None
    ended_at: float | None = None
    outcome: Outcome | None = None  # set once it is stopping
    reason: Reason | None = None
    message: str = ""  # why it ended or, before that, why it is stuck

    def snapshot(self) -> Attempt:
        snapshot = Attempt(*_attempt_fields(self))
        snapshot.pods = self.pods.copy()
        return snapshot


# Several times quicker than `dataclasses.replace`.
_job_fields = attrgetter(*(field.name for field in fields(Job)))
_attempt_fields = attrgetter(*(field.name for field in fields(Attempt)))
