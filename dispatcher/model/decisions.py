"""The records of the audit, which say what was decided and why."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dispatcher.model.resources import Amounts

SYSTEM = "dispatcher"  # The actor of decisions that no user asked for.


class DecisionKind(StrEnum):
    ADMIT = "admit"  # Room was booked for a job. If it has victims, it starts when they are gone.
    WITHDRAW = "withdraw"  # A claim was given up before its job started.
    PROVISION = "provision"  # The last of the nodes that a claim waited for has come.
    EVICT = "evict"
    SHRINK = "shrink"
    GROW = "grow"
    STOP = "stop"  # An attempt was told to stop because a deadline passed, or its interactive command ended.
    REQUEUE = "requeue"  # An attempt ended, and its job waits again.
    END = "end"  # A job reached its final state.
    WAIT = "wait"  # A group of like jobs waits for a new reason. `job` is the first of them.
    CANCEL = "cancel"
    HOLD = "hold"
    RELEASE = "release"
    UNBLOCK = "unblock"  # A job's `after` is met.
    RERUN = "rerun"  # Both the earlier job and the one that replaces it get such a row.
    SET_PRIORITY = "set-priority"
    EXTEND = "extend"  # A job's time limit was lengthened.
    EXEC = "exec"  # Somebody ran a command in a pod.
    PORT_FORWARD = "port-forward"
    APPLY = "apply"
    DELETE = "delete"
    CORDON = "cordon"
    UNCORDON = "uncordon"
    DRAIN = "drain"
    QUARANTINE = "quarantine"  # A node failed work that runs well elsewhere.
    UNQUARANTINE = "unquarantine"
    CONNECT = "connect"
    DISCONNECT = "disconnect"
    TOKEN = "token"
    SECRET = "secret"
    NOTIFY = "notify"  # A channel began to fail, works again, or had messages dropped.
    # The database was found to be a restored copy or was recovered, or an agent reported an attempt that the
    # database lacks.
    RECOVER = "recover"


class Verdict(StrEnum):
    """Why a cluster was or was not chosen for a job."""

    CHOSEN = "Chosen"
    FITS = "Fits"  # The cluster has room, and something else holds the job back.
    # The job fits, but what was chosen comes earlier in its `preferClusters` or its `flavors`.
    LESS_PREFERRED = "LessPreferred"
    COSTLIER = "Costlier"
    PACKS_NO_BETTER = "PacksNoBetter"
    COSTLIER_VICTIMS = "CostlierVictims"
    NO_ROOM = "NoRoom"
    ROOM_RESERVED = "RoomReserved"
    NEVER_FITS = "NeverFits"
    NOT_ALLOWED = "NotAllowed"  # The job's `clusters` does not list it.
    # It has the wrong backend, lacks something that the job needs, has refused the job, or could hold it only
    # with nodes that the job keeps off.
    UNSUITABLE = "Unsuitable"
    CORDONED = "Cordoned"
    DISCONNECTED = "Disconnected"


class Rule(StrEnum):
    """The rule under which a victim was evicted."""

    PRIORITY = "priority"
    GUARANTEE = "guarantee"
    FAIR_SHARE = "fair-share"
    RESERVATION = "reservation"  # The victim had borrowed room that was reserved for the claimant.


@dataclass(frozen=True, slots=True)
class Candidate:
    """A cluster as it stood just before an admission."""

    cluster: str
    verdict: Verdict
    available: Amounts
    preemptable: Amounts  # What preemptible jobs of lower priority than the admitted job hold there.


@dataclass(frozen=True, slots=True)
class Victim:
    """A job that gave up room for an admission."""

    job: str
    queue: str
    priority: int
    cluster: str
    rule: Rule
    pods: int
    whole: bool  # False if the job lost only pods above its minimum.


@dataclass(slots=True)
class Decision:
    """A row of the audit. It is not frozen, since that would make it several times as costly to create."""

    time: float
    kind: DecisionKind
    actor: str = SYSTEM  # For an admission, this is the user who submitted the job.
    job: str | None = None
    attempt: str | None = None
    queue: str | None = None
    cluster: str | None = None
    reason: str = ""  # A code for programs, such as `NoRoom`.
    message: str = ""  # The reason in words.
    claimant: str | None = None  # For an eviction or a shrink, the job that took the room.
    # The remaining fields are set only for an admission, and `nodes` also for a decision about one node. The
    # queue's figures are from just before it.
    requests: Amounts = field(default_factory=dict)
    deserved: Amounts = field(default_factory=dict)
    allocated: Amounts = field(default_factory=dict)
    nodes: Mapping[str, int] = field(default_factory=dict)  # The number of pods on each node.
    candidates: tuple[Candidate, ...] = ()
    victims: tuple[Victim, ...] = ()
    flavor: str = ""
    request_key: str | None = field(default=None, kw_only=True)  # It shows that a call is a repeat.
    # By id, the names of its job, claimant and victims. They are not stored, but added when it is shown.
    names: Mapping[str, str] = field(default_factory=dict, kw_only=True)
