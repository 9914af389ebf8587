"""A command in a local pod. The agent makes its terminal or its pipes, and the pod's supervisor starts it."""

from __future__ import annotations

import asyncio
import json
import os
import socket
import termios
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any

from agent.tunnels.source import TunnelTarget
from dispatcher.api.tunnels import MAX_DATA_BYTES
from dispatcher.model.errors import Conflict
from dispatcher.model.tunnels import Command

# A process that the command left behind may hold its output open. So after the exit, more output is awaited
# only this long, and only as much more is read as the pipes could hold.
_LINGER_SECONDS = 0.5
_LINGER_BYTES = 2 * 2**20
_END_OF_FILE = b"\x04"
_POD_ENDED = "the command was ended with its pod"


async def read_message(supervisor: socket.socket) -> dict[str, Any]:
    """Reads one line. A supervisor sends the next only after it has been sent something."""
    line = b""
    while not line.endswith(b"\n"):
        try:
            part = await asyncio.get_running_loop().sock_recv(supervisor, 4096)
        except ConnectionResetError:
            part = b""
        if not part:
            raise Conflict("the pod has ended")
        line += part
    message: dict[str, Any] = json.loads(line)
    if "problem" in message:
        raise Conflict(message["problem"])
    return message


@asynccontextmanager
async def run_command(supervisor: socket.socket, command: Command) -> AsyncIterator[TunnelTarget]:
    with ExitStack() as ours:
        with ExitStack() as theirs:
            target = _Command(supervisor)
            streams = target.open_streams(command, ours, theirs)
            environment = {"TERM": command.term or "xterm"} if command.terminal else {}
            request = json.dumps({"command": command.words, "environment": environment}).encode() + b"\n"
            socket.send_fds(supervisor, [request[:1]], streams)
        await asyncio.get_running_loop().sock_sendall(supervisor, request[1:])
        yield target


class _Command(TunnelTarget):
    def __init__(self, supervisor: socket.socket) -> None:
        self._supervisor = supervisor
        self._input = ExitStack()
        self._stdin: int | None = None
        self._terminal: int | None = None
        self._outputs: dict[int, bool] = {}  # For each open descriptor, whether it is standard error.

    def open_streams(self, command: Command, ours: ExitStack, theirs: ExitStack) -> list[int]:
        """Returns the command's three descriptors. Each end of each stream is closed by its stack."""

        def keep(own: int, other: int, stack: ExitStack = ours) -> tuple[int, int]:
            stack.callback(os.close, own)
            theirs.callback(os.close, other)
            os.set_blocking(own, False)
            return own, other

        if size := command.terminal:
            self._terminal, terminal = keep(*os.openpty())
            termios.tcsetwinsize(terminal, (size.rows, size.columns))
            self._stdin, self._outputs = self._terminal, {self._terminal: False}
            return [terminal] * 3
        ours.enter_context(self._input)
        stdin, writing = os.pipe()
        self._stdin, _ = keep(writing, stdin, self._input)
        if not command.stdin:
            self._close_pipe()
        (output, stdout), (errors, stderr) = keep(*os.pipe()), keep(*os.pipe())
        self._outputs = {output: False, errors: True}
        return [stdin, stdout, stderr]

    async def output(self) -> AsyncIterator[tuple[bytes, bool]]:
        while self._supervisor.fileno() not in await _ready([*self._outputs, self._supervisor.fileno()]):
            for piece in self._read():
                yield piece
        ending = await read_message(self._supervisor)
        until, left = time.monotonic() + _LINGER_SECONDS, _LINGER_BYTES
        while self._outputs and left > 0:
            for piece in (pieces := self._read()):
                left -= len(piece[0])
                yield piece
            if self._outputs and not pieces and not await _ready(self._outputs, until - time.monotonic()):
                break
        if ending["stopped"]:
            raise Conflict(_POD_ENDED)
        self.exit_code = ending["code"]

    def _read(self) -> list[tuple[bytes, bool]]:
        pieces = []
        for descriptor, is_error in list(self._outputs.items()):
            data = b""
            try:
                # A terminal gives at most 4 KiB at a time, and each frame has its cost.
                while len(data) < MAX_DATA_BYTES:
                    if not (more := os.read(descriptor, MAX_DATA_BYTES - len(data))):
                        raise EOFError
                    data += more
            except BlockingIOError:
                pass
            except (EOFError, OSError):  # A terminal that every process has closed gives an error.
                del self._outputs[descriptor]
            pieces += [(data, is_error)] * bool(data)
        return pieces

    async def write(self, data: bytes) -> None:
        # A terminal that every process has closed is always ready, and may take nothing.
        while data and self._stdin is not None and (self._terminal is None or self._outputs):
            try:
                data = data[os.write(self._stdin, data) :]
            except BlockingIOError:
                await _ready([self._stdin], to_write=True)
            except OSError:
                return

    async def close_input(self) -> None:
        if self._terminal is None:
            self._close_pipe()
        else:
            await self.write(_END_OF_FILE)

    def _close_pipe(self) -> None:
        self._stdin = None
        self._input.close()

    async def resize(self, rows: int, columns: int) -> None:
        if self._terminal is not None:
            with suppress(termios.error):
                termios.tcsetwinsize(self._terminal, (rows, columns))


async def _ready(
    descriptors: Iterable[int], seconds: float | None = None, *, to_write: bool = False
) -> set[int]:
    """Waits until some are ready, and returns those. It returns none if the time runs out."""
    loop, found, woken = asyncio.get_running_loop(), set(), asyncio.Event()
    add, remove = (loop.add_writer, loop.remove_writer) if to_write else (loop.add_reader, loop.remove_reader)

    def note(descriptor: int) -> None:
        found.add(descriptor)
        woken.set()

    with ExitStack() as stack, suppress(TimeoutError):
        for descriptor in descriptors:
            add(descriptor, note, descriptor)
            stack.callback(remove, descriptor)
        async with asyncio.timeout(seconds):
            await woken.wait()
    return found
