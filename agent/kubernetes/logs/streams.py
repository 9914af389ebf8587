"""Opens containers' logs through the API server's pods/log endpoint."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import aiohttp

from agent.kubernetes.api.client import ApiClient
from agent.kubernetes.api.resources import PODS
from agent.kubernetes.cache.pods import LivePod
from agent.kubernetes.logs.lines import Piece, StampedLines, since
from dispatcher.model.logs import MAX_CHUNK_BYTES, natural_order

_OPENED_AT_ONCE = 32
_MAX_FOLLOWED = 500  # Each followed log holds a connection, and a process may be limited to 1,024 open files.
_MAX_ARCHIVED = 200
_SILENCE_SECONDS = 20.0


@dataclass(frozen=True, slots=True)
class ContainerInstance:
    """A container between two restarts. One log spans all restarts and all pods of the same booking."""

    uid: str
    container: str
    restarts: int
    pod: LivePod = field(compare=False)
    running: bool = field(compare=False)


def instances_by_log(pods: Iterable[LivePod]) -> dict[str, list[ContainerInstance]]:
    """Groups the container instances by log name, with the logs in order and the oldest instance first."""
    found: dict[str, list[ContainerInstance]] = {}
    for pod in sorted(pods, key=lambda p: (natural_order(p.booking), not p.finished, p.created, p.name)):
        for each in pod.started if pod.booking else ():
            name = f"{pod.booking}/{each.name}" if pod.containers > 1 else pod.booking
            found.setdefault(name, []).append(
                ContainerInstance(
                    uid=pod.uid, container=each.name, restarts=each.restarts, pod=pod, running=each.running
                )
            )
    return found


class KubeletError(Exception):
    """The kubelet began to answer, and then could not read the log."""


class LogStreams:
    def __init__(self, client: ApiClient, most_followed: int = _MAX_FOLLOWED) -> None:
        self._most_followed = most_followed
        self._client = client
        self._openings = asyncio.Semaphore(_OPENED_AT_ONCE)
        self._followed = 0

    @cached_property
    def for_archives(self) -> LogStreams:
        """Streams with limits of their own, so that keeping logs leaves room for people to read them."""
        return LogStreams(self._client, _MAX_ARCHIVED)

    @contextmanager
    def follow_slot(self) -> Iterator[bool]:
        """Yields whether another log may be followed, and holds that slot until the block ends."""
        granted = self._followed < self._most_followed
        self._followed += granted
        try:
            yield granted
        finally:
            self._followed -= granted

    @asynccontextmanager
    async def open(
        self,
        instance: ContainerInstance,
        after: int,
        tail: int | None,
        follow_until: Callable[[], bool] | None,
    ) -> AsyncIterator[AsyncIterator[list[Piece]]]:
        """A followed log ends when its container does, or when it is idle and `follow_until` is true."""
        query = {"container": instance.container, "timestamps": "true"}
        if follow_until:
            query["follow"] = "true"
        if after:
            query["sinceTime"] = since(after)
        elif tail is not None:
            query["tailLines"] = str(tail)
        async with AsyncExitStack() as stack:
            async with self._openings:
                path = f"{PODS.path(instance.pod.namespace, instance.pod.name)}/log"
                content = await stack.enter_async_context(self._client.stream(path, query))
            yield _pieces(content, after, follow_until or (lambda: True))


async def _pieces(
    content: aiohttp.StreamReader, after: int, should_end: Callable[[], bool]
) -> AsyncIterator[list[Piece]]:
    lines = StampedLines()
    while True:
        try:
            async with asyncio.timeout(_SILENCE_SECONDS):
                data = await content.read(MAX_CHUNK_BYTES)
        except TimeoutError:
            if should_end():
                raise
            continue
        yield [piece for piece in lines.feed(data) if piece[1] > after]
        if not data:
            break
        await asyncio.sleep(0)  # A read that finds data waiting does not yield to other tasks.
    if lines.kubelet_error:
        raise KubeletError(lines.kubelet_error)
