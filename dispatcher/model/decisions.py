"""The audit: what was decided, and why."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dispatcher.model.resources import Amounts

SYSTEM = "dispatcher"  # the actor of what nobody asked for


class DecisionKind(StrEnum):
    ADMIT = "admit"  # room was booked; with victims, the job starts when they are gone
    WITHDRAW = "withdraw"  # a claim was given up before it started
    EVICT = "evict"
    SHRINK = "shrink"
    GROW = "grow"
    STOP = "stop"  # a deadline passed
    REQUEUE = "requeue"  # an attempt ended, and its job waits again
    END = "end"  # a job reached its final state
    WAIT = "wait"  # a group of like jobs waits for a new reason; `job` is the first of them
    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    SET_PRIORITY = "set-priority"
    APPLY = "apply"
    DELETE = "delete"
    CORDON = "cordon"
    UNCORDON = "uncordon"
    DRAIN = "drain"
    CONNECT = "connect"
    DISCONNECT = "disconnect"
    TOKEN = "token"
    RECOVER = "recover"  # the database was doubted or recovered, or an agent has an attempt that it lacks


class Verdict(StrEnum):
    CHOSEN = "Chosen"
    FITS = "Fits"  # only in an explanation: it has room, and something else holds the job back
    LESS_PREFERRED = "LessPreferred"  # it fits, but the chosen one comes earlier in `preferClusters`
    COSTLIER = "Costlier"
    PACKS_NO_BETTER = "PacksNoBetter"
    COSTLIER_VICTIMS = "CostlierVictims"
    NO_ROOM = "NoRoom"
    ROOM_RESERVED = "RoomReserved"
    NEVER_FITS = "NeverFits"
    NOT_ALLOWED = "NotAllowed"  # by the job's `clusters`
    UNSUITABLE = "Unsuitable"  # the wrong backend, lacks what the job needs, or has refused it
    CORDONED = "Cordoned"
    DISCONNECTED = "Disconnected"


class Rule(StrEnum):
    PRIORITY = "priority"
    GUARANTEE = "guarantee"
    FAIR_SHARE = "fair-share"


@dataclass(frozen=True, slots=True)
class Candidate:
    """A cluster as it stood just before an admission."""

    cluster: str
    verdict: Verdict
    available: Amounts
    preemptable: Amounts  # held there by preemptible jobs of lower priority than the admitted one


@dataclass(frozen=True, slots=True)
class Victim:
    job: str
    queue: str
    priority: int
    cluster: str
    rule: Rule
    pods: int
    whole: bool  # false: it lost only pods above its minimum


@dataclass(frozen=True, slots=True)
class Decision:
    time: float
    kind: DecisionKind
    actor: str = SYSTEM  # for an admission, the user who submitted the job
    job: str | None = None
    attempt: str | None = None
    queue: str | None = None
    cluster: str | None = None
    reason: str = ""  # a code
    message: str = ""  # the same for people
    claimant: str | None = None  # of an eviction or a shrink: the job that took the room
    # Of an admission. The queue's figures are from just before it.
    requests: Amounts = field(default_factory=dict)
    deserved: Amounts = field(default_factory=dict)
    allocated: Amounts = field(default_factory=dict)
    nodes: Mapping[str, int] = field(default_factory=dict)  # pods on each
    candidates: tuple[Candidate, ...] = ()
    victims: tuple[Victim, ...] = ()
