"""Pools, which are groups of like nodes that an autoscaler adds and removes, and requests for their nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dispatcher.model.fields import Seconds
from dispatcher.model.flavors import is_accelerator
from dispatcher.model.nodes import DEFAULT_PODS_PER_NODE, HOSTNAME_LABEL, Effect, Node, Taint
from dispatcher.model.resources import NOTHING, PODS, Resources

MAX_POOLS, MAX_POOL_NODES = 64, 10_000  # in one cluster
_LEAST_TIMEOUT = 900.0  # Cluster Autoscaler waits this long for a node, by default.
_LONGEST_PAUSE = 300.0
_TIMEOUTS_REMEMBERED = 4
_ALIKE = 0.25  # A node is like a pool's if each resource differs by no more than this fraction.
_SEPARATOR = "/"  # No real node has this in its name.


@dataclass(frozen=True, slots=True)
class Pool:
    name: str
    max: int  # The most nodes that it may have, with those that are there.
    resources: Resources  # What jobs can use of each node.
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    provision_time: Seconds = 300  # Only the simulator and estimates use it.
    provision_timeout: Seconds | None = None
    scale_down_after: Seconds = 600  # Only the simulator uses it.

    @property
    def timeout(self) -> float:
        """How long a job waits for its nodes before it tries elsewhere."""
        return self.provision_timeout or max(_LEAST_TIMEOUT, 3 * self.provision_time)

    @property
    def allocatable(self) -> Resources:
        return Resources({PODS: DEFAULT_PODS_PER_NODE, **self.resources})

    def node(self, name: str) -> Node:
        """One of its nodes, as far as that is known before it has come."""
        return Node(name, self.allocatable, labels={**self.labels, HOSTNAME_LABEL: name}, taints=self.taints)

    def future_node(self, number: int) -> str:
        """The name under which pods are booked on a node that has yet to come."""
        return f"{self.name}{_SEPARATOR}{number}"

    def difference(self, node: Node) -> float:
        """The largest fraction by which the node has more or less of one of the pool's resources."""
        listed = self.resources.items()
        return max(abs(node.allocatable[name] / amount - 1) for name, amount in listed)

    def is_ready(self, node: Node) -> bool:
        """Whether one of its nodes has finished starting: it has its devices, and no other taints."""
        own = {(taint.key, taint.effect) for taint in self.taints}
        return (
            node.usable
            and all(name in node.allocatable for name in self.resources if is_accelerator(name))
            and all(
                (taint.key, taint.effect) in own
                or taint.effect is Effect.PREFER_NO_SCHEDULE
                or taint.key in self.resources
                for taint in node.taints
            )
        )

    def paused_until(self, timed_out_at: float) -> float:
        """After a timeout, it is not asked until then."""
        return timed_out_at + min(_LONGEST_PAUSE, self.timeout)

    def avoided_until(self, timed_out_at: float) -> float:
        """After a timeout, it is asked last until then."""
        return timed_out_at + _TIMEOUTS_REMEMBERED * self.timeout


def pool_of(pools: Sequence[Pool], node: Node) -> Pool | None:
    """A node is of the pool whose labels it has.

    Of several, it is of the one with the most labels, then the nearest taints, then the nearest size. A pool
    without labels has only the nodes of about its size.
    """
    matching = (
        pool
        for pool in pools
        if (pool.labels.items() <= node.labels.items() if pool.labels else pool.difference(node) <= _ALIKE)
    )

    def distance(pool: Pool) -> tuple[int, int, float]:
        taints = {(t.key, t.value) for t in pool.taints} ^ {(t.key, t.value) for t in node.taints}
        return -len(pool.labels), len(taints), pool.difference(node)

    return min(matching, key=distance, default=None)


def awaited_pool(node: str) -> str:
    """The name of the pool if this names a future node, and otherwise empty."""
    return node.rpartition(_SEPARATOR)[0]


@dataclass(frozen=True, slots=True)
class NodeRequest:
    """What the dispatcher wants of one pool."""

    pool: str
    nodes: int = 0  # How many more it wants.
    requests: Resources = NOTHING  # What each of them must have room for.
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    kept: tuple[str, ...] = ()  # The nodes that are there, and must stay until the rest of a gang's come.


@dataclass(frozen=True, slots=True)
class PoolStatus:
    name: str
    max: int = 0
    nodes: int = 0  # Those that are there, ready or not.
    requested: int = 0  # Those that jobs wait for.
    jobs: int = 0  # The jobs that wait for them.
    message: str = ""  # Why it is not asked, or is asked last.
