"""Pods' output: what is asked for, what comes back, and the tail that is kept.

A log is named after its pod, as `worker-0`, or as `worker-0/proxy` if the pod has several containers.
A position is a place in one log. Only the agent knows what it measures; it rises as the log goes on.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

MAX_CHUNK_BYTES = 64 * 2**10
MAX_TAIL_BYTES = 32 * 2**10
MAX_TAIL_LINES = 500
MAX_TAILS = 16  # for one attempt
MAX_ATTEMPTS_IN_CALL = 500  # that stores tails
MAX_LOG_NAME_BYTES = 256
MAX_READERS = 500
MAX_READERS_OF_CLUSTER = 200


@dataclass(frozen=True, slots=True)
class LogChunk:
    """Either output or a note. Output ends with a line, unless the line is very long or still unfinished."""

    attempt: int  # its number; 0 in a note about the job
    pod: str = ""  # the log's name
    data: bytes = b""  # as it was written, so not safe to show as it is
    position: int = 0  # just after `data`
    note: str = ""  # a sentence of ours, such as that only the stored tail is left


@dataclass(slots=True)
class LogCursor:
    """How far a reader has come, so that after a broken call it misses and repeats nothing."""

    attempt: int = 0
    positions: dict[str, int] = field(default_factory=dict)  # by log

    def advance(self, chunk: LogChunk) -> None:
        if chunk.data:
            if chunk.attempt != self.attempt:
                self.attempt, self.positions = chunk.attempt, {}
            self.positions[chunk.pod] = chunk.position


@dataclass(frozen=True, slots=True)
class LogQuery:
    pod: str = ""  # a pod or one log; empty: all
    attempt: int | None = None  # None: the latest and, with `follow`, those after it
    tail: int | None = None  # start with this many last lines of each log; None: all
    follow: bool = False
    after: LogCursor | None = None


@dataclass(frozen=True, slots=True)
class LogRequest:
    """What an agent is asked for."""

    attempt: str  # its id
    pod: str = ""
    tail: int | None = None  # for the logs that are there already, and are not in `after`
    follow: bool = False  # until the attempt is gone
    after: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Output:
    """A piece of an agent's answer: a `LogChunk` of the attempt that it was asked for."""

    pod: str = ""
    data: bytes = b""
    position: int = 0
    note: str = ""


@dataclass(frozen=True, slots=True)
class Tail:
    """The end of one log."""

    pod: str
    data: bytes
    ends: tuple[int, ...]  # the position after each line
    cut: bool  # there was more before it

    def lines_after(self, position: int) -> list[bytes]:
        """With the whole of a line that was unfinished at that position."""
        return [line for line, end in zip(split_lines(self.data), self.ends, strict=True) if end > position]


def is_chosen(log: str, pod: str) -> bool:
    return pod in ("", log, log.partition("/")[0])


def natural_order(name: str) -> list[str]:
    """So that worker-2 comes before worker-10."""
    return [part.zfill(10) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def split_lines(data: bytes) -> list[bytes]:
    """Unlike `splitlines`, not at a carriage return."""
    *whole, rest = data.split(b"\n")
    return [line + b"\n" for line in whole] + [rest] * bool(rest)
