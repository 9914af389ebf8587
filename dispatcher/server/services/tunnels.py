"""TunnelService and AgentTunnelService: the callers' and the agents' ends of tunnels into pods."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import aclosing

from dispatcher.api.tunnels import REQUESTS
from dispatcher.api.v1 import tunnels_pb2 as pb
from dispatcher.api.v1.tunnels_pb2 import TunnelFrame
from dispatcher.api.v1.tunnels_pb2_grpc import AgentTunnelServiceServicer, TunnelServiceServicer
from dispatcher.model.errors import Conflict, Invalid
from dispatcher.server.rpc.calls import Context, calling_agent, current_caller, current_stream
from dispatcher.server.tunnels.job_tunnels import JobTunnels
from dispatcher.server.tunnels.relay import TunnelRelay


class TunnelService(TunnelServiceServicer):
    def __init__(self, tunnels: JobTunnels) -> None:
        self._tunnels = tunnels

    async def OpenTunnel(
        self, request_iterator: AsyncIterator[TunnelFrame], context: Context
    ) -> AsyncIterator[TunnelFrame]:
        incoming = aiter(request_iterator)
        first = await anext(incoming, TunnelFrame())
        if first.HasField("exec"):
            frames = self._tunnels.exec(current_caller(), first.exec, incoming)
        elif first.HasField("connect"):
            frames = self._tunnels.connect(current_caller(), first.connect, incoming)
        else:
            raise Invalid("", "the first frame of a tunnel must be `exec` or `connect`")
        try:
            async with aclosing(frames):
                async for frame in frames:
                    yield frame
        except Conflict as conflict:
            # gRPC's asyncio client loses a call's status if it is writing when that arrives.
            yield TunnelFrame(failure=str(conflict))
            raise

    async def ForwardPort(
        self, request: pb.ForwardPortRequest, context: Context
    ) -> AsyncIterator[pb.ForwardPortResponse]:
        async with aclosing(self._tunnels.forward(current_caller(), request)) as answers:
            async for answer in answers:
                yield answer


class AgentTunnelService(AgentTunnelServiceServicer):
    def __init__(self, relay: TunnelRelay) -> None:
        self._relay = relay

    async def WatchTunnelRequests(
        self, request: pb.WatchTunnelRequestsRequest, context: Context
    ) -> AsyncIterator[pb.TunnelRequest]:
        with self._relay.serve(calling_agent(request.cluster, request.node)) as requests:
            while True:
                yield REQUESTS.to_proto((await requests.next()).request)

    async def ServeTunnel(
        self, request_iterator: AsyncIterator[TunnelFrame], context: Context
    ) -> AsyncIterator[TunnelFrame]:
        incoming = aiter(request_iterator)
        first = await anext(incoming, TunnelFrame())
        if not first.request:
            raise Invalid("request", "must be the first frame of a stream")
        tunnel = self._relay.unanswered(first.request)
        current_caller().check_cluster(tunnel.pod.attempt.cluster)
        tunnel.agent_stream.set_result(current_stream())
        async with aclosing(tunnel.for_agent(incoming)) as frames:
            async for frame in frames:
                yield frame
