"""Queues and clusters: what an admin sets, what agents add, and how they stand."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from dispatcher.model.fields import Seconds
from dispatcher.model.nodes import Node
from dispatcher.model.resources import NOTHING, Amounts, Resources, format_amount
from dispatcher.model.specs import Backend

DEFAULT_PODS_PER_NODE = 110


@dataclass(frozen=True, slots=True)
class QueueSpec:
    name: str
    parent: str = ""
    weight: float = 1
    guarantee: Resources = NOTHING
    capability: Amounts = field(default_factory=dict)  # absent is unlimited, so zeros matter here
    min_runtime: Seconds = 0
    reclaim_freely_for: Seconds = 600
    max_priority: int | None = None
    max_time_limit: Seconds | None = None
    allow_non_preemptible: bool = True
    namespaces: tuple[str, ...] = ("default",)
    service_accounts: tuple[str, ...] = ("default",)
    kinds: tuple[str, ...] = ()
    privileged: bool = False


@dataclass(frozen=True, slots=True)
class ClusterSpec:
    name: str
    cost: float = 1
    start_timeout: Seconds = 900


@dataclass(frozen=True, slots=True)
class Settings:
    usage_half_life: Seconds = 86_400
    priority_classes: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Fleet:
    """A fleet file. Applying it replaces the entries that it lists, and deletes nothing."""

    clusters: tuple[ClusterSpec, ...] = ()
    queues: tuple[QueueSpec, ...] = ()
    priority_classes: Mapping[str, int] = field(default_factory=dict)
    usage_half_life: Seconds | None = None
    # By cluster, for local agents and the simulator. The dispatcher learns of nodes only from agents.
    nodes: Mapping[str, tuple[Node, ...]] = field(default_factory=dict)

    def warnings(self) -> list[str]:
        """What is valid, but probably not what was meant."""
        return [
            f"the queue {queue.name} is guaranteed {name} {format_amount(name, amount)}, but can never hold "
            f"more than its capability of {format_amount(name, queue.capability[name])}"
            for queue in self.queues
            for name, amount in queue.guarantee.items()
            if amount > queue.capability.get(name, amount)
        ]


@dataclass(frozen=True, slots=True)
class Cluster:
    """What is stored of a cluster, besides its nodes."""

    spec: ClusterSpec
    cordoned: bool = False
    drain_at: float | None = None  # when whatever is still there is requeued
    backend: Backend | None = None  # None until its agent says; in the simulator, it takes any job
    # Names of what a job may need there (kinds, namespaces, claims). None: it needs none of them.
    offers: frozenset[str] | None = None


@dataclass(frozen=True, slots=True)
class Usage:
    """A queue's decayed use: `value` at the time `at`, growing by `rate` (a fraction of the fleet)."""

    value: float = 0
    at: float = 0
    rate: float = 0


@dataclass(frozen=True, slots=True)
class QueueStatus:
    spec: QueueSpec
    demand: Resources
    deserved: Resources
    allocated: Resources  # on connected, uncordoned clusters: what shares count
    booked: Resources  # on all clusters: what the capability counts
    usage: float  # seconds of the whole fleet, decayed, for each unit of weight
    waiting: int  # jobs, its children's too
    running: int


@dataclass(frozen=True, slots=True)
class ClusterStatus:
    cluster: Cluster
    connected: bool
    nodes: int
    capacity: Amounts  # allocatable less other owners' use; lists zeros too
    available: Amounts  # likewise
    preemptable: Mapping[int, Resources]  # by the holders' priority
    jobs: int
    doubt: str = ""  # why its agent will not work with the database; meanwhile nothing is scheduled


@dataclass(frozen=True, slots=True)
class Recovery:
    held: int  # jobs that were waiting
    unconfirmed: int  # attempts that were live, and may have ended since the backup
