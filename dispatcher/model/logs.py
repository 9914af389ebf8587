"""Requests for pods' output, the answers, and the end of each log that the database keeps.

A log is named after its pod, as `worker-0`, or as `worker-0/proxy` if the pod has several containers. A
position is a place in one log. It rises as the log grows, and only the agent knows what it measures.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import accumulate, islice

MAX_CHUNK_BYTES = 64 * 2**10
MAX_TAIL_BYTES = 32 * 2**10
MAX_TAIL_LINES = 500
MAX_TAILS = 16  # For one attempt.
MAX_ATTEMPTS_IN_CALL = 500  # For one call of StoreLogTails.
MAX_LOG_NAME_BYTES = 256
MAX_READERS = 500
MAX_READERS_OF_CLUSTER = 200
MAX_SEGMENT_BYTES = 2**20
MAX_KEPT_BYTES = 2**30  # Of one attempt's logs in the file store. Beyond it, only the tails are kept.


@dataclass(frozen=True, slots=True)
class LogChunk:
    """A piece of one log, or a note to the reader.

    Output ends at the end of a line, unless the line is very long or still unfinished.
    """

    attempt: int  # The attempt's number, or 0 in a note about the whole job.
    pod: str = ""  # The log's name.
    data: bytes = b""  # The bytes as the pod wrote them. They must be escaped before they are shown.
    position: int = 0  # The position just after `data`.
    note: str = ""  # A sentence from the dispatcher, such as that only the stored tail is left.


@dataclass(slots=True)
class LogCursor:
    """How far a reader has come, so that after a broken call it misses and repeats nothing."""

    attempt: int = 0
    positions: dict[str, int] = field(default_factory=dict)  # By the log's name.

    def advance(self, chunk: LogChunk) -> None:
        if chunk.data:
            if chunk.attempt != self.attempt:
                self.attempt, self.positions = chunk.attempt, {}
            self.positions[chunk.pod] = chunk.position


@dataclass(frozen=True, slots=True)
class LogQuery:
    pod: str = ""  # The name of a pod or of one log. Empty means all.
    attempt: int | None = None  # None means the latest attempt and, with `follow`, those after it.
    tail: int | None = None  # Start with this many last lines of each log. None means all lines.
    follow: bool = False
    after: LogCursor | None = None
    tail_bytes: int = 0  # As in `LogRequest`.


@dataclass(frozen=True, slots=True)
class LogRequest:
    """What the dispatcher asks an agent for."""

    attempt: str  # The attempt's id.
    pod: str = ""
    tail: int | None = None  # This applies only to logs that exist already and are not in `after`.
    follow: bool = False  # Go on sending until the attempt is gone.
    after: Mapping[str, int] = field(default_factory=dict)
    # With `tail`, the reader needs only this many last bytes of each log, or all if it is 0. It may get more.
    tail_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Output:
    """A piece of an agent's answer. It is a `LogChunk` without the attempt, which the request gave."""

    pod: str = ""
    data: bytes = b""
    position: int = 0
    note: str = ""


@dataclass(frozen=True, slots=True)
class Tail:
    """The end of one log."""

    pod: str
    data: bytes
    ends: tuple[int, ...]  # The position after each line.
    cut: bool  # Whether earlier output was cut off.

    def lines_after(self, position: int) -> list[bytes]:
        """The lines that end after the position. A line that was unfinished there is returned whole."""
        return [line for line, end in zip(split_lines(self.data), self.ends, strict=True) if end > position]


@dataclass(frozen=True, slots=True)
class LogSegment:
    """A part of a whole log, as the file store keeps it."""

    pod: str
    data: bytes
    position: int  # The position after `data`.
    ends: tuple[int, ...] = ()  # The position after each line. Empty if positions count bytes.

    def lines_after(self, position: int) -> list[tuple[bytes, int]]:
        """What follows the position, as lines that each come with the position after them."""
        if self.ends:
            lines = zip(split_lines(self.data), self.ends, strict=True)
            return [(line, end) for line, end in lines if end > position]
        rest = self.data[max(0, position - self.position + len(self.data)) :]
        pieces = split_lines(rest)
        ends = accumulate(map(len, pieces), initial=self.position - len(rest))
        return list(zip(pieces, islice(ends, 1, None), strict=True))


def is_chosen(log: str, pod: str) -> bool:
    return pod in ("", log, log.partition("/")[0])


def natural_order(name: str) -> list[str]:
    """A sort key that puts worker-2 before worker-10."""
    return [part.zfill(10) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def split_lines(data: bytes) -> list[bytes]:
    """Splits after each newline. Unlike `splitlines`, it does not split at a carriage return."""
    *whole, rest = data.split(b"\n")
    return [line + b"\n" for line in whole] + [rest] * bool(rest)
