"""Queues and clusters, to and from protobuf. Reading fills in defaults; `check_fleet` judges the result."""

from __future__ import annotations

from dispatcher.api.specs import BACKENDS
from dispatcher.api.v1 import fleet_pb2 as pb
from dispatcher.api.values import (
    amounts_to_proto,
    duration_to_proto,
    read_duration,
    read_each,
    read_map,
    read_time,
    time_to_proto,
)
from dispatcher.model.fleet import Cluster, ClusterSpec, ClusterStatus, Fleet, QueueSpec, QueueStatus
from dispatcher.model.resources import Resources

_QUEUE_DEFAULTS = QueueSpec("")
_CLUSTER_DEFAULTS = ClusterSpec("")


def fleet_to_proto(fleet: Fleet) -> pb.Fleet:
    """Leaves out the nodes, of which the dispatcher learns only from agents."""
    return pb.Fleet(
        clusters=map(_cluster_to_proto, fleet.clusters),
        queues=map(_queue_to_proto, fleet.queues),
        priority_classes=fleet.priority_classes,
        usage_half_life=duration_to_proto(fleet.usage_half_life),
    )


def fleet_from_proto(fleet: pb.Fleet) -> Fleet:
    return Fleet(
        clusters=tuple(read_each("clusters", fleet.clusters, _cluster_from_proto)),
        queues=tuple(read_each("queues", fleet.queues, _queue_from_proto)),
        priority_classes=read_map(fleet.priority_classes),
        usage_half_life=read_duration(fleet, "usage_half_life"),
    )


def queue_status_to_proto(status: QueueStatus) -> pb.QueueStatus:
    return pb.QueueStatus(
        spec=_queue_to_proto(status.spec),
        demand=amounts_to_proto(status.demand),
        deserved=amounts_to_proto(status.deserved),
        allocated=amounts_to_proto(status.allocated),
        booked=amounts_to_proto(status.booked),
        usage=status.usage,
        waiting=status.waiting,
        running=status.running,
    )


def queue_status_from_proto(status: pb.QueueStatus) -> QueueStatus:
    return QueueStatus(
        spec=_queue_from_proto(status.spec),
        demand=Resources(status.demand),
        deserved=Resources(status.deserved),
        allocated=Resources(status.allocated),
        booked=Resources(status.booked),
        usage=status.usage,
        waiting=status.waiting,
        running=status.running,
    )


def cluster_status_to_proto(status: ClusterStatus) -> pb.ClusterStatus:
    return pb.ClusterStatus(
        spec=_cluster_to_proto(status.cluster.spec),
        connected=status.connected,
        cordoned=status.cluster.cordoned,
        drain_at=time_to_proto(status.cluster.drain_at),
        backend=BACKENDS.to_proto(status.cluster.backend),
        nodes=status.nodes,
        jobs=status.jobs,
        doubt=status.doubt,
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
            spec=_cluster_from_proto(status.spec),
            cordoned=status.cordoned,
            drain_at=read_time(status, "drain_at"),
            backend=BACKENDS.from_optional(status.backend, "backend"),
        ),
        connected=status.connected,
        nodes=status.nodes,
        capacity=read_map(status.capacity),
        available=read_map(status.available),
        preemptable={p: Resources(status.preemptable[p].amounts) for p in sorted(status.preemptable)},
        jobs=status.jobs,
        doubt=status.doubt,
    )


def _queue_to_proto(queue: QueueSpec) -> pb.QueueSpec:
    return pb.QueueSpec(
        name=queue.name,
        parent=queue.parent,
        weight=queue.weight,
        guarantee=amounts_to_proto(queue.guarantee),
        capability=amounts_to_proto(queue.capability),
        min_runtime=duration_to_proto(queue.min_runtime),
        reclaim_freely_for=duration_to_proto(queue.reclaim_freely_for),
        max_priority=queue.max_priority,
        max_time_limit=duration_to_proto(queue.max_time_limit),
        allow_non_preemptible=queue.allow_non_preemptible,
        namespaces=pb.Names(names=queue.namespaces),
        service_accounts=pb.Names(names=queue.service_accounts),
        kinds=queue.kinds,
        privileged=queue.privileged,
    )


def _queue_from_proto(queue: pb.QueueSpec) -> QueueSpec:
    given, defaults = queue.HasField, _QUEUE_DEFAULTS
    return QueueSpec(
        name=queue.name,
        parent=queue.parent,
        weight=queue.weight if given("weight") else defaults.weight,
        guarantee=Resources(queue.guarantee),
        capability=read_map(queue.capability),
        min_runtime=read_duration(queue, "min_runtime", defaults.min_runtime),
        reclaim_freely_for=read_duration(queue, "reclaim_freely_for", defaults.reclaim_freely_for),
        max_priority=queue.max_priority if given("max_priority") else None,
        max_time_limit=read_duration(queue, "max_time_limit"),
        allow_non_preemptible=queue.allow_non_preemptible or not given("allow_non_preemptible"),
        namespaces=tuple(queue.namespaces.names) if given("namespaces") else defaults.namespaces,
        service_accounts=(
            tuple(queue.service_accounts.names) if given("service_accounts") else defaults.service_accounts
        ),
        kinds=tuple(queue.kinds),
        privileged=queue.privileged,
    )


def _cluster_to_proto(cluster: ClusterSpec) -> pb.ClusterSpec:
    start_timeout = duration_to_proto(cluster.start_timeout)
    return pb.ClusterSpec(name=cluster.name, cost=cluster.cost, start_timeout=start_timeout)


def _cluster_from_proto(cluster: pb.ClusterSpec) -> ClusterSpec:
    return ClusterSpec(
        name=cluster.name,
        cost=cluster.cost if cluster.HasField("cost") else _CLUSTER_DEFAULTS.cost,
        start_timeout=read_duration(cluster, "start_timeout", _CLUSTER_DEFAULTS.start_timeout),
    )
