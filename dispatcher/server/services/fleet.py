"""FleetService."""

from __future__ import annotations

from dataclasses import replace

from dispatcher.api.fleet import cluster_status_to_proto, fleet_from_proto, queue_status_to_proto
from dispatcher.api.v1 import fleet_pb2 as pb
from dispatcher.api.v1.fleet_pb2_grpc import FleetServiceServicer
from dispatcher.api.values import read_duration
from dispatcher.model.checks import check_duration, check_fleet, check_name
from dispatcher.model.fleet import Cluster, ClusterSpec, ClusterStatus, Fleet
from dispatcher.server.agents.registry import Agents
from dispatcher.server.leader.commit_loop import Core
from dispatcher.server.leader.recovery import recover
from dispatcher.server.leader.restore_guard import describe_doubt
from dispatcher.server.leader.state import State
from dispatcher.server.rpc.interceptor import Context, current_caller


async def apply_fleet(core: Core, fleet: Fleet, actor: str) -> None:
    check_fleet(fleet)
    with core.changing() as state:
        state.engine.apply(fleet, actor, core.clock.now())
    await core.committed()


class FleetService(FleetServiceServicer):
    def __init__(self, core: Core, agents: Agents) -> None:
        self._core = core
        self._agents = agents
        self._now = core.clock.now

    async def ListQueues(self, request: pb.ListQueuesRequest, context: Context) -> pb.ListQueuesResponse:
        with self._core.looking() as state:
            queues = state.engine.queues(self._now())
        await self._core.committed()
        return pb.ListQueuesResponse(queues=map(queue_status_to_proto, queues))

    async def ListClusters(
        self, request: pb.ListClustersRequest, context: Context
    ) -> pb.ListClustersResponse:
        with self._core.looking() as state:
            clusters = _clusters(state)
        await self._core.committed()
        return pb.ListClustersResponse(clusters=map(cluster_status_to_proto, clusters))

    async def ApplyFleet(self, request: pb.ApplyFleetRequest, context: Context) -> pb.ApplyFleetResponse:
        await apply_fleet(self._core, fleet_from_proto(request.fleet), current_caller().name)
        return pb.ApplyFleetResponse()

    async def DeleteQueue(self, request: pb.DeleteQueueRequest, context: Context) -> pb.DeleteQueueResponse:
        check_name("name", request.name)
        with self._core.changing() as state:
            state.engine.delete_queue(request.name, current_caller().name, self._now())
        await self._core.committed()
        return pb.DeleteQueueResponse()

    async def DeleteCluster(
        self, request: pb.DeleteClusterRequest, context: Context
    ) -> pb.DeleteClusterResponse:
        check_name("name", request.name)
        self._agents.delete_cluster(request.name, current_caller().name)
        await self._core.committed()
        return pb.DeleteClusterResponse()

    async def CordonCluster(
        self, request: pb.CordonClusterRequest, context: Context
    ) -> pb.CordonClusterResponse:
        check_name("name", request.name)
        with self._core.changing() as state:
            state.engine.cordon(request.name, current_caller().name, self._now())
        await self._core.committed()
        return pb.CordonClusterResponse()

    async def UncordonCluster(
        self, request: pb.UncordonClusterRequest, context: Context
    ) -> pb.UncordonClusterResponse:
        check_name("name", request.name)
        with self._core.changing() as state:
            state.engine.uncordon(request.name, current_caller().name, self._now())
        await self._core.committed()
        return pb.UncordonClusterResponse()

    async def DrainCluster(
        self, request: pb.DrainClusterRequest, context: Context
    ) -> pb.DrainClusterResponse:
        deadline = read_duration(request, "deadline")
        check_name("name", request.name)
        check_duration("deadline", deadline)
        with self._core.changing() as state:
            state.engine.drain(request.name, deadline, current_caller().name, self._now())
        await self._core.committed()
        return pb.DrainClusterResponse()

    async def Recover(self, request: pb.RecoverRequest, context: Context) -> pb.RecoverResponse:
        actor = current_caller().name
        done = await self._core.rewrite(lambda connection: recover(connection, actor, self._now()))
        return pb.RecoverResponse(held=done.held, unconfirmed=done.unconfirmed)


def _clusters(state: State) -> list[ClusterStatus]:
    """One whose agent doubts the database is listed even if the database has never heard of it."""
    clusters = {status.cluster.spec.name: status for status in state.engine.clusters()}
    for name, doubt in state.doubts.items():
        status = clusters.get(name) or ClusterStatus(Cluster(ClusterSpec(name)), False, 0, {}, {}, {}, 0)
        clusters[name] = replace(status, doubt=describe_doubt(name, doubt))
    return list(clusters.values())
