"""Moves files between this agent and the dispatcher, on connections apart from the agent's stream."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NoReturn, TypeVar

import grpc

from agent.concurrency import race
from dispatcher.api.connection import Endpoint
from dispatcher.api.errors import LimitReached, Unauthenticated, Unavailable, refusal_from_error, was_answered
from dispatcher.model.errors import Conflict
from dispatcher.model.wording import duration_text, joined
from dispatcher.transfer.transport import Transport

_Result = TypeVar("_Result")

# How many of each kind run at once. They do not share places, so that no save has to wait for a fetch.
_AT_ONCE = {"fetch": 4, "save": 8, "logs": 2}
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
_TICK_SECONDS = 0.25


class Transfers:
    def __init__(self) -> None:
        self.disconnected = asyncio.Event()
        self.disconnected.set()
        self._connected = asyncio.Event()
        self._endpoint: Endpoint | None = None
        self._places = {kind: asyncio.Semaphore(most) for kind, most in _AT_ONCE.items()}

    async def serve(self, endpoint: Endpoint) -> None:
        """Runs for as long as the agent's stream is connected to this endpoint."""
        self._endpoint = endpoint
        self._connected.set()
        self.disconnected.clear()
        try:
            await asyncio.Event().wait()
        finally:
            self._endpoint = None
            self._connected.clear()
            self.disconnected.set()

    @asynccontextmanager
    async def transport(self, kind: str) -> AsyncIterator[Transport]:
        """Waits for a connection for a thread to use. Leaving the block makes that thread's calls fail."""
        async with self._places[kind]:
            while not (endpoint := self._endpoint):
                await self._connected.wait()
            with endpoint.channel() as channel:
                yield _OneConnection(endpoint, channel)

    async def keep_trying(
        self,
        work: Callable[[], Awaitable[_Result]],
        tell: Callable[[str], None] = lambda cause: None,
        seconds: float | None = None,
    ) -> _Result:
        """Repeats the work while it fails for a cause that may pass, and tells that cause.

        It raises `Conflict` after `seconds`. Only connected time counts, as in the dispatcher's deadlines.
        """
        results: list[_Result] = []
        cause = ""

        async def tries() -> None:
            nonlocal cause
            pause = _FIRST_PAUSE
            while not results:
                try:
                    results.append(await work())
                # A revoked token ends this agent too. The next one goes on, so the job must not be failed.
                except (Unavailable, LimitReached, Unauthenticated) as error:
                    tell(cause := str(error))
                    await asyncio.sleep(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE)

        async def deadline(allowed: float) -> NoReturn:
            for _ in range(max(1, round(allowed / _TICK_SECONDS))):
                await self._connected.wait()
                await asyncio.sleep(_TICK_SECONDS)
            raise Conflict(joined(f"the {duration_text(allowed)} that it may take ran out", cause))

        await race(tries(), *([] if seconds is None else [deadline(seconds)]))
        return results[0]


class _OneConnection(Transport):
    def __init__(self, endpoint: Endpoint, channel: grpc.Channel) -> None:
        self._route = endpoint, channel

    def route(self) -> tuple[Endpoint, grpc.Channel]:
        return self._route

    def failed(self, endpoint: Endpoint, error: grpc.RpcError) -> None:
        if was_answered(error) or error.code() in (grpc.StatusCode.UNIMPLEMENTED, grpc.StatusCode.INTERNAL):
            raise refusal_from_error(error) from None
        raise Unavailable("the connection to the dispatcher broke") from None

    def succeeded(self) -> None:
        pass
