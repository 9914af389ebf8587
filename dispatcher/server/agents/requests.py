"""Queues requests for agents. The dispatcher cannot call an agent, so each keeps a call open for them."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

from dispatcher.model.agents import AgentId

_Request = TypeVar("_Request")


class RequestQueue(Generic[_Request]):
    """The requests that have yet to be sent to one agent."""

    def __init__(self) -> None:
        self._unsent: dict[_Request, None] = {}
        self._wake = asyncio.Event()

    def add(self, request: _Request) -> None:
        self._unsent[request] = None
        self._wake.set()

    def discard(self, request: _Request) -> None:
        self._unsent.pop(request, None)

    async def next(self) -> _Request:
        while not self._unsent:
            self._wake.clear()
            await self._wake.wait()
        request = next(iter(self._unsent))
        del self._unsent[request]
        return request


class RequestQueues(Generic[_Request]):
    """A queue for each open call. An agent's newest call gets its requests."""

    def __init__(self) -> None:
        self._queues: dict[AgentId, list[RequestQueue[_Request]]] = {}  # oldest first
        self._arrived = asyncio.Event()

    @contextmanager
    def serve(self, agent: AgentId) -> Iterator[RequestQueue[_Request]]:
        """Registers an agent's call until the block ends."""
        queue: RequestQueue[_Request] = RequestQueue()
        self._queues.setdefault(agent, []).append(queue)
        self._arrived.set()
        self._arrived = asyncio.Event()
        try:
            yield queue
        finally:
            self._queues[agent].remove(queue)
            if not self._queues[agent]:
                del self._queues[agent]

    def of(self, agent: AgentId) -> RequestQueue[_Request]:
        """Call this straight after `wait_for_agent` has returned True, with no await between them."""
        return self._queues[agent][-1]

    async def wait_for_agent(self, agent: AgentId, timeout_seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                while agent not in self._queues:
                    await self._arrived.wait()
        return agent in self._queues
