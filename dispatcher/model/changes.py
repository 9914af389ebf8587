"""What the engine hands to the store to commit, and what the store hands back at start-up."""

from __future__ import annotations

from dataclasses import dataclass, field

from dispatcher.model.decisions import Decision
from dispatcher.model.fleet import Cluster, QueueSpec, Settings, Usage
from dispatcher.model.jobs import Attempt, Job, Pod
from dispatcher.model.node_records import NodeRecord, SweepTally
from dispatcher.model.nodes import Node, NodeId
from dispatcher.model.pipelines import Condition, LinkRecords, Sweep
from dispatcher.model.pools import NodeRequest


@dataclass(slots=True)
class Changes:
    """The newest state of everything that changed, to be committed in one transaction.

    A value of None means that the entry was deleted. A withdrawn attempt is deleted too. Each node of a
    deleted cluster is listed as deleted.
    """

    jobs: dict[str, Job] = field(default_factory=dict)
    attempts: dict[str, Attempt] = field(default_factory=dict)
    queues: dict[str, QueueSpec | None] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)  # By queue. It is deleted with its queue.
    clusters: dict[str, Cluster | None] = field(default_factory=dict)
    nodes: dict[tuple[str, str], Node | None] = field(default_factory=dict)  # By cluster and node name.
    settings: Settings | None = None  # None if they did not change.
    decisions: list[Decision] = field(default_factory=list)
    user_usage: dict[tuple[str, str], Usage | None] = field(default_factory=dict)  # By queue and owner.
    # The pods that were taken out of `Attempt.pods`, each with its attempt's id. Only accounting reads them.
    former_pods: list[tuple[str, Pod]] = field(default_factory=list)
    # Whether `Engine.why` may now give another answer for some waiting job. This is not stored.
    reasons_changed: bool = False
    node_records: dict[NodeId, NodeRecord | None] = field(default_factory=dict)
    sweep_tallies: dict[str, SweepTally | None] = field(default_factory=dict)
    new_terms: set[str] = field(default_factory=set)  # The ids of those of `jobs` whose terms were replaced.
    # By id, the sweeps that are new or of which a copy has ended. One has an `outcome` only in the commit in
    # which its last copy ends. A job's `links.sweep` is its sweep's id.
    sweeps: dict[str, Sweep] = field(default_factory=dict)
    conditions: dict[tuple[str, int], Condition] = field(default_factory=dict)  # By gate and place.
    # By cluster, all that is now wanted of its pools. It follows from the claims, so it is not stored.
    node_requests: dict[str, tuple[NodeRequest, ...]] = field(default_factory=dict)


@dataclass(slots=True)
class Stored:
    """Everything that an engine is built from, in no particular order.

    Jobs and attempts in a final state are left out.
    """

    jobs: list[Job] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    queues: list[QueueSpec] = field(default_factory=list)
    usage: dict[str, Usage] = field(default_factory=dict)
    clusters: list[Cluster] = field(default_factory=list)
    nodes: dict[str, list[Node]] = field(default_factory=dict)  # By cluster.
    settings: Settings = field(default_factory=Settings)
    user_usage: dict[tuple[str, str], Usage] = field(default_factory=dict)  # By queue and owner.
    node_records: dict[NodeId, NodeRecord] = field(default_factory=dict)
    sweep_tallies: dict[str, SweepTally] = field(default_factory=dict)
    links: LinkRecords = field(default_factory=LinkRecords)  # Those of the live jobs.
    alive_at: float | None = None  # Until when the last dispatcher is known to have run. None means now.
