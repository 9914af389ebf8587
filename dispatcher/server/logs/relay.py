"""Where a reader of logs meets the agent that has them. Between the two lies one piece of output."""

from __future__ import annotations

import asyncio
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dispatcher.api.errors import LimitReached
from dispatcher.model.errors import NotFound
from dispatcher.model.logs import MAX_READERS_OF_CLUSTER, LogRequest, Output
from dispatcher.server.rpc.interceptor import Stream

READER_LEFT = "nobody waits for these logs any more"


class Supply:
    """The answer to one request, as it comes in."""

    def __init__(self, cluster: str, request: LogRequest, news: asyncio.Event) -> None:
        self.id = secrets.token_hex(16)
        self.cluster = cluster
        self.request = request
        self.stream: Stream | None = None  # once the agent has called
        self.ended = False
        self.whole: bool | None = None  # the agent's last word; None if it had none
        self._news = news
        self._output: Output | None = None
        self._taken = asyncio.Event()

    async def give(self, output: Output) -> None:
        """Returns once the reader has it."""
        self._output = output
        self._taken.clear()
        self._news.set()
        await self._taken.wait()

    def take(self) -> Output | None:
        output, self._output = self._output, None
        self._taken.set()
        return output

    def end(self) -> None:
        self.ended = True
        self._news.set()


class Supplier:
    """An agent that waits for requests."""

    def __init__(self) -> None:
        self.unasked: dict[Supply, None] = {}
        self.news = asyncio.Event()

    async def next(self) -> Supply:
        while not self.unasked:
            self.news.clear()
            await self.news.wait()
        supply = next(iter(self.unasked))
        del self.unasked[supply]
        return supply


class Suppliers:
    def __init__(self) -> None:
        self._suppliers: dict[str, list[Supplier]] = {}  # by cluster, oldest first
        self._arrived = asyncio.Event()
        self._supplies: dict[str, Supply] = {}  # by id
        self._readers: Counter[str] = Counter()  # by cluster

    @contextmanager
    def serve(self, cluster: str) -> Iterator[Supplier]:
        supplier = Supplier()
        self._suppliers.setdefault(cluster, []).append(supplier)
        self._arrived.set()
        self._arrived = asyncio.Event()
        try:
            yield supplier
        finally:
            self._suppliers[cluster].remove(supplier)
            if not self._suppliers[cluster]:
                del self._suppliers[cluster]

    async def reach(self, cluster: str, most_seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(most_seconds):
                while cluster not in self._suppliers:
                    await self._arrived.wait()
        return cluster in self._suppliers

    @contextmanager
    def ask(self, cluster: str, request: LogRequest, news: asyncio.Event) -> Iterator[Supply]:
        """Straight after `reach` has said yes. `news` is set whenever the supply has something new."""
        if self._readers[cluster] >= MAX_READERS_OF_CLUSTER:
            raise LimitReached(
                f"{MAX_READERS_OF_CLUSTER} logs of the cluster {cluster!r} are being read, the limit"
            )
        supply, supplier = Supply(cluster, request, news), self._suppliers[cluster][-1]
        self._supplies[supply.id] = supply
        self._readers[cluster] += 1
        supplier.unasked[supply] = None
        supplier.news.set()
        try:
            yield supply
        finally:
            del self._supplies[supply.id]
            self._readers[cluster] -= 1
            supplier.unasked.pop(supply, None)
            if supply.stream and supply.whole is None:
                supply.stream.end(NotFound(READER_LEFT))

    def unanswered(self, id: str) -> Supply:
        supply = self._supplies.get(id)
        if supply is None or supply.stream:
            raise NotFound(READER_LEFT)
        return supply
