"""Copies an attempt's whole logs to a temporary file, since the kubelet rotates and deletes them."""

from __future__ import annotations

import asyncio
import logging
import pickle
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from agent.concurrency import wait_for_event
from agent.kubernetes.api.client import ApiError, Unavailable
from agent.kubernetes.logs.lines import Piece
from agent.kubernetes.logs.streams import ContainerInstance, KubeletError, LogStreams
from dispatcher.model.logs import (
    MAX_KEPT_BYTES,
    MAX_SEGMENT_BYTES,
    MAX_TAIL_BYTES,
    MAX_TAIL_LINES,
    MAX_TAILS,
    LogSegment,
)

log = logging.getLogger(__name__)

_FOLLOW_AFTER_SECONDS = 30.0  # Most jobs have ended by then, and their logs are read only once.
_RETRY_SECONDS = 2.0
_SILENCE_SECONDS = 10.0
_BYTES_IN_MEMORY = 2**16
_BYTES_GATHERED = 8 * 2**20  # Of all logs together, while segments are put together.


@dataclass(slots=True)
class _Log:
    instances: list[ContainerInstance] = field(default_factory=list)  # Those that have yet to be read.
    seen: set[ContainerInstance] = field(default_factory=set)
    changed: asyncio.Event = field(default_factory=asyncio.Event)  # Set when there is a reason to read now.
    task: asyncio.Task[None] | None = None
    opened: ContainerInstance | None = None
    position: int = 0
    size: int = 0
    lines: int = 0


class LogArchive:
    def __init__(self, streams: LogStreams, gone: asyncio.Event) -> None:
        self._streams = streams
        self._gone = gone
        self._logs: dict[str, _Log] = {}
        self._removing = False
        self._file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115
        self._length = 0  # Of the whole records in the file.
        self._is_full = False

    @property
    def all_opened(self) -> bool:
        """Whether deleting the pods can no longer lose output."""
        return all(each.instances in ([], [each.opened]) for each in self._logs.values())

    def update(self, instances: dict[str, list[ContainerInstance]], removing: bool) -> None:
        self._removing = removing
        for name, found in instances.items():
            kept = self._logs.setdefault(name, _Log())
            newest = {each: each for each in found}  # An equal instance may have stopped running.
            kept.instances = [newest[each] for each in kept.instances if each in newest]
            kept.instances += [each for each in found if each not in kept.seen]
            kept.seen.update(found)
            if removing or any(each.pod.deleting or not each.running for each in kept.instances):
                kept.changed.set()
            if kept.instances and (kept.task is None or kept.task.done()):
                kept.task = asyncio.create_task(self._keep(name, kept))
        for name in self._logs.keys() - instances.keys():
            self._logs[name].instances = []
            self._logs[name].changed.set()

    async def finish(self) -> None:
        """Waits for what is still being read, for as long as some of it keeps arriving."""
        length = -1
        while self._length > length:
            length = self._length
            if tasks := [each.task for each in self._logs.values() if each.task]:
                await asyncio.wait(tasks, timeout=_SILENCE_SECONDS)
        self._stop()

    def segments(self) -> Iterator[LogSegment]:
        """Yields nothing if the tails hold all of the logs."""
        logs = [each for each in self._logs.values() if each.size]
        if len(self._logs) <= MAX_TAILS and all(
            len(each.seen) == 1 and each.size <= MAX_TAIL_BYTES and each.lines < MAX_TAIL_LINES
            for each in logs
        ):
            return
        gathered: dict[str, list[Piece]] = {}
        sizes: dict[str, int] = {}
        for name, pieces in self._records():
            size = sum(len(data) for data, _ in pieces)
            full = [name] * (sizes.get(name, 0) + size > MAX_SEGMENT_BYTES)
            for each in list(sizes) if sum(sizes.values()) > _BYTES_GATHERED else full:
                del sizes[each]
                yield _segment(each, gathered.pop(each))
            gathered.setdefault(name, []).extend(pieces)
            sizes[name] = sizes.get(name, 0) + size
        for name, pieces in gathered.items():
            yield _segment(name, pieces)

    def close(self) -> None:
        self._stop()
        self._length = 0
        self._file.close()

    def _stop(self) -> None:
        for each in self._logs.values():
            if each.task:
                each.task.cancel()

    def _records(self) -> Iterator[tuple[str, list[Piece]]]:
        offset = 0
        while offset < self._length:
            self._file.seek(offset)
            record, offset = pickle.load(self._file), self._file.tell()
            yield record

    async def _keep(self, name: str, kept: _Log) -> None:
        pause = _FOLLOW_AFTER_SECONDS
        while kept.instances and not self._is_full:
            if not self._removing:
                await wait_for_event(kept.changed, pause)
            kept.changed.clear()
            pause = _FOLLOW_AFTER_SECONDS
            for instance in list(kept.instances):
                last_chance = self._removing
                with self._streams.follow_slot() as granted:
                    if instance.running and not (granted or last_chance or instance.pod.deleting):
                        break
                    whole = await self._copy(name, kept, instance, follow=granted and instance.running)
                if not (last_chance or (whole and not instance.running)):
                    pause = _RETRY_SECONDS
                    break
                kept.instances = [each for each in kept.instances if each != instance]
        kept.instances = []

    async def _copy(self, name: str, kept: _Log, instance: ContainerInstance, follow: bool) -> bool:
        """Returns whether there is no more to be had for now."""
        try:
            until = self._gone.is_set if follow else None
            async with self._streams.open(instance, kept.position, None, until) as batches:
                kept.opened = instance
                async for pieces in batches:
                    if pieces and not self._add(name, kept, pieces):
                        break
        except (ApiError, Unavailable, KubeletError) as error:
            return isinstance(error, ApiError) and error.code in (400, 403, 404)
        finally:
            kept.opened = None
        return True

    def _add(self, name: str, kept: _Log, pieces: list[Piece]) -> bool:
        try:
            if not self._is_full:
                self._file.seek(self._length)
                pickle.dump((name, pieces), self._file)
                self._file.flush()
                self._length = self._file.tell()
                kept.position, kept.lines = pieces[-1][1], kept.lines + len(pieces)
                kept.size += sum(len(data) for data, _ in pieces)
                self._is_full = self._length > MAX_KEPT_BYTES
        except OSError as error:
            log.warning("cannot keep the rest of the log of %s: %s", name, error)
            self._is_full = True
        return not self._is_full


def _segment(name: str, pieces: Sequence[Piece]) -> LogSegment:
    ends = [position for data, position in pieces[:-1] if data.endswith(b"\n")]
    return LogSegment(name, b"".join(data for data, _ in pieces), pieces[-1][1], (*ends, pieces[-1][1]))
