"""A connection to a port of a local pod.

Local pods share the machine's network with other people's pods and with its own services. So a tunnel
reaches only an address on which one of the pod's own processes listens.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import psutil

from agent.concurrency import in_own_thread
from agent.tunnels.source import TunnelTarget
from dispatcher.api.tunnels import MAX_DATA_BYTES
from dispatcher.model.errors import Conflict

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_FLUSH_SECONDS = 30.0


@asynccontextmanager
async def connect_to_port(supervisor: int, pod: str, port: int) -> AsyncIterator[TunnelTarget]:
    host = await in_own_thread(_listening_address, supervisor, port)
    if host is None:
        raise Conflict(f"nothing in the pod {pod} listens on port {port}")
    reader, writer = await asyncio.open_connection(host, port)
    try:
        yield _Connection(reader, writer)
        writer.close()
        with suppress(OSError):
            await asyncio.wait_for(writer.wait_closed(), _FLUSH_SECONDS)
    finally:
        writer.transport.abort()


def _listening_address(supervisor: int, port: int) -> str | None:
    with suppress(psutil.Error):
        for process in psutil.Process(supervisor).children(recursive=True):
            with suppress(psutil.Error):
                for each in process.net_connections("tcp"):
                    if each.status == psutil.CONN_LISTEN and each.laddr and each.laddr.port == port:
                        return _LOOPBACK_FOR.get(each.laddr.ip, each.laddr.ip)
    return None


class _Connection(TunnelTarget):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._input_ended = asyncio.Event()

    async def output(self) -> AsyncIterator[tuple[bytes, bool]]:
        with suppress(OSError):
            while data := await self._reader.read(MAX_DATA_BYTES):
                yield data, False
            yield b"", False
            await self._input_ended.wait()

    async def write(self, data: bytes) -> None:
        try:
            if not self._input_ended.is_set():
                self._writer.write(data)
                await self._writer.drain()
        except OSError:
            self._input_ended.set()

    async def close_input(self) -> None:
        self._input_ended.set()
        with suppress(OSError):
            self._writer.write_eof()
