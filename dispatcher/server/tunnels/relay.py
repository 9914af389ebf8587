"""Passes a tunnel's frames between its caller and its agent. One frame is buffered in each direction."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from dispatcher.api.tunnels import MAX_DATA_BYTES
from dispatcher.api.v1.tunnels_pb2 import ChosenPod, TunnelFrame
from dispatcher.model.errors import Conflict, Invalid, NotFound
from dispatcher.model.tunnels import TunnelRequest
from dispatcher.server.agents.requests import RequestQueue, RequestQueues
from dispatcher.server.rpc.calls import StreamingCall
from dispatcher.server.tunnels.pods import WatchedPod

_CALLER_LEFT = "nobody waits for this tunnel any more"
_ANSWER_SECONDS = 10.0
_QUIET_SECONDS = 5.0  # how long to wait for more output once the pod has ended
_MAX_FRAME_BYTES = MAX_DATA_BYTES + 16
_FROM_CALLER = ("data", "end_of_data", "resize", "taken")
_LAST = ("exit_code", "failure")
_FROM_AGENT = ("data", "error_data", "end_of_data", "taken", *_LAST)


class RelayedTunnel:
    def __init__(self, pod: WatchedPod, request: TunnelRequest) -> None:
        self.pod = pod
        self.request = replace(
            request,
            id=secrets.token_hex(16),
            attempt=pod.attempt.id,
            serial=pod.serial,
            container=pod.container,
        )
        self.agent_stream: asyncio.Future[StreamingCall] = asyncio.Future()
        self._to_agent: asyncio.Queue[TunnelFrame] = asyncio.Queue(1)
        self._to_caller: asyncio.Queue[TunnelFrame] = asyncio.Queue(1)
        self.opened = TunnelFrame(opened=ChosenPod(job=pod.job_id, pod=pod.name))
        self._disconnected = f"the connection to the agent of {pod.agent} has ended"
        self._passed = 0  # how many frames the caller has been sent

    async def for_agent(self, incoming: AsyncIterator[TunnelFrame]) -> AsyncGenerator[TunnelFrame, None]:
        """Yields the caller's frames, until the agent's call is ended."""
        reader = asyncio.create_task(self._read_agent(incoming))
        try:
            yield self.opened
            while True:
                yield await self._to_agent.get()
        finally:
            if reader.cancel():
                self._fail(self._disconnected)

    async def for_caller(
        self, incoming: AsyncIterator[TunnelFrame], stream: StreamingCall
    ) -> AsyncGenerator[TunnelFrame, None]:
        """Yields the agent's frames up to the exit code, or raises the failure."""
        helpers = [
            asyncio.create_task(self._read_caller(incoming, stream)),
            asyncio.create_task(self._fail_after_pod()),
        ]
        try:
            while not (frame := await self._to_caller.get()).HasField("failure"):
                self._passed += 1
                yield frame
                if frame.HasField("exit_code"):
                    return
            raise Conflict(frame.failure)
        finally:
            for helper in helpers:
                helper.cancel()

    def close(self) -> None:
        if self.agent_stream.done():
            self.agent_stream.result().end(NotFound(_CALLER_LEFT))

    async def _read_caller(self, incoming: AsyncIterator[TunnelFrame], stream: StreamingCall) -> None:
        async for frame in incoming:
            if frame.ByteSize() > _MAX_FRAME_BYTES:
                stream.end(Invalid("data", f"is over the limit of {MAX_DATA_BYTES:,} bytes in one frame"))
                return
            if frame.WhichOneof("body") in _FROM_CALLER:
                await self._to_agent.put(frame)

    async def _read_agent(self, incoming: AsyncIterator[TunnelFrame]) -> None:
        async for frame in incoming:
            if frame.ByteSize() > _MAX_FRAME_BYTES:
                break
            if (body := frame.WhichOneof("body")) in _FROM_AGENT:
                await self._to_caller.put(frame)
                if body in _LAST:
                    return
        self._fail(self._disconnected)

    def _fail(self, why: str) -> None:
        """The failure goes ahead of any frame that the caller has yet to take."""
        while not self._to_caller.empty():
            self._to_caller.get_nowait()
        self._to_caller.put_nowait(TunnelFrame(failure=why))

    async def _fail_after_pod(self) -> None:
        """An agent may never learn of the command's end, as when a Kubernetes node dies."""
        await self.pod.gone.wait()
        passed = None
        while passed != self._passed:
            passed = self._passed
            await asyncio.sleep(_QUIET_SECONDS)
        self._fail(self.pod.ending)


class TunnelRelay(RequestQueues[RelayedTunnel]):
    def __init__(self) -> None:
        super().__init__()
        self._tunnels: dict[str, RelayedTunnel] = {}  # by id

    @asynccontextmanager
    async def open(
        self, agent: RequestQueue[RelayedTunnel], pod: WatchedPod, request: TunnelRequest
    ) -> AsyncIterator[RelayedTunnel]:
        """Enters the block once the agent has answered. Leaving it ends the agent's call."""
        tunnel = RelayedTunnel(pod, request)
        self._tunnels[tunnel.request.id] = tunnel
        agent.add(tunnel)
        try:
            await asyncio.wait([tunnel.agent_stream], timeout=_ANSWER_SECONDS)
            if not tunnel.agent_stream.done():
                raise Conflict(f"the agent of {pod.agent} did not answer; try again")
            yield tunnel
        finally:
            agent.discard(tunnel)
            del self._tunnels[tunnel.request.id]
            tunnel.close()

    def unanswered(self, id: str) -> RelayedTunnel:
        tunnel = self._tunnels.get(id)
        if tunnel is None or tunnel.agent_stream.done():
            raise NotFound(_CALLER_LEFT)
        return tunnel
