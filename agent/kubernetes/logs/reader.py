"""Answers one request for the logs of an attempt whose pods still exist."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator

from agent.kubernetes.api.client import ApiError, Unavailable
from agent.kubernetes.logs.lines import Piece
from agent.kubernetes.logs.streams import KubeletError, LogStreams, Run
from agent.logs import Send
from agent.waiting import wait_for_event
from dispatcher.model.logs import MAX_CHUNK_BYTES, LogRequest, Output, is_chosen

_MAX_FOLLOWED = 128
_LONGEST_NOTE = 1_000
_PAUSE_SECONDS = 1.0  # The pause before a stream that has ended is opened again.


class Reader:
    def __init__(
        self,
        streams: LogStreams,
        runs: Callable[[], dict[str, list[Run]]],
        gone: asyncio.Event,
        request: LogRequest,
        send: Send,
    ) -> None:
        self.changed = asyncio.Event()  # Set when the attempt's pods change.
        self._streams = streams
        self._all_runs = runs
        self._gone = gone
        self._request = request
        self._send = send
        self._positions = dict(request.after)
        self._runs = self._chosen_runs()
        self._at_start = {runs[-1] for runs in self._runs.values()}
        self._tasks: dict[str, asyncio.Task[None]] = {}  # Keyed by log name.
        self._left_out: set[str] = set()
        self._opened: set[Run] = set()
        self._done: set[Run] = set()  # Nothing more will be read from these.
        self._unread: set[Run] = set()  # These have output that was not read to its end.
        self._reached_end: set[Run] = set()
        self._said: set[str] = set()
        if request.tail is not None:
            self._done = {run for runs in self._runs.values() for run in runs[:-1]}

    @property
    def holds_all(self) -> bool:
        """Whether every followed log is open, so that deleting the pods can no longer lose output."""
        wanted = (runs[-1] for log, runs in self._chosen_runs().items() if log not in self._left_out)
        return all(run in self._opened or run in self._done for run in wanted)

    async def read(self) -> bool:
        """Sends the requested output. Returns False if some of it could not be read."""
        if not self._request.follow:
            for log, runs in self._runs.items():
                for run in runs:
                    if run not in self._done:
                        await self._copy(log, run, follow=False)
            return not self._unread
        async with asyncio.TaskGroup() as group:
            while not self._gone.is_set():
                self.changed.clear()
                self._runs = self._chosen_runs()
                self._tasks = {log: task for log, task in self._tasks.items() if not task.done()}
                for log, runs in self._runs.items():
                    self._unread.update(r for r in runs if r not in self._opened and r not in self._done)
                    if log not in self._tasks and log not in self._left_out and self._next_run(log):
                        self._tasks[log] = group.create_task(self._follow(log, len(self._tasks)))
                await self.changed.wait()
        return not self._unread

    def _chosen_runs(self) -> dict[str, list[Run]]:
        return {log: runs for log, runs in self._all_runs().items() if is_chosen(log, self._request.pod)}

    def _next_run(self, log: str) -> Run | None:
        return next((run for run in self._runs.get(log, ()) if run not in self._done), None)

    async def _follow(self, log: str, others: int) -> None:
        with self._streams.place_to_follow() as granted:
            if others >= _MAX_FOLLOWED or not granted:
                self._left_out.add(log)
                await self._say("there are too many logs to follow them all; name a pod to follow its own")
                return
            while not self._gone.is_set() and (run := self._next_run(log)):
                await self._copy(log, run, follow=run.running)
                if self._next_run(log) == run:
                    await wait_for_event(self._gone, _PAUSE_SECONDS)

    async def _copy(self, log: str, run: Run, follow: bool) -> None:
        """Sends one instance's output.

        A followed stream also ends when a server restarts, so only a plain read marks the instance as done.
        """
        tail = self._request.tail if run in self._at_start else None
        until = self._gone.is_set if follow else None
        if run not in self._reached_end:
            self._unread.add(run)
        try:
            async with self._streams.open(run, self._positions.get(log, 0), tail, until) as batches:
                self._opened.add(run)
                async for pieces in batches:
                    for data, position in _joined(pieces):
                        self._unread.add(run)
                        self._positions[log] = position
                        await self._send(Output(log, data, position))
        except (ApiError, Unavailable, KubeletError) as error:
            if isinstance(error, ApiError) and error.code == 404:
                self._done.add(run)
            elif run in self._unread:
                await self._say(f"cannot read the log of {log}: {error}"[:_LONGEST_NOTE])
            return
        self._unread.discard(run)
        (self._reached_end if follow else self._done).add(run)

    async def _say(self, note: str) -> None:
        if note not in self._said:
            self._said.add(note)
            await self._send(Output(note=note))


def _joined(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Joins the pieces into as few chunks as the size limit allows."""
    parts: list[bytes] = []
    size = end = 0
    for data, position in pieces:
        if size + len(data) > MAX_CHUNK_BYTES:
            yield b"".join(parts), end
            parts, size = [], 0
        parts.append(data)
        size, end = size + len(data), position
    if parts:
        yield b"".join(parts), end
