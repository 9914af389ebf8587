"""FleetService: lists and changes queues and clusters, and recovers a restored database."""

from __future__ import annotations

from dataclasses import replace

from dispatcher.api.fleet import (
    cluster_status_to_proto,
    flavor_status_to_proto,
    queue_status_to_proto,
)
from dispatcher.api.v1 import fleet_pb2 as pb
from dispatcher.api.v1.fleet_pb2_grpc import FleetServiceServicer
from dispatcher.api.values import read_duration
from dispatcher.model.agents import AgentId
from dispatcher.model.checks import check_duration, check_long_name, check_name
from dispatcher.model.fleet import Cluster, ClusterSpec, ClusterStatus
from dispatcher.server.agents.registry import AgentRegistry
from dispatcher.server.auth.vault import Vault
from dispatcher.server.explain.hardware import flavor_statuses
from dispatcher.server.leader.leader import Leader
from dispatcher.server.leader.recovery import recover
from dispatcher.server.leader.restore_guard import doubts_by_cluster
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.rpc.calls import Context, current_caller
from dispatcher.server.services.configuration import ConfigurationCalls
from dispatcher.server.services.nodes import NodeCalls, checked_reason


class FleetService(ConfigurationCalls, NodeCalls, FleetServiceServicer):
    def __init__(self, leader: Leader, vault: Vault, agents: AgentRegistry) -> None:
        self._vault = vault
        self._leader = leader
        self._agents = agents
        self._now = leader.clock.now

    async def ListQueues(self, request: pb.ListQueuesRequest, context: Context) -> pb.ListQueuesResponse:
        with self._leader.reading() as state:
            queues = state.engine.queues(self._now())
        await self._leader.committed()
        shown = map(current_caller().view_of_queue, queues)
        return pb.ListQueuesResponse(queues=map(queue_status_to_proto, shown))

    async def ListClusters(
        self, request: pb.ListClustersRequest, context: Context
    ) -> pb.ListClustersResponse:
        with self._leader.reading() as state:
            clusters = _clusters(state)
        await self._leader.committed()
        return pb.ListClustersResponse(clusters=map(cluster_status_to_proto, clusters))

    async def ListFlavors(self, request: pb.ListFlavorsRequest, context: Context) -> pb.ListFlavorsResponse:
        flavors = await flavor_statuses(self._leader)
        return pb.ListFlavorsResponse(flavors=map(flavor_status_to_proto, flavors))

    async def DeleteQueue(self, request: pb.DeleteQueueRequest, context: Context) -> pb.DeleteQueueResponse:
        check_name("name", request.name)
        with self._leader.changing() as state:
            state.engine.delete_queue(request.name, current_caller().name, self._now())
        await self._leader.committed()
        return pb.DeleteQueueResponse()

    async def DeleteCluster(
        self, request: pb.DeleteClusterRequest, context: Context
    ) -> pb.DeleteClusterResponse:
        check_name("name", request.name)
        self._agents.delete_cluster(request.name, current_caller().name, force=request.force)
        await self._leader.committed()
        return pb.DeleteClusterResponse()

    async def DeleteNode(self, request: pb.DeleteNodeRequest, context: Context) -> pb.DeleteNodeResponse:
        check_name("cluster", request.cluster)
        check_long_name("node", request.node)
        agent = AgentId(request.cluster, request.node)
        self._agents.delete_node(agent, current_caller().name, force=request.force)
        await self._leader.committed()
        return pb.DeleteNodeResponse()

    async def DeleteFlavor(
        self, request: pb.DeleteFlavorRequest, context: Context
    ) -> pb.DeleteFlavorResponse:
        check_name("name", request.name)
        with self._leader.changing() as state:
            state.engine.delete_flavor(request.name, current_caller().name, self._now())
        await self._leader.committed()
        return pb.DeleteFlavorResponse()

    async def DeleteChannel(
        self, request: pb.DeleteChannelRequest, context: Context
    ) -> pb.DeleteChannelResponse:
        check_name("name", request.name)
        with self._leader.changing() as state:
            state.engine.delete_channel(request.name, current_caller().name, self._now())
        await self._leader.committed()
        return pb.DeleteChannelResponse()

    async def CordonCluster(
        self, request: pb.CordonClusterRequest, context: Context
    ) -> pb.CordonClusterResponse:
        check_name("name", request.name)
        reason = checked_reason(request.reason)
        with self._leader.changing() as state:
            state.engine.cordon(request.name, current_caller().name, self._now(), reason)
        await self._leader.committed()
        return pb.CordonClusterResponse()

    async def UncordonCluster(
        self, request: pb.UncordonClusterRequest, context: Context
    ) -> pb.UncordonClusterResponse:
        check_name("name", request.name)
        reason = checked_reason(request.reason)
        with self._leader.changing() as state:
            state.engine.uncordon(request.name, current_caller().name, self._now(), reason)
        await self._leader.committed()
        return pb.UncordonClusterResponse()

    async def DrainCluster(
        self, request: pb.DrainClusterRequest, context: Context
    ) -> pb.DrainClusterResponse:
        deadline = read_duration(request, "deadline")
        check_name("name", request.name)
        check_duration("deadline", deadline)
        reason = checked_reason(request.reason)
        with self._leader.changing() as state:
            state.engine.drain(request.name, deadline, current_caller().name, self._now(), reason)
        await self._leader.committed()
        return pb.DrainClusterResponse()

    async def Recover(self, request: pb.RecoverRequest, context: Context) -> pb.RecoverResponse:
        actor = current_caller().name
        done = await self._leader.rewrite(lambda connection: recover(connection, actor, self._now()))
        return pb.RecoverResponse(held=done.held, unconfirmed=done.unconfirmed)


def _clusters(state: LeaderState) -> list[ClusterStatus]:
    """Every cluster's status, including clusters that are known only from a mismatch."""
    clusters = {status.cluster.spec.name: status for status in state.engine.clusters()}
    for name, doubt in doubts_by_cluster(state.mismatches).items():
        status = clusters.get(name) or ClusterStatus(
            Cluster(ClusterSpec(name)),
            connected=False,
            nodes=0,
            capacity={},
            available={},
            preemptable={},
            jobs=0,
        )
        clusters[name] = replace(status, doubt=doubt)
    return list(clusters.values())
