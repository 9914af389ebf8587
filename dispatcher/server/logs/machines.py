"""Reads an attempt's logs from several agents, on a cluster whose nodes each have their own."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from dispatcher.model.jobs import Attempt
from dispatcher.model.logs import LogChunk

_Chunks = AsyncGenerator[LogChunk, None]


def nodes_of(attempt: Attempt, log: str) -> list[str]:
    """The machines that may have that log, or any if it is empty, in the order of their pods' ranks."""
    pod, _, node = log.partition("/")
    pods = sorted(attempt.pods, key=lambda each: each.rank)
    nodes = [each.node for each in pods if pod in ("", each.name)]
    if is_elastic(attempt):  # It may have had pods that it no longer lists.
        nodes += attempt.parts.by_node
    return [each for each in dict.fromkeys(nodes) if node in ("", each)]


def is_elastic(attempt: Attempt) -> bool:
    return attempt.terms.gang.min_pods < sum(attempt.terms.gang.whole)


def name_suffix(attempt: Attempt, node: str) -> str:
    """An elastic gang may lose a pod and get it back elsewhere, so its logs are named as `worker-0/NODE`."""
    return f"/{node}" if is_elastic(attempt) else ""


class Interleaved:
    """Passes on the chunks of several sources as they come. It holds at most one chunk of each."""

    def __init__(self, wake: asyncio.Event) -> None:
        """`wake` is set whenever there is something to take, or a source has ended."""
        self._wake = wake
        self._sources: dict[str, asyncio.Task[None]] = {}
        self._chunks: asyncio.Queue[LogChunk] = asyncio.Queue(maxsize=1)

    def __contains__(self, name: str) -> bool:
        return name in self._sources

    def add(self, name: str, chunks: _Chunks) -> None:
        self._sources[name] = asyncio.create_task(self._copy(chunks))
        self._sources[name].add_done_callback(lambda _: self._wake.set())

    def take(self) -> LogChunk | None:
        """Raises the error of any source that has failed."""
        if not self._chunks.empty():
            return self._chunks.get_nowait()
        for source in self._sources.values():
            if source.done():
                source.result()
        return None

    @property
    def ended(self) -> bool:
        return self._chunks.empty() and all(source.done() for source in self._sources.values())

    async def aclose(self) -> None:
        for source in self._sources.values():
            source.cancel()
        await asyncio.gather(*self._sources.values(), return_exceptions=True)

    async def _copy(self, chunks: _Chunks) -> None:
        async with aclosing(chunks):
            async for chunk in chunks:
                await self._chunks.put(chunk)
                self._wake.set()
