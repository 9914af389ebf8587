"""Opens tunnels for the commands that stream: `exec`, `run -it` and `port-forward`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import grpc

from dispatcher.api.tunnels import Tunnel
from dispatcher.api.v1.tunnels_pb2 import ChosenPod, ForwardPortRequest, ForwardPortResponse, TunnelFrame
from dispatcher.api.v1.tunnels_pb2_grpc import TunnelServiceStub
from dispatcher.client.executing import pause_before_reopening, why_broken
from dispatcher.client.retrying import Retry, Routes
from dispatcher.client.watching import OUTAGE_SECONDS

_RESTART_SECONDS = 15.0  # How long a forwarded port waits for a dispatcher that has gone.


class Tunnels:
    def __init__(self, routes: Routes[grpc.aio.Channel], retry_for: float) -> None:
        self._routes = routes
        self._retry_for = retry_for

    @asynccontextmanager
    async def open(self, first: TunnelFrame) -> AsyncIterator[tuple[Tunnel, ChosenPod]]:
        """Enters the block once the pod's agent has answered."""
        # An interactive job may wait in its queue for hours, and through restarts of the dispatcher.
        retry = Retry(self._routes, self._retry_for)
        while True:
            await self._routes.renew_login()
            call = TunnelServiceStub(retry.channel).OpenTunnel(metadata=retry.endpoint.metadata())
            async with Tunnel(call) as tunnel:
                try:
                    await tunnel.send(first)
                    while (frame := await tunnel.receive()).waiting:
                        retry.restart(OUTAGE_SECONDS)
                except grpc.RpcError as error:
                    await asyncio.sleep(pause_before_reopening(retry, error))
                    continue
                try:
                    yield tunnel, frame.opened
                except grpc.RpcError as error:
                    raise why_broken(error) from None
                return

    async def forward(
        self, job: str, pod: str, port: int, on_allowed: Callable[[ForwardPortResponse], object]
    ) -> None:
        """Keeps the port open until that is refused. `on_allowed` gets a new id after each outage."""
        retry = Retry(self._routes, self._retry_for)
        request = ForwardPortRequest(job=job, pod=pod, port=port)
        while True:
            await self._routes.renew_login()
            call = TunnelServiceStub(retry.channel).ForwardPort(request, metadata=retry.endpoint.metadata())
            try:
                async for allowed in call:
                    request.job, request.pod = allowed.chosen.job, allowed.chosen.pod
                    retry.restart(_RESTART_SECONDS)
                    on_allowed(allowed)
            except grpc.RpcError as error:
                await asyncio.sleep(pause_before_reopening(retry, error))
            finally:
                call.cancel()
