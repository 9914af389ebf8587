"""The logs of an attempt's pods. Deleting a pod deletes its logs, so they are copied first."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress

from agent.kubernetes.api.client import ApiError, Unavailable
from agent.kubernetes.cache.pods import LivePod
from agent.kubernetes.logs.archive import LogArchive
from agent.kubernetes.logs.reader import LogReader
from agent.kubernetes.logs.streams import ContainerInstance, KubeletError, LogStreams, instances_by_log
from agent.logs.source import LastLines, LogSource, Send
from dispatcher.model.logs import MAX_TAIL_LINES, MAX_TAILS, LogRequest, LogSegment, Tail

log = logging.getLogger(__name__)

_HOLD_SECONDS = 3.0  # The longest that reading logs may delay the deletion of pods.
_FINAL_OUTPUT_SECONDS = 2.0  # How long to wait for output that is still in flight once the pods are gone.
_RECHECK_SECONDS = 0.01


class AttemptLogs:
    def __init__(self, streams: LogStreams, pods: Callable[[], Sequence[LivePod]]) -> None:
        self._streams = streams
        self._pods = pods
        self._readers: dict[LogReader, bool] = {}  # The value says whether the reader follows the logs.
        self._gone = asyncio.Event()
        self._archive = LogArchive(streams.for_archives, self._gone)
        self._removing = False
        self._known_instances: dict[str, list[ContainerInstance]] | None = (
            None  # Frozen when the removal of the pods begins.
        )
        self._last_lines: dict[str, LastLines] = {}  # Keyed by log name.
        self._captures: dict[str, asyncio.Task[None]] = {}
        self._unsafe: set[str] = set()  # The logs whose capture would fail if their pod were deleted now.

    def note_change(self, gone: bool = False) -> None:
        if gone:
            self._gone.set()
        if not self._removing:
            self._known_instances = None
        for reader in self._readers:
            reader.changed.set()
        self._archive.update({} if gone else self._instances(), self._removing)

    async def read(self, request: LogRequest, send: Send) -> bool:
        in_time = not self._removing
        reader = LogReader(self._streams, self._instances, self._gone, request, send)
        self._readers[reader] = request.follow
        try:
            return await reader.read() and in_time
        finally:
            del self._readers[reader]

    async def before_removal(self, pods: Sequence[LivePod]) -> None:
        """Starts to capture the tails. A running pod's log is followed, to catch its final output."""
        if self._removing:
            return
        self._removing, self._known_instances = True, instances_by_log(pods)
        self.note_change()
        chosen = {
            name: next((r for r in instances[::-1] if r.pod.crashed), instances[-1])
            for name, instances in self._instances().items()
        }
        for name in sorted(chosen, key=lambda name: not chosen[name].pod.crashed)[:MAX_TAILS]:
            self._unsafe.add(name)
            self._captures[name] = asyncio.create_task(self._capture(name, chosen[name]))
        with suppress(TimeoutError):
            async with asyncio.timeout(_HOLD_SECONDS):
                while not self._all_opened():  # noqa: ASYNC110
                    await asyncio.sleep(_RECHECK_SECONDS)

    async def tails(self) -> list[Tail]:
        if not (self._gone.is_set() and self._captures):
            return []
        await asyncio.wait(self._captures.values(), timeout=_FINAL_OUTPUT_SECONDS)
        self._stop_capturing()
        return [tail for name, lines in self._last_lines.items() if (tail := lines.tail(name))]

    async def segments(self) -> AsyncIterator[LogSegment]:
        if self._gone.is_set():
            await self._archive.finish()
            for segment in self._archive.segments():
                yield segment

    def close(self) -> None:
        self._stop_capturing()
        self._archive.close()

    def _stop_capturing(self) -> None:
        for capture in self._captures.values():
            capture.cancel()

    def _all_opened(self) -> bool:
        followers = (reader for reader, follows in self._readers.items() if follows)
        return (
            not self._unsafe and self._archive.all_opened and all(reader.all_opened for reader in followers)
        )

    def _instances(self) -> dict[str, list[ContainerInstance]]:
        if self._known_instances is None:
            self._known_instances = instances_by_log(self._pods())
        return self._known_instances

    async def _capture(self, name: str, instance: ContainerInstance) -> None:
        lines = self._last_lines[name] = LastLines()
        try:
            with self._streams.follow_slot() as granted:
                until = self._gone.is_set if granted and instance.running else None
                # The extra line shows whether the log was longer than its tail.
                async with self._streams.open(instance, 0, MAX_TAIL_LINES + 1, until) as batches:
                    if until:
                        self._unsafe.discard(name)
                    async for pieces in batches:
                        for piece in pieces:
                            lines.add(*piece)
        except (ApiError, Unavailable, KubeletError) as error:
            log.warning("cannot keep the end of the log of pod %s: %s", instance.pod.name, error)
        finally:
            self._unsafe.discard(name)


class KubernetesLogs(LogSource):
    def __init__(self, find: Callable[[str], AttemptLogs | None]) -> None:
        self._find = find

    async def read(self, request: LogRequest, send: Send) -> bool:
        logs = self._find(request.attempt)
        return logs is not None and await logs.read(request, send)

    async def tails(self, attempt: str) -> list[Tail]:
        logs = self._find(attempt)
        return await logs.tails() if logs else []

    async def segments(self, attempt: str) -> AsyncIterator[LogSegment]:
        if logs := self._find(attempt):
            async for segment in logs.segments():
                yield segment
