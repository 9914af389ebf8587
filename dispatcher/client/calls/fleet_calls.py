"""Calls that show and change queues, clusters, flavors, channels and nodes."""

from __future__ import annotations

from typing import Any

from dispatcher.api.fleet import (
    NODE_STATUSES,
    cluster_status_from_proto,
    flavor_status_from_proto,
    queue_status_from_proto,
)
from dispatcher.api.v1 import (
    fleet_pb2,
)
from dispatcher.api.v1.fleet_pb2_grpc import FleetServiceStub
from dispatcher.api.values import duration_to_proto
from dispatcher.client.arguments import check_type
from dispatcher.client.calls.base import (
    Call,
    Gpu,
    Pages,
    no_result,
    text_argument,
)
from dispatcher.model.checks import check_duration
from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import ClusterStatus, FlavorStatus, QueueStatus, Recovery
from dispatcher.model.node_records import NodeStatus


def queues() -> Call[list[QueueStatus]]:
    request = fleet_pb2.ListQueuesRequest()
    return Call(
        FleetServiceStub, "ListQueues", request, lambda r: list(map(queue_status_from_proto, r.queues))
    )


def clusters() -> Call[list[ClusterStatus]]:
    request = fleet_pb2.ListClustersRequest()
    return Call(
        FleetServiceStub, "ListClusters", request, lambda r: list(map(cluster_status_from_proto, r.clusters))
    )


def flavors() -> Call[list[FlavorStatus]]:
    request = fleet_pb2.ListFlavorsRequest()
    return Call(
        FleetServiceStub, "ListFlavors", request, lambda r: list(map(flavor_status_from_proto, r.flavors))
    )


def delete_queue(name: str) -> Call[None]:
    request = fleet_pb2.DeleteQueueRequest(name=text_argument("name", name))
    return Call(FleetServiceStub, "DeleteQueue", request, no_result)


def delete_cluster(name: str, force: bool = False) -> Call[None]:
    request = fleet_pb2.DeleteClusterRequest(name=text_argument("name", name), force=force)
    return Call(FleetServiceStub, "DeleteCluster", request, no_result)


def delete_channel(name: str) -> Call[None]:
    request = fleet_pb2.DeleteChannelRequest(name=text_argument("name", name))
    return Call(FleetServiceStub, "DeleteChannel", request, no_result)


def delete_node(cluster: str, node: str, force: bool = False) -> Call[None]:
    request = fleet_pb2.DeleteNodeRequest(
        cluster=text_argument("cluster", cluster), node=text_argument("node", node), force=force
    )
    return Call(FleetServiceStub, "DeleteNode", request, no_result)


def delete_flavor(name: str) -> Call[None]:
    request = fleet_pb2.DeleteFlavorRequest(name=text_argument("name", name))
    return Call(FleetServiceStub, "DeleteFlavor", request, no_result)


def nodes(cluster: str | None, node: str | None, limit: int | None) -> Pages[NodeStatus]:
    request = fleet_pb2.ListNodesRequest(
        cluster=text_argument("cluster", cluster), node=text_argument("node", node)
    )
    return Pages(
        FleetServiceStub, "ListNodes", request, lambda page: map(NODE_STATUSES.from_proto, page.nodes), limit
    )


def cordon(cluster: str, node: str | None = None, gpu: Gpu = None, reason: str = "") -> Call[None]:
    return _cordon_call("Cordon", cluster, node, gpu, reason=text_argument("reason", reason))


def uncordon(cluster: str, node: str | None = None, gpu: Gpu = None, reason: str = "") -> Call[None]:
    return _cordon_call("Uncordon", cluster, node, gpu, reason=text_argument("reason", reason))


def drain(
    cluster: str, deadline: float | None, node: str | None = None, gpu: Gpu = None, reason: str = ""
) -> Call[None]:
    check_type("deadline", deadline, float | None)
    check_duration("deadline", deadline)
    return _cordon_call(
        "Drain",
        cluster,
        node,
        gpu,
        reason=text_argument("reason", reason),
        deadline=duration_to_proto(deadline),
    )


def _cordon_call(verb: str, cluster: str, node: str | None, gpu: Gpu, **fields: Any) -> Call[None]:
    """Nodes have calls of their own, since an older dispatcher would ignore a field and act on all."""
    if not isinstance(gpu, str):
        check_type("gpu", gpu, int | None)
    for field, value in (("node", node), ("gpu", gpu)):
        if value == "":
            raise Invalid(field, "is empty; name one, or leave it out")
    if node is None and gpu is None:
        method, fields["name"] = f"{verb}Cluster", text_argument("cluster", cluster)
    else:
        method, fields["target"] = (
            f"{verb}Node",
            fleet_pb2.NodeTarget(
                cluster=text_argument("cluster", cluster),
                node=text_argument("node", node),
                gpu="" if gpu is None else str(gpu),
            ),
        )
    return Call(FleetServiceStub, method, getattr(fleet_pb2, f"{method}Request")(**fields), no_result)


def recover() -> Call[Recovery]:
    request = fleet_pb2.RecoverRequest()
    return Call(
        FleetServiceStub, "Recover", request, lambda r: Recovery(held=r.held, unconfirmed=r.unconfirmed)
    )
