"""The calls of FleetService that list, cordon and drain single nodes."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from operator import attrgetter

from dispatcher.api.fleet import NODE_STATUSES
from dispatcher.api.v1 import fleet_pb2 as pb
from dispatcher.api.values import read_duration
from dispatcher.model.checks import check_duration, check_name, check_text, quoted
from dispatcher.model.errors import Invalid, NotFound
from dispatcher.model.limits import MAX_REASON_BYTES
from dispatcher.model.node_records import Cordon, NodeStatus
from dispatcher.model.nodes import NodeId
from dispatcher.scheduling import Engine
from dispatcher.server.leader.leader import Leader
from dispatcher.server.rpc.calls import Context, current_caller
from dispatcher.server.rpc.paging import by_bytes, page_size

_Event = Callable[[NodeId, Cordon, float], None]


def checked_reason(reason: str) -> str:
    check_text("reason", reason, MAX_REASON_BYTES)
    return " ".join(reason.split())


class NodeCalls:
    _leader: Leader

    async def ListNodes(self, request: pb.ListNodesRequest, context: Context) -> pb.ListNodesResponse:
        size = page_size(request.page_size)
        with self._leader.reading() as state:
            found = _statuses(state.engine, request, size + 1, self._leader.clock.now())
        await self._leader.committed()
        page = next(by_bytes(map(NODE_STATUSES.to_proto, found[:size])), [])
        token = f"{page[-1].cluster}/{page[-1].name}" if len(page) < len(found) else ""
        return pb.ListNodesResponse(nodes=page, next_page_token=token)

    async def CordonNode(self, request: pb.CordonNodeRequest, context: Context) -> pb.CordonNodeResponse:
        await self._change(attrgetter("cordon_node"), request.target, request.reason)
        return pb.CordonNodeResponse()

    async def UncordonNode(
        self, request: pb.UncordonNodeRequest, context: Context
    ) -> pb.UncordonNodeResponse:
        await self._change(attrgetter("uncordon_node"), request.target, request.reason)
        return pb.UncordonNodeResponse()

    async def DrainNode(self, request: pb.DrainNodeRequest, context: Context) -> pb.DrainNodeResponse:
        deadline = read_duration(request, "deadline")
        check_duration("deadline", deadline)
        await self._change(attrgetter("drain_node"), request.target, request.reason, deadline)
        return pb.DrainNodeResponse()

    async def _change(
        self,
        event_of: Callable[[Engine], _Event],
        target: pb.NodeTarget,
        reason: str,
        deadline: float | None = None,
    ) -> None:
        check_name("cluster", target.cluster)
        reason, now = checked_reason(reason), self._leader.clock.now()
        drain_at = None if deadline is None else now + deadline
        order = Cordon(current_caller().name, reason, gpu=target.gpu, drain_at=drain_at)
        with self._leader.changing() as state:
            event_of(state.engine)((target.cluster, target.node), order, now)
        await self._leader.committed()


def _statuses(engine: Engine, request: pb.ListNodesRequest, most: int, now: float) -> list[NodeStatus]:
    """A page's token names its last node, so nodes that come or go meanwhile do not shift the next page."""
    clusters = engine.state.clusters
    if request.cluster and request.cluster not in clusters:
        raise NotFound(f"there is no cluster {quoted(request.cluster)}")
    last_cluster, slash, last_node = request.page_token.partition("/")
    if request.page_token and not slash:
        raise Invalid("pageToken", "is not from this list; give the previous page's `next_page_token`")
    found: list[NodeStatus] = []
    for name in [request.cluster] if request.cluster else clusters:
        if name < last_cluster or len(found) == most:
            continue
        table = clusters[name].table
        start, stop = 0, len(table)
        if request.node:
            start = table.position.get(request.node, stop)
            stop = min(start + 1, stop)
        if name == last_cluster:
            key = len(last_node), last_node
            start = max(start, bisect_right(table.nodes, key, key=lambda node: (len(node.name), node.name)))
        if positions := range(start, stop)[: most - len(found)]:
            found += engine.node_statuses(name, positions, now)
    return found
