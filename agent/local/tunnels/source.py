"""Finds the supervisor of the pod that a tunnel leads to."""

from __future__ import annotations

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from agent.local.attempt import LocalAttempt
from agent.local.records.files import RecordFiles
from agent.local.records.folder import EXEC_SOCKET, Folder
from agent.local.tunnels.command import read_message, run_command
from agent.local.tunnels.port import connect_to_port
from agent.tunnels.source import TunnelSource, TunnelTarget
from dispatcher.model.errors import Conflict
from dispatcher.model.tunnels import TunnelRequest


class LocalTunnels(TunnelSource):
    def __init__(self, files: RecordFiles, attempts: Mapping[str, LocalAttempt]) -> None:
        self._files = files
        self._attempts = attempts

    @asynccontextmanager
    async def open(self, request: TunnelRequest) -> AsyncIterator[TunnelTarget]:
        attempt = self._attempts.get(request.attempt)
        if attempt is None or request.serial not in attempt.record.supervised:
            raise Conflict("the pod is not running")
        if request.container:
            raise Conflict("a pod on a local cluster has no containers; name only the pod")
        with socket.socket(socket.AF_UNIX) as supervisor:
            supervisor.setblocking(False)
            await _connect(supervisor, self._files.attempt(request.attempt).folder, request.serial)
            pid = (await read_message(supervisor))["pid"]
            if request.command:
                async with run_command(supervisor, request.command) as command:
                    yield command
                return
        name = attempt.record.planned[request.serial].name
        async with connect_to_port(pid, name, request.port) as connection:
            yield connection


async def _connect(supervisor: socket.socket, folder: Folder, serial: int) -> None:
    name, opened = f"{serial}{EXEC_SOCKET}", os.open(folder.path, os.O_RDONLY)
    try:
        # A socket's whole path may have only about 100 bytes.
        path = f"/proc/self/fd/{opened}/{name}" if sys.platform == "linux" else folder.file(name)
        await asyncio.get_running_loop().sock_connect(supervisor, path)
    except FileNotFoundError:
        raise Conflict(
            "the pod cannot be entered, since an agent of an earlier release started it, or its records "
            "were deleted or are on a file system without sockets; submit the job again"
        ) from None
    except ConnectionRefusedError:
        raise Conflict("the pod is stopping") from None
    finally:
        os.close(opened)
