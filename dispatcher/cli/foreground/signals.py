"""The signals that ask a command to stop."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

SIGNALLED = 128  # A shell reports death by a signal as this plus the signal's number.

_Result = TypeVar("_Result")


class Signalled(Exception):
    def __init__(self, number: int) -> None:
        self.exit_code = SIGNALLED + number


def on_stop_signals(stop: Callable[[int], object]) -> None:
    """Makes the running event loop call `stop` with the signal's number."""
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, stop, number)
    # Under `nohup`, SIGHUP is ignored and must stay so.
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        loop.add_signal_handler(signal.SIGHUP, stop, signal.SIGHUP)


async def until_stop_signal(work: Coroutine[Any, Any, _Result]) -> _Result:
    """A signal cancels the work, and `Signalled` is raised once that has cleaned up."""
    task, received = asyncio.create_task(work), []

    def stop(number: int) -> None:
        received.append(number)
        task.cancel()

    on_stop_signals(stop)
    asyncio.get_running_loop().add_signal_handler(signal.SIGQUIT, stop, signal.SIGQUIT)
    await asyncio.wait([task])
    if task.cancelled():
        raise Signalled(received[0])
    return task.result()
