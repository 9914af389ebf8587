"""Commands in containers and connections to pods' ports, through the API server's WebSockets.

The first byte of each message is the number of a channel, such as standard output.
"""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import aiohttp

from agent.kubernetes.api.client import ApiClient
from agent.kubernetes.api.resources import PODS
from dispatcher.formats.parsing.raw import Json

STDIN, STDOUT, STDERR, _STATUS, _RESIZE, _CLOSE = 0, 1, 2, 3, 4, 255
_PORT_DATA, _PORT_ERROR = 0, 1

_EXEC_PROTOCOL = "v5.channel.k8s.io"  # The first in which standard input can be closed.
_PORT_PROTOCOL = "v4.channel.k8s.io"
_PORT_BYTES = 2  # Each channel of a forwarded port begins with the port's number.
_PING_SECONDS = 20.0
_NOT_FOUND, _NOT_RUNNABLE = 127, 126


class ChannelError(Exception):
    """The command or the connection failed in the cluster, or was cut off."""


class _Channels:
    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket = socket

    async def _send(self, channel: int, data: bytes) -> None:
        with suppress(OSError, aiohttp.ClientError):  # The reader finds out how it ended.
            await self._socket.send_bytes(bytes([channel]) + data)

    async def _messages(self) -> AsyncIterator[tuple[int, bytes]]:
        async for message in self._socket:
            if message.type is aiohttp.WSMsgType.BINARY and len(message.data) > 1:
                yield message.data[0], message.data[1:]


class ContainerCommand(_Channels):
    exit_code: int  # Set once `output` has ended.

    async def write(self, data: bytes) -> None:
        await self._send(STDIN, data)

    async def close_input(self) -> None:
        await self._send(_CLOSE, bytes([STDIN]))

    async def resize(self, rows: int, columns: int) -> None:
        await self._send(_RESIZE, json.dumps({"Width": columns, "Height": rows}).encode())

    async def output(self) -> AsyncIterator[tuple[int, bytes]]:
        """Yields STDOUT or STDERR with some bytes, until the command has exited."""
        async for channel, data in self._messages():
            if channel in (STDOUT, STDERR):
                yield channel, data
            elif channel == _STATUS:
                self.exit_code, problem = _exit_of(json.loads(data))
                if problem:
                    yield STDERR, f"{problem}\n".encode()
                return
        raise ChannelError("the API server closed the connection before the command had ended")


class PortConnection(_Channels):
    """The protocol cannot close only one direction."""

    async def write(self, data: bytes) -> None:
        await self._send(_PORT_DATA, data)

    async def output(self) -> AsyncIterator[bytes]:
        begun = set()
        async for channel, data in self._messages():
            if channel not in begun:
                begun.add(channel)
                data = data[_PORT_BYTES:]
            if data and channel == _PORT_ERROR:
                raise ChannelError(data.decode(errors="replace"))
            if data:
                yield data


@asynccontextmanager
async def exec_in(
    client: ApiClient,
    namespace: str,
    pod: str,
    container: str,
    command: Sequence[str],
    *,
    stdin: bool = False,
    tty: bool = False,
) -> AsyncIterator[ContainerCommand]:
    """Leaving the block closes the command's streams. Kubernetes does not signal the command."""
    streams = {"stdin": stdin, "stdout": True, "stderr": not tty, "tty": tty}
    query = [("container", container), *((name, "true") for name, wanted in streams.items() if wanted)]
    query += [("command", word) for word in command]
    async with _open(client, f"{PODS.path(namespace, pod)}/exec", query, _EXEC_PROTOCOL) as socket:
        yield ContainerCommand(socket)


@asynccontextmanager
async def connect_to(client: ApiClient, namespace: str, pod: str, port: int) -> AsyncIterator[PortConnection]:
    path = f"{PODS.path(namespace, pod)}/portforward"
    async with _open(client, path, [("ports", str(port))], _PORT_PROTOCOL) as socket:
        yield PortConnection(socket)


@asynccontextmanager
async def _open(
    client: ApiClient, path: str, query: Sequence[tuple[str, str]], protocol: str
) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
    async with client.websocket(path, query, protocol) as socket:
        pinging = asyncio.create_task(_keep_pinging(socket))
        try:
            yield socket
        finally:
            pinging.cancel()


async def _keep_pinging(socket: aiohttp.ClientWebSocketResponse) -> None:
    """Keeps proxies from closing a quiet connection. No answer is awaited, as a slow reader delays it."""
    with suppress(OSError, aiohttp.ClientError):
        while True:
            await asyncio.sleep(_PING_SECONDS)
            await socket.ping()


def _exit_of(status: Json) -> tuple[int, str]:
    """Returns the exit code and, for a program that could not be started, the cause."""
    if status.get("status") == "Success":
        return 0, ""
    for cause in status.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"]), ""
    message = status.get("message", "")
    if found := re.search(r'exec: (".*?"): (.*?)(?:: unknown)?$', message):
        missing = "not found" in found[2] or "no such file" in found[2]
        return _NOT_FOUND if missing else _NOT_RUNNABLE, f"cannot run {found[1]}: {found[2]}"
    raise ChannelError(message or "the command failed, and the cluster gave no cause")
