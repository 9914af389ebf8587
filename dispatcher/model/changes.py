"""What passes between the engine and the store."""

from __future__ import annotations

from dataclasses import dataclass, field

from dispatcher.model.decisions import Decision
from dispatcher.model.fleet import Cluster, QueueSpec, Settings, Usage
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.nodes import Node


@dataclass(slots=True)
class Changes:
    """The newest state of all that changed, to be committed as one. None means deleted.

    A withdrawn attempt is deleted too. A deleted cluster's nodes are each listed as deleted.
    """

    jobs: dict[str, Job] = field(default_factory=dict)
    attempts: dict[str, Attempt] = field(default_factory=dict)
    queues: dict[str, QueueSpec | None] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)  # by queue; goes with its queue
    clusters: dict[str, Cluster | None] = field(default_factory=dict)
    nodes: dict[tuple[str, str], Node | None] = field(default_factory=dict)  # by cluster and name
    settings: Settings | None = None  # None: unchanged
    decisions: list[Decision] = field(default_factory=list)
    reasons_changed: bool = False  # `Engine.why` may answer otherwise for some waiting job; not stored


@dataclass(slots=True)
class Stored:
    """All that an engine is built from. It holds nothing that is final, in any order."""

    jobs: list[Job] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    queues: list[QueueSpec] = field(default_factory=list)
    usage: dict[str, Usage] = field(default_factory=dict)
    clusters: list[Cluster] = field(default_factory=list)
    nodes: dict[str, list[Node]] = field(default_factory=dict)  # by cluster
    settings: Settings = field(default_factory=Settings)
