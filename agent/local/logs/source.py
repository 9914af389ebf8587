"""Serves the output of local pods from their log files, which outlast the attempt's records."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from agent.concurrency import wait_for_event
from agent.local.attempt import LocalAttempt
from agent.local.logs import log_files
from agent.local.records.attempt_record import AttemptRecord
from agent.local.records.files import RecordFiles
from agent.logs.source import LogSource, Send
from dispatcher.model.logs import (
    MAX_CHUNK_BYTES,
    MAX_KEPT_BYTES,
    MAX_SEGMENT_BYTES,
    MAX_TAILS,
    LogRequest,
    LogSegment,
    Output,
    Tail,
    is_chosen,
    natural_order,
)

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
# The pause is this many times as long as the last scan took, so that following a large gang costs little.
_PAUSE_PER_SCAN = 10
_BYTES_PER_SCAN = 2**20  # After this much of one pod's output, a follower gets that of the other pods.


class LocalLogs(LogSource):
    def __init__(self, files: RecordFiles, attempts: Mapping[str, LocalAttempt]) -> None:
        self._files = files
        self._attempts = attempts

    async def read(self, request: LogRequest, send: Send) -> bool:
        folder = self._files.attempt(request.attempt).logs
        if request.attempt not in self._attempts and not await asyncio.to_thread(folder.is_dir):
            return False
        reader = _Reader(folder, request, send)
        # An unknown attempt that has a log folder has been forgotten, and so is gone.
        attempt = self._attempts.get(request.attempt)
        try:
            while request.follow and attempt and not attempt.gone.is_set():
                await wait_for_event(attempt.gone, await reader.send_new_output(last=False))
            await reader.send_new_output(last=True)
        except FileNotFoundError:  # The logs were pruned during the read.
            return False
        return True

    async def tails(self, attempt: str) -> list[Tail]:
        known = self._attempts.get(attempt)
        if not (known and known.record.starts and known.gone.is_set()):
            return []
        try:
            return await asyncio.to_thread(_tails, self._files.attempt(attempt).logs, known.record)
        except OSError as error:
            log.warning("cannot keep the tails of attempt %s: %s", attempt, error)
            return []

    async def segments(self, attempt: str) -> AsyncIterator[LogSegment]:
        known = self._attempts.get(attempt)
        if not (known and known.record.starts and known.gone.is_set()):
            return
        folder = self._files.attempt(attempt).logs
        sizes = await asyncio.to_thread(_sizes_beyond_tails, folder)
        for pod, size in sizes.items():
            for start in range(0, min(size, MAX_KEPT_BYTES // len(sizes)), MAX_SEGMENT_BYTES):
                if data := await asyncio.to_thread(
                    log_files.read, folder, pod, start, start + MAX_SEGMENT_BYTES
                ):
                    yield LogSegment(pod, data, start + len(data))


def _sizes_beyond_tails(folder: Path) -> dict[str, int]:
    sizes = {pod: size for pod, size in (log_files.sizes(folder) or {}).items() if size}
    if len(sizes) > MAX_TAILS:
        return sizes
    return {
        pod: size for pod, size in sizes.items() if (tail := log_files.tail(folder, pod, size)) and tail.cut
    }


def _tails(folder: Path, record: AttemptRecord) -> list[Tail]:
    failed = {record.planned[serial].name for serial, e in record.exits.items() if e.code and not e.stopped}
    sizes = log_files.sizes(folder) or {}
    pods = sorted(filter(sizes.get, sizes), key=lambda pod: (pod not in failed, natural_order(pod)))
    return [tail for pod in pods[:MAX_TAILS] if (tail := log_files.tail(folder, pod, sizes[pod]))]


class _Reader:
    def __init__(self, folder: Path, request: LogRequest, send: Send) -> None:
        self._folder = folder
        self._request = request
        self._send = send
        self._tail = request.tail
        self._positions = dict(request.after)
        self._held: dict[str, int] = {}  # For each pod, where an unfinished line began at the last scan.

    async def send_new_output(self, last: bool) -> float:
        """Sends the new output, and returns how long to wait before the next scan."""
        began = time.monotonic()
        sizes = await asyncio.to_thread(self._scan)
        pause = max(_POLL_SECONDS, _PAUSE_PER_SCAN * (time.monotonic() - began))
        for pod, size in sizes.items():
            end = size if last else min(size, self._positions[pod] + _BYTES_PER_SCAN)
            await self._copy(pod, end, last)
            if end < size:
                pause = 0
        return pause

    def _scan(self) -> dict[str, int]:
        """Returns the sizes of the logs that have grown, in the order of the pods' names."""
        found = log_files.sizes(self._folder) or {}
        sizes = {pod: size for pod, size in found.items() if is_chosen(pod, self._request.pod)}
        for pod in sizes.keys() - self._positions.keys():
            self._positions[pod] = (
                0
                if self._tail is None
                else log_files.start_of_last(
                    self._folder, pod, self._tail, sizes[pod], self._request.tail_bytes
                )
            )
        self._tail = None
        grown = (pod for pod, size in sizes.items() if size > self._positions[pod])
        return {pod: sizes[pod] for pod in sorted(grown, key=natural_order)}

    async def _copy(self, pod: str, end: int, last: bool) -> None:
        while (start := self._positions[pod]) < end:
            stop = min(end, start + MAX_CHUNK_BYTES)
            data = await asyncio.to_thread(log_files.read, self._folder, pod, start, stop)
            data = data[: data.rfind(b"\n") + 1] or data
            unfinished = len(data) < MAX_CHUNK_BYTES and not data.endswith(b"\n")
            # An unfinished line is held back for one scan, in case the rest arrives. Then it is sent, since
            # it may be a progress bar.
            if not data or (unfinished and not last and self._held.get(pod) != start):
                self._held[pod] = start
                return
            self._positions[pod] = start + len(data)
            await self._send(Output(pod, data, self._positions[pod]))
