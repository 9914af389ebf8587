"""Answers one request for the logs of an attempt whose pods still exist."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Iterator

from agent.concurrency import wait_for_event
from agent.kubernetes.api.client import ApiError, Unavailable
from agent.kubernetes.logs.lines import Piece
from agent.kubernetes.logs.streams import ContainerInstance, KubeletError, LogStreams
from agent.logs.source import Send
from dispatcher.model.logs import MAX_CHUNK_BYTES, LogRequest, Output, is_chosen

_MAX_FOLLOWED = 128
_LONGEST_NOTE = 1_000
_PAUSE_SECONDS = 1.0  # The pause before a stream that has ended is opened again.


class LogReader:
    def __init__(
        self,
        streams: LogStreams,
        instances: Callable[[], dict[str, list[ContainerInstance]]],
        gone: asyncio.Event,
        request: LogRequest,
        send: Send,
    ) -> None:
        self.changed = asyncio.Event()  # Set when the attempt's pods change.
        self._streams = streams
        self._all_instances = instances
        self._gone = gone
        self._request = request
        self._send = send
        self._positions = dict(request.after)
        self._instances = self._chosen_instances()
        self._at_start = {instances[-1] for instances in self._instances.values()}
        self._tasks: dict[str, asyncio.Task[None]] = {}  # Keyed by log name.
        self._left_out: set[str] = set()
        self._opened: set[ContainerInstance] = set()
        self._done: set[ContainerInstance] = set()  # Nothing more will be read from these.
        self._unread: set[ContainerInstance] = set()  # These have output that was not read to its end.
        self._reached_end: set[ContainerInstance] = set()
        self._sent_notes: set[str] = set()
        if request.tail is not None:
            self._done = {instance for instances in self._instances.values() for instance in instances[:-1]}

    @property
    def all_opened(self) -> bool:
        """Whether every followed log is open, so that deleting the pods can no longer lose output."""
        wanted = (
            instances[-1] for log, instances in self._chosen_instances().items() if log not in self._left_out
        )
        return all(instance in self._opened or instance in self._done for instance in wanted)

    async def read(self) -> bool:
        """Sends the requested output. Returns False if some of it could not be read."""
        if not self._request.follow:
            for log, instances in self._instances.items():
                for instance in instances:
                    if instance not in self._done:
                        await self._copy(log, instance, follow=False)
            return not self._unread
        async with asyncio.TaskGroup() as group:
            while not self._gone.is_set():
                self.changed.clear()
                self._instances = self._chosen_instances()
                self._tasks = {log: task for log, task in self._tasks.items() if not task.done()}
                for log, instances in self._instances.items():
                    self._unread.update(r for r in instances if r not in self._opened and r not in self._done)
                    if log not in self._tasks and log not in self._left_out and self._next_instance(log):
                        self._tasks[log] = group.create_task(self._follow(log, len(self._tasks)))
                await self.changed.wait()
        return not self._unread

    def _chosen_instances(self) -> dict[str, list[ContainerInstance]]:
        return {
            log: instances
            for log, instances in self._all_instances().items()
            if is_chosen(log, self._request.pod)
        }

    def _next_instance(self, log: str) -> ContainerInstance | None:
        return next(
            (instance for instance in self._instances.get(log, ()) if instance not in self._done), None
        )

    async def _follow(self, log: str, others: int) -> None:
        with self._streams.follow_slot() as granted:
            if others >= _MAX_FOLLOWED or not granted:
                self._left_out.add(log)
                await self._send_note(
                    "there are too many logs to follow them all; name a pod to follow its own"
                )
                return
            while not self._gone.is_set() and (instance := self._next_instance(log)):
                await self._copy(log, instance, follow=instance.running)
                if self._next_instance(log) == instance:
                    await wait_for_event(self._gone, _PAUSE_SECONDS)

    async def _copy(self, log: str, instance: ContainerInstance, follow: bool) -> None:
        """Sends one instance's output.

        A followed stream also ends when a server restarts, so only a plain read marks the instance as done.
        """
        tail = self._request.tail if instance in self._at_start else None
        until = self._gone.is_set if follow else None
        if instance not in self._reached_end:
            self._unread.add(instance)
        try:
            async with self._streams.open(instance, self._positions.get(log, 0), tail, until) as batches:
                self._opened.add(instance)
                async for pieces in batches:
                    for data, position in _joined(pieces):
                        self._unread.add(instance)
                        self._positions[log] = position
                        await self._send(Output(log, data, position))
        except (ApiError, Unavailable, KubeletError) as error:
            if isinstance(error, ApiError) and error.code == 404:
                self._done.add(instance)
            elif instance in self._unread:
                await self._send_note(f"cannot read the log of {log}: {error}"[:_LONGEST_NOTE])
            return
        self._unread.discard(instance)
        (self._reached_end if follow else self._done).add(instance)

    async def _send_note(self, note: str) -> None:
        if note not in self._sent_notes:
            self._sent_notes.add(note)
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
