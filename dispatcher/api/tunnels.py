"""One end of a tunnel, as callers and agents both hold it. `tunnels.proto` describes the frames."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Self

import grpc

from dispatcher.api.messages import MessageMap
from dispatcher.api.v1 import tunnels_pb2 as pb
from dispatcher.api.v1.tunnels_pb2 import TunnelFrame
from dispatcher.model.errors import Conflict
from dispatcher.model.tunnels import Command, TunnelRequest

COMMANDS = MessageMap(Command, pb.Command)
REQUESTS = MessageMap(TunnelRequest, pb.TunnelRequest)

MAX_DATA_BYTES = 64 * 2**10
_WINDOW = 2**20
_FRAME_COST = 256  # Each frame counts as this many more bytes, or a window could hold a million frames.
_ACKNOWLEDGE_AT = _WINDOW // 4

TunnelCall = grpc.aio.StreamStreamCall[TunnelFrame, TunnelFrame]


def pieces(data: bytes) -> Iterator[bytes]:
    return (data[start : start + MAX_DATA_BYTES] for start in range(0, len(data), MAX_DATA_BYTES))


async def write_frame(call: TunnelCall, frame: TunnelFrame) -> None:
    """Does nothing if the call has ended. Reading from it then says why."""
    with suppress(asyncio.InvalidStateError, grpc.aio.AioRpcError):
        await call.write(frame)


class Window:
    """The flow control of one end, without I/O."""

    def __init__(self) -> None:
        self._credit = _WINDOW
        self._received = 0  # The cost of the frames that have arrived and are not acknowledged.
        self._taken = 0  # The part of that which has been dealt with.

    def spend(self, frame: TunnelFrame) -> bool:
        """Returns False, and spends nothing, if the frame must wait for an acknowledgement."""
        if (cost := _cost(frame)) > self._credit:
            return False
        self._credit -= cost
        return True

    def arrived(self, frame: TunnelFrame) -> None:
        """Raises `Conflict` for a failure, and for a frame that the window does not allow."""
        if frame.HasField("failure"):
            raise Conflict(frame.failure)
        self._credit += frame.taken
        self._received += _cost(frame)
        if self._received > _WINDOW:
            raise Conflict("the other end of the tunnel sent more than was acknowledged")

    def take(self, frame: TunnelFrame) -> TunnelFrame | None:
        """Notes that a frame has been dealt with, and returns an acknowledgement if one is due."""
        self._taken += _cost(frame)
        if self._taken < _ACKNOWLEDGE_AT:
            return None
        taken, self._taken = self._taken, 0
        self._received -= taken
        return TunnelFrame(taken=taken)


def _cost(frame: TunnelFrame) -> int:
    counts = frame.WhichOneof("body") in ("data", "error_data", "resize")
    return _FRAME_COST + len(frame.data) + len(frame.error_data) if counts else 0


class Tunnel:
    """Any task may send, and one may receive. Leaving the `async with` block hangs up."""

    def __init__(self, call: TunnelCall) -> None:
        self._call = call
        self._window = Window()
        self._credited = asyncio.Event()
        self._writing = asyncio.Lock()
        self._frames: asyncio.Queue[TunnelFrame | Exception] = asyncio.Queue()
        self._reading = asyncio.create_task(self._read())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._call.cancel()
        self._reading.cancel()

    async def ended(self) -> None:
        """Returns when the call has ended. Frames may still wait to be received."""
        await asyncio.wait([self._reading])

    async def send(self, frame: TunnelFrame) -> None:
        """Waits for a slow reader. Once the call has ended it does nothing, and `receive` says why."""
        while not (self._reading.done() or self._window.spend(frame)):
            self._credited.clear()
            await self._credited.wait()
        await asyncio.shield(self._write(frame))  # gRPC cancels the whole call if a write is cancelled.

    async def _write(self, frame: TunnelFrame) -> None:
        async with self._writing:
            await write_frame(self._call, frame)

    async def send_data(self, data: bytes, *, error: bool = False) -> None:
        for piece in pieces(data):
            await self.send(TunnelFrame(error_data=piece) if error else TunnelFrame(data=piece))

    async def receive(self) -> TunnelFrame:
        """Raises the call's error after the last frame. Deal with one frame before asking for the next."""
        frame = await self._frames.get()
        if isinstance(frame, Exception):
            self._frames.put_nowait(frame)
            raise frame
        if acknowledgement := self._window.take(frame):
            await self.send(acknowledgement)
        return frame

    async def _read(self) -> None:
        data_ended = False
        try:
            async for frame in self._call:
                self._window.arrived(frame)
                if frame.HasField("taken"):
                    self._credited.set()
                elif not (data_ended and frame.HasField("end_of_data")):
                    # The end of the data uses none of the window, so only one such frame is kept.
                    data_ended |= frame.HasField("end_of_data")
                    self._frames.put_nowait(frame)
            raise Conflict("the tunnel was closed")
        except (grpc.aio.AioRpcError, Conflict) as error:
            self._frames.put_nowait(error)
        finally:
            self._credited.set()
