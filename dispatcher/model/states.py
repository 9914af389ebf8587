"""The states of jobs, attempts and pods, the reasons for them, and the tables of allowed moves.

A job has attempts, one after another. Users see the job's state, and the engine tracks its room by the
attempt's state. A job is `Pending` while it has no attempt or only a claim. It then follows its attempt until
that ends, when it is finished or `Pending` again.
"""

from __future__ import annotations

from enum import StrEnum
from typing import TypeVar


class JobState(StrEnum):
    PENDING = "Pending"
    STARTING = "Starting"
    RUNNING = "Running"
    STOPPING = "Stopping"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CANCELLED = "Cancelled"

    @property
    def final(self) -> bool:
        return not JOB_MOVES[self]


class AttemptState(StrEnum):
    CLAIMING = "Claiming"  # Its room is booked while its victims stop or its nodes come. No agent knows it.
    WITHDRAWN = "Withdrawn"  # A claim that was given up before it started. It is not stored.
    STARTING = "Starting"
    RUNNING = "Running"
    STOPPING = "Stopping"
    # Its job has ended or was requeued, but its pods may still exist and keep their room.
    ABANDONED = "Abandoned"
    ENDED = "Ended"

    @property
    def final(self) -> bool:
        return not ATTEMPT_MOVES[self]


class PodState(StrEnum):
    # The pod should run. It stays booked after its process exits, since a controller may replace it.
    BOOKED = "Booked"
    RELEASING = "Releasing"  # It was told to stop. It keeps its room, but no longer counts against its queue.
    GONE = "Gone"


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    PREEMPTED = "preempted"
    LOST = "lost"
    CANCELLED = "cancelled"
    REFUSED = "refused"  # The cluster would not start the attempt.


class Reason(StrEnum):
    # Why a job waits.
    NEVER_FITS = "NeverFits"
    QUEUE_AT_CAPABILITY = "QueueAtCapability"
    NO_ROOM = "NoRoom"
    ROOM_RESERVED = "RoomReserved"
    WAITING_FOR_VICTIMS = "WaitingForVictims"
    PROVISIONING = "Provisioning"  # It waits for nodes that a pool was asked for.
    NO_USABLE_CLUSTER = "NoUsableCluster"
    BACKOFF = "Backoff"
    HELD = "Held"
    WAITING_FOR_JOBS = "WaitingForJobs"  # Its `after` is not met yet.
    THROTTLED = "Throttled"  # Its sweep's `maxRunning` holds it back.
    AWAITING_RECOVERY = "AwaitingRecovery"  # An agent has seen commits that the database lacks.
    SILENT = "Silent"  # It is placed, but has not been heard from. This is shown, and never stored.
    # Why it failed.
    POD_FAILED = "PodFailed"
    OUT_OF_MEMORY = "OutOfMemory"
    TIME_LIMIT = "TimeLimit"
    IDLE_LIMIT = "IdleLimit"  # Its GPUs did nothing for as long as its queue allows. It gets no retry.
    START_TIMEOUT = "StartTimeout"
    LOST = "Lost"
    INVALID = "Invalid"
    DEPENDENCY_FAILED = "DependencyFailed"  # It was cancelled, since its `after` can no longer be met.
    # Why a cluster refused an attempt. These use no retry; each fails the job if it persists.
    UNSUITABLE = "Unsuitable"
    TEMPORARY = "TemporaryRefusal"
    DISPLACED = "Displaced"  # Another owner's pod took a planned node.
    # Why it was evicted.
    PREEMPTED = "Preempted"  # By a job of higher priority in its own queue.
    RECLAIMED = "Reclaimed"  # By a job of another queue.
    DRAINED = "Drained"
    DISRUPTED = "Disrupted"  # Its machine restarted or vanished, or its cluster evicted a pod.


# A pending job with one of these reasons adds no demand and reserves nothing.
TAKES_NO_TURN = frozenset({Reason.HELD, Reason.WAITING_FOR_JOBS, Reason.THROTTLED})

JOB_MOVES: dict[JobState, frozenset[JobState]] = {
    JobState.PENDING: frozenset({JobState.STARTING, JobState.CANCELLED}),
    JobState.STARTING: frozenset({JobState.RUNNING, JobState.STOPPING}),
    JobState.RUNNING: frozenset({JobState.STOPPING}),
    JobState.STOPPING: frozenset({JobState.PENDING, JobState.SUCCEEDED, JobState.FAILED, JobState.CANCELLED}),
    JobState.SUCCEEDED: frozenset(),
    JobState.FAILED: frozenset(),
    JobState.CANCELLED: frozenset(),
}

ATTEMPT_MOVES: dict[AttemptState, frozenset[AttemptState]] = {
    AttemptState.CLAIMING: frozenset({AttemptState.STARTING, AttemptState.WITHDRAWN}),
    AttemptState.STARTING: frozenset({AttemptState.RUNNING, AttemptState.STOPPING}),
    AttemptState.RUNNING: frozenset({AttemptState.STOPPING}),
    AttemptState.STOPPING: frozenset({AttemptState.ENDED, AttemptState.ABANDONED}),
    AttemptState.ABANDONED: frozenset({AttemptState.ENDED}),
    AttemptState.WITHDRAWN: frozenset(),
    AttemptState.ENDED: frozenset(),
}

_State = TypeVar("_State", JobState, AttemptState)


class IllegalMove(Exception):
    """A state was moved against its table. This is a bug, and no input may cause it."""


def moved(old: _State, new: _State) -> _State:
    """Returns `new` if the table allows the move, and otherwise raises `IllegalMove`."""
    allowed = JOB_MOVES[old] if isinstance(old, JobState) else ATTEMPT_MOVES[old]
    if new not in allowed:
        raise IllegalMove(f"{type(old).__name__} cannot go from {old} to {new}")
    return new
