"""Shares the event loop between bulk work, such as scheduling, and the calls that people wait for.

A call needs about ten rounds of the loop. If a piece of bulk work ran in each of them, the call would take
ten times as long as a piece. So pieces run one at a time, and pause until the calls under way are answered.
"""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import TypeVar

_PIECE_SECONDS = 0.02
_QUIET_SECONDS = 0.001  # longer than gRPC's own threads take between two steps of a call
_ROUNDS_TO_NOTICE = 3  # how many rounds of the loop a new call takes to reach our code

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Pacer:
    def __init__(self) -> None:
        self._one_at_a_time = asyncio.Lock()
        self._pieces = 0  # how many are running or waiting
        self._worked = 0.0  # the seconds of bulk work since the last pause
        self._urgent = 0
        self._calm = threading.Event()  # set while nothing is urgent
        self._calm.set()
        self._noticed = False

    @property
    def crowded(self) -> bool:
        return self._pieces > 1

    def notice(self) -> None:
        """Notes that a call has made a step, and will soon make another."""
        self._noticed = True

    @contextmanager
    def urgent(self) -> Iterator[None]:
        """Surrounds work for a call that often releases the GIL, and so is very slow beside other work."""
        self._urgent += 1
        self._calm.clear()
        try:
            yield
        finally:
            self._urgent -= 1
            self._noticed = True
            if not self._urgent:
                self._calm.set()

    def wait_until_calm(self, timeout_seconds: float) -> bool:
        """Blocks a background thread while anything is urgent. Returns False if the time ran out."""
        return not self._urgent or self._calm.wait(timeout_seconds)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Surrounds a piece of bulk work. Pieces run in the order in which they asked."""
        self._pieces += 1
        try:
            async with self._one_at_a_time:
                if self._worked >= _PIECE_SECONDS:
                    await self._pause()
                began = time.monotonic()
                try:
                    yield
                finally:
                    self._worked += time.monotonic() - began
        finally:
            self._pieces -= 1

    async def map(self, step: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """Applies the step to each item, in pieces. The first piece waits for no turn."""
        results: list[_Result] = []
        remaining = iter(items)

        def finishes() -> bool:
            ends = time.monotonic() + _PIECE_SECONDS
            for item in remaining:
                results.append(step(item))
                if time.monotonic() > ends:
                    return False
            return True

        finished = finishes()
        while not finished:
            async with self.turn():
                finished = finishes()
        return results

    async def _pause(self) -> None:
        """Calls get as much time as bulk work just had, and no more."""
        ends, self._worked = time.monotonic() + self._worked, 0
        while True:
            self._noticed = False
            for _ in range(_ROUNDS_TO_NOTICE):
                await asyncio.sleep(0)
            await asyncio.sleep(_QUIET_SECONDS)
            if not (self._urgent or self._noticed) or time.monotonic() > ends:
                return
