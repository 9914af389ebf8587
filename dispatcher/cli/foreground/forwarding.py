"""The work of `port-forward`: it listens on loopback, and opens a tunnel for each connection."""

from __future__ import annotations

import asyncio
import os
import socket
import sys
from contextlib import suppress

from dispatcher.api.tunnels import MAX_DATA_BYTES, Tunnel
from dispatcher.api.v1.tunnels_pb2 import ForwardPortResponse, TunnelFrame
from dispatcher.cli.connection import RETRY_SECONDS
from dispatcher.cli.foreground.signals import Signalled, until_stop_signal
from dispatcher.cli.output.printing import print_done, warn
from dispatcher.client import AsyncClient, Conflict, Refusal
from dispatcher.client.tunnels import Tunnels

_LOOPBACK = "127.0.0.1"
_BACKLOG = 256


def forward_port(job: str, pod: str, local_port: int, port: int, as_json: bool) -> None:
    """Runs until a signal or a refusal."""

    async def forward(listener: socket.socket) -> None:
        async with AsyncClient(retry_for=RETRY_SECONDS) as client:
            await _Forwarder(client._tunnels, listener, port, as_json).run(job, pod)

    try:
        listener = socket.create_server((_LOOPBACK, local_port), backlog=_BACKLOG)
    except OSError as error:
        raise Conflict(
            f"cannot listen on {_LOOPBACK}:{local_port}: {os.strerror(error.errno or 0)}; "
            f"give another local port, or 0:{port} for any free one"
        ) from None
    try:
        with listener:
            asyncio.run(until_stop_signal(forward(listener)))
    except Signalled as signalled:
        sys.exit(signalled.exit_code)


class _Forwarder:
    def __init__(self, tunnels: Tunnels, listener: socket.socket, port: int, as_json: bool) -> None:
        self._tunnels = tunnels
        self._listener = listener
        self._port = port
        self._as_json = as_json
        self._id = ""
        self._allowed = asyncio.Event()
        self._connections: set[asyncio.Task[None]] = set()
        self._last_problem = ""

    async def run(self, job: str, pod: str) -> None:
        server = await asyncio.start_server(self._accept, sock=self._listener, backlog=_BACKLOG)
        try:
            await self._tunnels.forward(job, pod, self._port, self._allow)
        finally:
            server.close()
            for connection in self._connections:
                connection.cancel()
            await asyncio.gather(*self._connections, return_exceptions=True)

    def _allow(self, allowed: ForwardPortResponse) -> None:
        if not self._id:
            address, chosen = f"{_LOOPBACK}:{self._listener.getsockname()[1]}", allowed.chosen
            print_done(
                f"Forwarding {address} to port {self._port} of {chosen.pod} in {chosen.job}. Ctrl-C ends it.",
                {"address": address, "job": chosen.job, "pod": chosen.pod, "port": self._port},
                self._as_json,
            )
        self._id = allowed.id
        self._allowed.set()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = asyncio.create_task(self._serve(reader, writer))
        self._connections.add(connection)
        connection.add_done_callback(self._connections.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await self._allowed.wait()
            async with self._tunnels.open(TunnelFrame(connect=self._id)) as (tunnel, _):
                sending = asyncio.create_task(_send(reader, tunnel))
                try:
                    await _receive(tunnel, writer)
                finally:
                    sending.cancel()
            self._last_problem = ""
        except Refusal as refusal:
            if str(refusal) != self._last_problem:  # A browser tries many times.
                warn(f"a connection failed: {refusal}")
            self._last_problem = str(refusal)
        except OSError:
            pass  # The program that connected has gone.
        finally:
            writer.close()


async def _send(reader: asyncio.StreamReader, tunnel: Tunnel) -> None:
    with suppress(OSError):
        while data := await reader.read(MAX_DATA_BYTES):
            await tunnel.send_data(data)
    await tunnel.send(TunnelFrame(end_of_data=True))


async def _receive(tunnel: Tunnel, writer: asyncio.StreamWriter) -> None:
    while not (frame := await tunnel.receive()).HasField("exit_code"):
        if frame.end_of_data:
            writer.write_eof()
        elif frame.data:
            writer.write(frame.data)
            await writer.drain()
