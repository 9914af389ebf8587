"""Queues, clusters and flavors, to and from protobuf. `check_fleet` validates what is read."""

from __future__ import annotations

from collections.abc import Iterable

from dispatcher.api.messages import TIME, MessageMap
from dispatcher.api.specs import BACKENDS
from dispatcher.api.v1 import fleet_pb2 as pb
from dispatcher.api.values import (
    amounts_to_proto,
    read_map,
    read_time,
    time_to_proto,
)
from dispatcher.model.fleet import (
    Cluster,
    ClusterSpec,
    ClusterStatus,
    FlavorStatus,
    Fleet,
    QueueStatus,
)
from dispatcher.model.fleet_diff import FleetChange
from dispatcher.model.node_records import NodeStatus
from dispatcher.model.pools import PoolStatus
from dispatcher.model.resources import Resources

_CLUSTERS = MessageMap(ClusterSpec, pb.ClusterSpec)
# The dispatcher learns of nodes only from agents, and a request says by itself which lists to prune.
_FLEETS = MessageMap(Fleet, pb.Fleet, unpaired=("nodes", "lists"))
_CHANGES = MessageMap(FleetChange, pb.FleetChange)
_QUEUE_STATUSES = MessageMap(QueueStatus, pb.QueueStatus)
_FLAVOR_STATUSES = MessageMap(FlavorStatus, pb.FlavorStatus)
_POOL_STATUSES = MessageMap(PoolStatus, pb.PoolStatus)
NODE_STATUSES = MessageMap(
    NodeStatus, pb.NodeStatus, conversions={"quarantined_until": TIME, "silent_since": TIME}
)


def fleet_to_proto(fleet: Fleet) -> pb.Fleet:
    return _FLEETS.to_proto(fleet)


def fleet_from_proto(fleet: pb.Fleet) -> Fleet:
    return _FLEETS.from_proto(fleet)


def diff_to_proto(changes: Iterable[FleetChange]) -> pb.FleetDiff:
    return pb.FleetDiff(changes=map(_CHANGES.to_proto, changes))


def diff_from_proto(diff: pb.FleetDiff) -> list[FleetChange]:
    return list(map(_CHANGES.from_proto, diff.changes))


def queue_status_to_proto(status: QueueStatus) -> pb.QueueStatus:
    return _QUEUE_STATUSES.to_proto(status)


def queue_status_from_proto(status: pb.QueueStatus) -> QueueStatus:
    return _QUEUE_STATUSES.from_proto(status)


def flavor_status_to_proto(status: FlavorStatus) -> pb.FlavorStatus:
    return _FLAVOR_STATUSES.to_proto(status)


def flavor_status_from_proto(status: pb.FlavorStatus) -> FlavorStatus:
    return _FLAVOR_STATUSES.from_proto(status)


def cluster_status_to_proto(status: ClusterStatus) -> pb.ClusterStatus:
    return pb.ClusterStatus(
        spec=_CLUSTERS.to_proto(status.cluster.spec),
        connected=status.connected,
        cordoned=status.cluster.cordoned,
        drain_at=time_to_proto(status.cluster.drain_at),
        backend=BACKENDS.to_proto(status.cluster.backend),
        nodes=status.nodes,
        jobs=status.jobs,
        doubt=status.doubt,
        cordon_reason=status.cluster.cordon_reason,
        drain_ordered=status.cluster.drain_ordered,
        cordoned_nodes=status.cordoned_nodes,
        quarantined_nodes=status.quarantined_nodes,
        silent_since=time_to_proto(status.silent_since),
        silent_nodes=status.silent_nodes,
        pools=map(_POOL_STATUSES.to_proto, status.pools),
        capacity=amounts_to_proto(status.capacity),
        available=amounts_to_proto(status.available),
        preemptable={
            priority: pb.Amounts(amounts=amounts_to_proto(held))
            for priority, held in status.preemptable.items()
        },
    )


def cluster_status_from_proto(status: pb.ClusterStatus) -> ClusterStatus:
    return ClusterStatus(
        cluster=Cluster(
            spec=_CLUSTERS.from_proto(status.spec),
            cordoned=status.cordoned,
            drain_at=read_time(status, "drain_at"),
            backend=BACKENDS.from_optional(status.backend, "backend"),
            cordon_reason=status.cordon_reason,
            drain_ordered=status.drain_ordered or status.HasField("drain_at"),  # as older dispatchers tell it
        ),
        connected=status.connected,
        nodes=status.nodes,
        capacity=read_map(status.capacity),
        available=read_map(status.available),
        preemptable={p: Resources(status.preemptable[p].amounts) for p in sorted(status.preemptable)},
        jobs=status.jobs,
        doubt=status.doubt,
        cordoned_nodes=status.cordoned_nodes,
        quarantined_nodes=status.quarantined_nodes,
        silent_since=read_time(status, "silent_since"),
        silent_nodes=status.silent_nodes,
        pools=tuple(map(_POOL_STATUSES.from_proto, status.pools)),
    )
