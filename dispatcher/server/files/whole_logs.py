"""The whole logs of attempts that are gone. An agent sends only those that the stored tails cannot hold."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence

from dispatcher.api.files import LOG_SEGMENTS
from dispatcher.api.v1 import files_pb2 as pb
from dispatcher.model.checks import check_range, check_text
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Attempt
from dispatcher.model.logs import (
    MAX_CHUNK_BYTES,
    MAX_LOG_NAME_BYTES,
    MAX_SEGMENT_BYTES,
    LogChunk,
    LogQuery,
    LogSegment,
    is_chosen,
    natural_order,
)
from dispatcher.server.files.store import FileStore, as_key, from_key
from dispatcher.store.queries.files import has_job_files


class WholeLogs:
    def __init__(self, store: FileStore) -> None:
        self._store = store

    async def put(self, job: str, attempt: str, segment: pb.LogSegment) -> None:
        check_text("segment.pod", segment.pod, MAX_LOG_NAME_BYTES * 2 // 3)  # As a key it is a third longer.
        check_range("segment.position", segment.position, 1, 2**63 - 1)
        data = segment.data
        lines = data.count(b"\n") + (not data.endswith(b"\n"))
        if not (segment.pod and 0 < len(data) <= MAX_SEGMENT_BYTES) or len(segment.ends) not in (0, lines):
            raise Invalid("segment", "needs a log's name, up to 1 MiB, and no ends or one for each line")
        key = self._store.folder("jobs", job, "logs", attempt, as_key(segment.pod), str(segment.position))
        async with self._store.adding_to_job(job):
            await self._store.run(self._store.objects.put, {key: segment.SerializeToString()})

    async def ends(self, attempt: Attempt, pod: str) -> dict[str, int]:
        """The position up to which each of the chosen logs is kept, in the order of their names."""

        def find() -> dict[str, int]:
            logs = map(from_key, self._store.objects.names(self._folder(attempt)))
            chosen = sorted((log for log in logs if is_chosen(log, pod)), key=natural_order)
            return {log: max(self._segment_ends(self._folder(attempt, log)), default=0) for log in chosen}

        has_files = await self._store.leader.storage.read(has_job_files, attempt.job)
        return await self._store.run(find) if has_files else {}

    async def read(
        self, attempt: Attempt, logs: Iterable[str], query: LogQuery, after: Mapping[str, int]
    ) -> AsyncGenerator[LogChunk, None]:
        """Yields what follows the positions in `after`. The query's tail applies to the other logs."""
        store = self._store
        for log in logs:
            folder = self._folder(attempt, log)
            ends, position = await store.run(self._segment_ends, folder), after.get(log, 0)
            if log not in after and query.tail is not None:
                position = await store.run(self._start_of_last, folder, ends, query.tail, query.tail_bytes)
            for end in (end for end in ends if end > position):
                for data, reached in await store.run(self._pieces, folder, end, position):
                    yield LogChunk(attempt.number, pod=log, data=data, position=reached)
                position = end

    def _folder(self, attempt: Attempt, *log: str) -> str:
        return self._store.folder("jobs", attempt.job, "logs", attempt.id, *map(as_key, log))

    def _segment_ends(self, folder: str) -> list[int]:
        return sorted(map(int, self._store.objects.names(folder)))

    def _segment(self, folder: str, end: int) -> LogSegment:
        [stored] = self._store.objects.get([f"{folder}/{end}"])
        return LOG_SEGMENTS.from_proto(pb.LogSegment.FromString(stored))

    def _pieces(self, folder: str, end: int, after: int) -> list[tuple[bytes, int]]:
        return list(_joined(self._segment(folder, end).lines_after(after)))

    def _start_of_last(self, folder: str, ends: Sequence[int], lines: int, most_bytes: int) -> int:
        """The position before the log's last lines. With `most_bytes`, it stops once they take that much."""
        reached, size = None, 0
        for end in reversed(ends):
            for line, position in reversed(self._segment(folder, end).lines_after(0)):
                # Segments may overlap, and one may end in the middle of a line.
                if reached is None or (position < reached and line.endswith(b"\n")):
                    if not lines or 0 < most_bytes <= size:
                        return position
                    lines, reached = lines - 1, position
                size += len(line)
        return 0


def _joined(lines: Sequence[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
    first = size = 0
    for number, (line, position) in enumerate(lines, 1):
        size += len(line)
        if number == len(lines) or size + len(lines[number][0]) > MAX_CHUNK_BYTES:
            yield b"".join(each for each, _ in lines[first:number]), position
            first, size = number, 0
