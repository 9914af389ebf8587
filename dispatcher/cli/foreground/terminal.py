"""Joins this process's standard streams, or its terminal, to a command in a pod."""

from __future__ import annotations

import asyncio
import os
import select
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from typing import TypeVar

from dispatcher.api.tunnels import MAX_DATA_BYTES, Tunnel
from dispatcher.api.v1 import tunnels_pb2 as pb
from dispatcher.api.v1.tunnels_pb2 import TunnelFrame
from dispatcher.cli.output.printing import note
from dispatcher.model.tunnels import Command, TerminalSize

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_USUAL_SIZE = TerminalSize(rows=24, columns=80)
# Undoes what a program that was cut off may have left on: the alternate screen, colours, a hidden cursor,
# application keys, mouse reports and bracketed paste.
_RESET_MODES = (
    b"\x1b[?1047l\x1b[0m\x1b[?25h\x1b[?1l\x1b>\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\r\n"
)

_Result = TypeVar("_Result")


def command_for(words: tuple[str, ...], *, stdin: bool, tty: bool) -> Command:
    if tty and stdin and not os.isatty(_STDIN):
        # A terminal would echo the input, alter its bytes, and could not pass on its end.
        note("Standard input is not a terminal, so the command gets none.")
        tty = False
    return Command(words, stdin=stdin, terminal=_size() if tty else None, term=os.environ.get("TERM", ""))


async def attach(tunnel: Tunnel, command: Command, *, output_to_stderr: bool) -> int:
    """Returns the command's exit code. The terminal is as it was, however this ends."""
    stdout = _STDERR if output_to_stderr else _STDOUT
    senders = [_send_input(tunnel)] if command.stdin else []
    senders += [_send_sizes(tunnel, command.terminal)] if command.terminal else []
    tasks = [asyncio.create_task(sender) for sender in senders]
    try:
        with _raw_terminal(stdout) if command.terminal and command.stdin else nullcontext():
            while not (frame := await tunnel.receive()).HasField("exit_code"):
                if frame.data or frame.error_data:
                    await _in_thread(
                        _write, stdout if frame.data else _STDERR, frame.data or frame.error_data
                    )
            return frame.exit_code
    finally:
        for task in tasks:
            task.cancel()


@contextmanager
def _raw_terminal(stdout: int) -> Iterator[None]:
    """Passes every key to the pod, Ctrl-C too. What was typed ahead is kept."""
    saved = termios.tcgetattr(_STDIN)
    tty.setraw(_STDIN, termios.TCSANOW)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            if os.isatty(stdout) and select.select([], [stdout], [], 1)[1]:
                os.write(stdout, _RESET_MODES)
        raise
    finally:
        with suppress(termios.error):  # The terminal may have been closed.
            termios.tcsetattr(_STDIN, termios.TCSANOW, saved)


async def _send_input(tunnel: Tunnel) -> None:
    with suppress(OSError):
        while data := await _read_input():
            await tunnel.send_data(data)
    await tunnel.send(TunnelFrame(end_of_data=True))


async def _read_input() -> bytes:
    """Reads only once there is something, so that no read is left waiting to take the next command's keys."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    try:
        loop.add_reader(_STDIN, readable.set)
    except OSError:  # A file cannot be waited for, and need not be.
        return os.read(_STDIN, MAX_DATA_BYTES)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(_STDIN)
    return os.read(_STDIN, MAX_DATA_BYTES)


async def _send_sizes(tunnel: Tunnel, sent: TerminalSize) -> None:
    resized = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, resized.set)
    while True:
        if (size := _size()) != sent:
            sent = size
            await tunnel.send(TunnelFrame(resize=pb.TerminalSize(rows=size.rows, columns=size.columns)))
        await resized.wait()
        resized.clear()


def _size() -> TerminalSize:
    for descriptor in (_STDIN, _STDOUT, _STDERR):
        with suppress(OSError):
            columns, rows = os.get_terminal_size(descriptor)
            if rows and columns:
                return TerminalSize(rows=rows, columns=columns)
    return _USUAL_SIZE


def _write(descriptor: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # Another program that shares the descriptor has made it non-blocking.
            select.select([], [descriptor], [])


def _in_thread(work: Callable[..., _Result], *arguments: object) -> asyncio.Future[_Result]:
    """Unlike `asyncio.to_thread`, this lets the process exit while a write waits for a full pipe."""
    result: Future[_Result] = Future()
    result.set_running_or_notify_cancel()

    def run() -> None:
        try:
            result.set_result(work(*arguments))
        except OSError as error:
            result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(result)
