"""Passes requests for logs to agents, and their output back to readers.

The dispatcher cannot call an agent. So each agent keeps a call open on which it is sent requests, and
answers each request with a new call. Only one piece of output is buffered for each request.
"""

from __future__ import annotations

import asyncio
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from dispatcher.api.errors import LimitReached
from dispatcher.model.agents import AgentId
from dispatcher.model.errors import NotFound
from dispatcher.model.logs import MAX_READERS_OF_CLUSTER, LogRequest, Output
from dispatcher.server.agents.requests import RequestQueues
from dispatcher.server.rpc.calls import StreamingCall

READER_LEFT = "nobody waits for these logs any more"


class LogTransfer:
    """One request for logs, and the agent's answer as it arrives."""

    def __init__(self, cluster: str, request: LogRequest, wake: asyncio.Event) -> None:
        self.id = secrets.token_hex(16)
        self.cluster = cluster
        self.request = request
        self.stream: StreamingCall | None = None  # set once the agent has begun to answer
        self.ended = False
        self.whole: bool | None = None  # whether the agent had the whole log; None until it says
        self._wake = wake
        self._output: Output | None = None
        self._taken = asyncio.Event()

    async def put(self, output: Output) -> None:
        """Offers a piece of output, and returns once the reader has taken it."""
        self._output = output
        self._taken.clear()
        self._wake.set()
        await self._taken.wait()

    def take(self) -> Output | None:
        output, self._output = self._output, None
        self._taken.set()
        return output

    def end(self) -> None:
        self.ended = True
        self._wake.set()


class LogRelay(RequestQueues[LogTransfer]):
    def __init__(self) -> None:
        super().__init__()
        self._transfers: dict[str, LogTransfer] = {}  # by id
        self._readers: Counter[AgentId] = Counter()

    @contextmanager
    def start_transfer(
        self, agent: AgentId, request: LogRequest, wake: asyncio.Event
    ) -> Iterator[LogTransfer]:
        """Queues a request for the agent. `wake` is set whenever the transfer has something new.

        Call this straight after `wait_for_agent` has returned True, with no await between them.
        """
        if self._readers[agent] >= MAX_READERS_OF_CLUSTER:
            raise LimitReached(f"{MAX_READERS_OF_CLUSTER} logs of {agent} are being read, the limit")
        transfer, requests = LogTransfer(agent.cluster, request, wake), self.of(agent)
        self._transfers[transfer.id] = transfer
        self._readers[agent] += 1
        requests.add(transfer)
        try:
            yield transfer
        finally:
            del self._transfers[transfer.id]
            self._readers[agent] -= 1
            requests.discard(transfer)
            if transfer.stream and transfer.whole is None:
                transfer.stream.end(NotFound(READER_LEFT))

    def unanswered(self, id: str) -> LogTransfer:
        transfer = self._transfers.get(id)
        if transfer is None or transfer.stream:
            raise NotFound(READER_LEFT)
        return transfer
