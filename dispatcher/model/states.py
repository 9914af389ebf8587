"""States, reasons, and the one table by which states move.

A job has attempts, one after another. The job's state is what users see; an attempt's state is
what its booking is doing. A job is `Pending` while it has no attempt or only a claim, and then
follows its attempt until that ends, when it is finished or `Pending` again.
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
    CLAIMING = "Claiming"  # its room is booked, and its victims are still there; no agent knows of it
    WITHDRAWN = "Withdrawn"  # a claim that never started; it is not kept
    STARTING = "Starting"
    RUNNING = "Running"
    STOPPING = "Stopping"
    ABANDONED = "Abandoned"  # its job has moved on, but its pods may still be there and keep their room
    ENDED = "Ended"

    @property
    def final(self) -> bool:
        return not ATTEMPT_MOVES[self]


class PodState(StrEnum):
    BOOKED = "Booked"  # wanted; stays so after its process exits, since a controller may replace it
    RELEASING = "Releasing"  # told to stop: keeps its room, but is not charged to its queue
    GONE = "Gone"


class Outcome(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    PREEMPTED = "preempted"
    LOST = "lost"
    CANCELLED = "cancelled"
    REFUSED = "refused"  # the cluster would not start it


class Reason(StrEnum):
    # Why a job waits.
    NEVER_FITS = "NeverFits"
    QUEUE_AT_CAPABILITY = "QueueAtCapability"
    NO_ROOM = "NoRoom"
    ROOM_RESERVED = "RoomReserved"
    WAITING_FOR_VICTIMS = "WaitingForVictims"
    NO_USABLE_CLUSTER = "NoUsableCluster"
    BACKOFF = "Backoff"
    HELD = "Held"
    AWAITING_RECOVERY = "AwaitingRecovery"  # an agent has seen what the database has not
    # Why it failed.
    POD_FAILED = "PodFailed"
    OUT_OF_MEMORY = "OutOfMemory"
    TIME_LIMIT = "TimeLimit"
    START_TIMEOUT = "StartTimeout"
    LOST = "Lost"
    INVALID = "Invalid"
    # Why a cluster refused an attempt. These use no retry; a temporary one fails the job if it persists.
    UNSUITABLE = "Unsuitable"
    TEMPORARY = "TemporaryRefusal"
    DISPLACED = "Displaced"  # another owner took a planned node
    # Why it was evicted.
    PREEMPTED = "Preempted"  # by a job of higher priority in its own queue
    RECLAIMED = "Reclaimed"  # by another queue
    DRAINED = "Drained"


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
    """A fault of ours: no input may cause it."""


def moved(old: _State, new: _State) -> _State:
    """Returns `new` if the table allows the move."""
    allowed = JOB_MOVES[old] if isinstance(old, JobState) else ATTEMPT_MOVES[old]
    if new not in allowed:
        raise IllegalMove(f"{type(old).__name__} cannot go from {old} to {new}")
    return new
