"""Serves tunnels into pods, on a connection apart from the agent's stream and from its logs."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

import grpc

from agent.concurrency import race
from agent.tunnels.source import TunnelSource, TunnelTarget
from dispatcher.api.connection import Endpoint
from dispatcher.api.tunnels import REQUESTS, Tunnel
from dispatcher.api.v1.tunnels_pb2 import TunnelFrame, WatchTunnelRequestsRequest
from dispatcher.api.v1.tunnels_pb2_grpc import AgentTunnelServiceStub
from dispatcher.model.agents import AgentId
from dispatcher.model.errors import Refusal
from dispatcher.model.tunnels import MAX_TERMINAL_CELLS, TunnelRequest

if TYPE_CHECKING:
    from dispatcher.api.v1.tunnels_pb2_grpc import AgentTunnelServiceAsyncStub

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_LONGEST_FAILURE = 2_000


class TunnelServer:
    def __init__(self, agent: AgentId, source: TunnelSource) -> None:
        self._watch = WatchTunnelRequestsRequest(cluster=agent.cluster, node=agent.node)
        self._source = source

    async def serve(self, endpoint: Endpoint) -> NoReturn:
        """Runs until it is cancelled. The agent's stream, not this, detects a dead dispatcher."""
        async with endpoint.async_channel() as channel, asyncio.TaskGroup() as answers:
            stub = AgentTunnelServiceStub(channel)
            while True:
                with suppress(grpc.aio.AioRpcError):
                    async for request in stub.WatchTunnelRequests(self._watch, metadata=endpoint.metadata()):
                        answers.create_task(self._answer(stub, endpoint, REQUESTS.from_proto(request)))
                await asyncio.sleep(_RETRY_SECONDS)

    async def _answer(
        self, stub: AgentTunnelServiceAsyncStub, endpoint: Endpoint, asked: TunnelRequest
    ) -> None:
        async with Tunnel(stub.ServeTunnel(metadata=endpoint.metadata())) as tunnel:
            await tunnel.send(TunnelFrame(request=asked.id))
            with suppress(grpc.aio.AioRpcError, Refusal):
                # A request that comes late must not start a command whose caller was told that it failed.
                await tunnel.receive()
                await race(self._serve_one(tunnel, asked), tunnel.ended())

    async def _serve_one(self, tunnel: Tunnel, asked: TunnelRequest) -> None:
        try:
            async with self._source.open(asked) as target:
                await race(_pass_output(target, tunnel), _pass_input(tunnel, target))
            last = TunnelFrame(exit_code=target.exit_code)
        except grpc.aio.AioRpcError:
            return
        except Exception as error:
            if not isinstance(error, Refusal | OSError):
                log.exception("a tunnel into attempt %s failed", asked.attempt)
            last = TunnelFrame(failure=str(error)[:_LONGEST_FAILURE])
        await tunnel.send(last)
        await tunnel.ended()  # The dispatcher ends the call. Ending it here could drop output in flight.


async def _pass_output(target: TunnelTarget, tunnel: Tunnel) -> None:
    async for data, error in target.output():
        await (tunnel.send_data(data, error=error) if data else tunnel.send(TunnelFrame(end_of_data=True)))


async def _pass_input(tunnel: Tunnel, target: TunnelTarget) -> NoReturn:
    while True:
        frame = await tunnel.receive()
        match frame.WhichOneof("body"):
            case "data":
                await target.write(frame.data)
            case "end_of_data":
                await target.close_input()
            case "resize":
                rows, columns = (
                    min(n, MAX_TERMINAL_CELLS) for n in (frame.resize.rows, frame.resize.columns)
                )
                await target.resize(rows, columns)
