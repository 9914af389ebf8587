"""Queues and clusters: their configuration, what agents report of them, and their present status."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dispatcher.model.contact import Contact
from dispatcher.model.features import (
    FLAVOR_TOLERATIONS,
    GPU_CORDONS,
    NODE_REQUESTS,
    feature_offers,
    missing_features,
)
from dispatcher.model.fields import Seconds
from dispatcher.model.flavors import Flavor
from dispatcher.model.machines import Machine
from dispatcher.model.node_records import closure_text
from dispatcher.model.nodes import Node
from dispatcher.model.notifications import Channel
from dispatcher.model.pools import Pool, PoolStatus
from dispatcher.model.resources import NOTHING, Amounts, Capability, Resources, format_amount
from dispatcher.model.specs import Backend


class ShareBy(StrEnum):
    JOB = "job"  # The queue's jobs wait in one line.
    USER = "user"  # Each person's jobs wait in a line of their own, and the people share the queue equally.


@dataclass(frozen=True, slots=True)
class FlavorQuota:
    """A queue's guarantee and capability on the nodes of one flavor."""

    guarantee: Resources = NOTHING
    capability: Capability = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class UserLimits:
    """The most that one person may hold in a queue."""

    capability: Capability = field(default_factory=dict)
    max_running: int | None = None
    flavors: Mapping[str, FlavorQuota] = field(default_factory=dict)  # These have no guarantees.


@dataclass(frozen=True, slots=True)
class QueueSpec:
    """What an admin sets for a queue. The module `fields` says how files, the API and SQL get each field."""

    name: str
    parent: str = ""
    weight: float = 1
    guarantee: Resources = NOTHING
    capability: Capability = field(default_factory=dict)
    min_runtime: Seconds = 0
    reclaim_freely_for: Seconds = 600
    max_priority: int | None = None
    max_time_limit: Seconds | None = None
    allow_non_preemptible: bool = True
    namespaces: tuple[str, ...] = ("default",)
    service_accounts: tuple[str, ...] = ("default",)
    kinds: tuple[str, ...] = ()
    privileged: bool = False
    flavors: Mapping[str, FlavorQuota] = field(default_factory=dict)
    share_by: ShareBy = ShareBy.JOB
    per_user: UserLimits = UserLimits()  # It applies only if the queue is shared by user.
    max_running: int | None = None  # jobs, in this queue and those below it
    default_requests: Resources = NOTHING  # For each resource that a pod does not ask for.
    idle_limit: Seconds | None = None  # A job is stopped once all its GPUs have been idle for this long.
    # The people who may use this queue and those below it after signing on, by name and by group.
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    adopt: bool = False  # It takes workloads that are created in its namespaces, as with kubectl.
    aliases: tuple[str, ...] = ()  # Each is `NAMESPACE/NAME`, another name for it in that namespace.


@dataclass(frozen=True, slots=True)
class ClusterSpec:
    name: str
    cost: float = 1
    start_timeout: Seconds = 900
    pools: tuple[Pool, ...] = ()


@dataclass(frozen=True, slots=True)
class Settings:
    usage_half_life: Seconds = 86_400
    priority_classes: Mapping[str, int] = field(default_factory=dict)
    flavors: tuple[Flavor, ...] = ()
    channels: tuple[Channel, ...] = ()
    admin_groups: tuple[str, ...] = ()  # Their members are admins after signing on.


@dataclass(frozen=True, slots=True)
class Fleet:
    """A fleet file. Applying it replaces the entries that it lists, and deletes others only on request."""

    clusters: tuple[ClusterSpec, ...] = ()
    queues: tuple[QueueSpec, ...] = ()
    priority_classes: Mapping[str, int] = field(default_factory=dict)
    usage_half_life: Seconds | None = None
    # Each cluster's nodes, for local agents and the simulator. The dispatcher learns of nodes only from
    # agents.
    nodes: Mapping[str, tuple[Node, ...]] = field(default_factory=dict)
    flavors: tuple[Flavor, ...] = ()
    channels: tuple[Channel, ...] = ()
    admin_groups: tuple[str, ...] | None = None  # It replaces the whole list. None leaves that unchanged.
    # The fields above that its file has as lists, even empty ones. Pruning deletes only from those, and from
    # the lists that have entries.
    lists: frozenset[str] = field(default=frozenset(), compare=False, kw_only=True)

    def warnings(self) -> list[str]:
        """Describes settings that are valid, but probably not what was meant."""
        return [warning for queue in self.queues for warning in _guarantees_above_capabilities(queue)]


def _guarantees_above_capabilities(queue: QueueSpec) -> Iterator[str]:
    quotas = {f" of the flavor {name}": quota for name, quota in queue.flavors.items()}
    for of_flavor, quota in {"": FlavorQuota(queue.guarantee), **quotas}.items():
        for name, amount in quota.guarantee.items():
            most = min(queue.capability.get(name, amount), quota.capability.get(name, amount))
            if amount > most:
                yield (
                    f"the queue {queue.name} is guaranteed {name} {format_amount(name, amount)}{of_flavor}, "
                    f"but can never hold more than its capability of {format_amount(name, most)}"
                )


@dataclass(frozen=True, slots=True)
class Cluster:
    """What is stored of a cluster, besides its nodes."""

    spec: ClusterSpec
    cordoned: bool = False
    drain_at: float | None = None  # The time at which jobs that are still on the cluster are requeued.
    # None until its agent has connected. In the simulator it stays None, and the cluster takes any job.
    backend: Backend | None = None
    # The names of things on the cluster that a job may need: its agent's features, and Kubernetes kinds,
    # namespaces and volume claims. None if its agent has named nothing.
    offers: frozenset[str] | None = None
    cordon_reason: str = ""
    contact: Contact = field(default_factory=Contact)
    drain_ordered: bool = False  # Whether it was cordoned by a drain.
    # By node, if each has an agent of its own. `offers` is then what all of them offer.
    machines: Mapping[str, Machine] = field(default_factory=dict)
    # By pool, when its nodes last failed to come in time. It is kept only while that matters.
    pool_timeouts: Mapping[str, float] = field(default_factory=dict)

    def offers_on(self, node: str) -> frozenset[str] | None:
        return self.machines[node].offers if node in self.machines else self.offers

    def contact_with(self, node: str) -> Contact:
        return self.machines[node].contact if node in self.machines else self.contact

    @property
    def cordons_gpus(self) -> bool:
        """Whether its agent can keep a single GPU from pods."""
        return not missing_features(feature_offers([GPU_CORDONS.name]), self.offers)

    @property
    def adds_tolerations(self) -> bool:
        """Whether its pods can have their flavor's tolerations. Only on Kubernetes must an agent add them."""
        needs = feature_offers([FLAVOR_TOLERATIONS.name])
        return self.backend not in FLAVOR_TOLERATIONS.backends or not missing_features(needs, self.offers)

    @property
    def requests_nodes(self) -> bool:
        """Whether its pools can be asked for nodes. A simulated cluster needs no agent for that."""
        return not self.backend or not missing_features(feature_offers([NODE_REQUESTS.name]), self.offers)

    def unmet(self, needs: frozenset[str]) -> frozenset[str]:
        """Returns those of a job's needs that keep it off this cluster."""
        if self.offers is not None and self.backend is not Backend.LOCAL:
            return needs - self.offers
        # Needs for Kubernetes objects do not apply here. A simulated cluster has no agent to lack a feature.
        return missing_features(needs, self.offers) if needs and self.backend else frozenset()


@dataclass(frozen=True, slots=True)
class Usage:
    """A queue's past usage, which decays over time.

    It was `value` at the time `at`, and grows at `rate`, the fraction of the fleet that the queue holds.
    """

    value: float = 0
    at: float = 0
    rate: float = 0


@dataclass(frozen=True, slots=True)
class FlavorShare:
    """A queue's or a person's figures on the nodes of one flavor."""

    demand: Resources = NOTHING
    deserved: Resources = NOTHING
    allocated: Resources = NOTHING


@dataclass(frozen=True, slots=True)
class UserShare:
    """The figures of one person with live jobs in a queue that is shared by user."""

    user: str
    demand: Resources = NOTHING
    deserved: Resources = NOTHING
    allocated: Resources = NOTHING
    usage: float = 0
    waiting: int = 0
    running: int = 0
    flavors: Mapping[str, FlavorShare] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class QueueStatus:
    spec: QueueSpec
    demand: Resources
    deserved: Resources
    allocated: Resources  # What it holds on connected, uncordoned clusters. This is compared with its share.
    booked: Resources  # What it holds on all clusters. This is compared with its capability.
    usage: float  # Its decayed usage, in seconds of the whole fleet, divided by its weight.
    waiting: int  # The number of waiting jobs, including those of its child queues.
    running: int
    flavors: Mapping[str, FlavorShare] = field(default_factory=dict)  # those that it asks for or holds
    users: tuple[UserShare, ...] = ()


@dataclass(frozen=True, slots=True)
class ClusterStatus:
    cluster: Cluster
    connected: bool
    nodes: int
    capacity: Amounts  # What its nodes can allocate, less what other owners use. Zeros are listed too.
    available: Amounts  # The part of the capacity that is free. Zeros are listed too.
    preemptable: Mapping[int, Resources]  # What preemptible jobs hold there, by their priority.
    jobs: int
    # Why its agent refuses this database, or empty. Nothing is scheduled while any cluster has a doubt.
    doubt: str = ""
    cordoned_nodes: int = 0  # This includes nodes of which only some GPUs are cordoned.
    quarantined_nodes: int = 0
    silent_since: float | None = None  # Since when its agent has not been heard from, if it is disconnected.
    silent_nodes: int = 0  # Those whose own agents are not connected.
    pools: tuple[PoolStatus, ...] = ()

    @property
    def closure(self) -> str:
        """`cordoned`, `draining` or `drained`, even if it is disconnected. Empty if it is not cordoned."""
        return closure_text(self.cluster.drain_ordered, self.jobs) if self.cluster.cordoned else ""


@dataclass(frozen=True, slots=True)
class FlavorStatus:
    flavor: Flavor
    nodes: int  # The number of nodes that have it, whether or not they are usable.
    clusters: tuple[str, ...]  # The clusters that those nodes are in.
    capacity: Amounts  # That of its usable nodes on connected, uncordoned clusters.
    available: Amounts  # The part of the capacity that is free. Zeros are listed too.


@dataclass(frozen=True, slots=True)
class Recovery:
    held: int  # The number of waiting jobs, which are now held for review.
    unconfirmed: int  # The number of live attempts, which may have ended since the backup.
