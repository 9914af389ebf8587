"""The interface through which a backend provides its pods' output."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable

from dispatcher.model.logs import MAX_TAIL_BYTES, MAX_TAIL_LINES, LogRequest, LogSegment, Output, Tail

Send = Callable[[Output], Awaitable[None]]  # Sends output, waiting for a slow reader. Calls may overlap.


class LogSource(ABC):
    @abstractmethod
    async def read(self, request: LogRequest, send: Send) -> bool:
        """Sends the requested output. Returns False if the attempt is unknown or some output is gone."""

    @abstractmethod
    async def tails(self, attempt: str) -> list[Tail]:
        """Returns the tail of each log that is not empty, for an attempt that is gone but not forgotten."""

    async def segments(self, attempt: str) -> AsyncIterator[LogSegment]:
        """Yields the whole logs of such an attempt, unless their tails hold all of them."""
        nothing: tuple[LogSegment, ...] = ()
        for segment in nothing:
            yield segment


class LastLines:
    """Keeps as much of a log's end as a tail may hold."""

    def __init__(self, cut: bool = False) -> None:
        self._cut = cut
        self._lines: deque[tuple[bytes, int]] = deque()
        self._size = 0

    def add(self, piece: bytes, position: int) -> None:
        """Appends a line, or a part of one."""
        if self._lines and not self._lines[-1][0].endswith(b"\n"):
            start, _ = self._lines.pop()
            self._size -= len(start)
            piece = start + piece
        self._cut |= len(piece) > MAX_TAIL_BYTES
        piece = piece[-MAX_TAIL_BYTES:]
        self._lines.append((piece, position))
        self._size += len(piece)
        while self._size > MAX_TAIL_BYTES or len(self._lines) > MAX_TAIL_LINES:
            self._size -= len(self._lines.popleft()[0])
            self._cut = True

    def tail(self, pod: str) -> Tail | None:
        if not self._lines:
            return None
        lines, ends = zip(*self._lines, strict=True)
        return Tail(pod, b"".join(lines), ends, self._cut)
