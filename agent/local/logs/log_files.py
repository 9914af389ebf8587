"""Reads the log files in an attempt's folder. A position is a byte offset. Every function here blocks."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agent.local.records.folder import LOG
from agent.logs.source import LastLines
from dispatcher.model.logs import MAX_CHUNK_BYTES, MAX_TAIL_BYTES, Tail, split_lines


def sizes(folder: Path) -> dict[str, int] | None:
    """Returns the size of each pod's log, or None if the folder does not exist."""
    try:
        with _folder(folder) as descriptor, os.scandir(descriptor) as entries:
            return {
                entry.name.removesuffix(LOG): entry.stat(follow_symlinks=False).st_size
                for entry in entries
                if entry.name.endswith(LOG) and entry.is_file(follow_symlinks=False)
            }
    except FileNotFoundError:
        return None


def read(folder: Path, pod: str, start: int, end: int) -> bytes:
    with _log(folder, pod) as descriptor:
        return os.pread(descriptor, end - start, start)


def start_of_last(folder: Path, pod: str, lines: int, size: int, most_bytes: int = 0) -> int:
    """Returns the offset at which the last `lines` lines of the first `size` bytes begin.

    If `most_bytes` is given, it goes back no further than that.
    """
    if lines == 0:
        return size
    first = max(0, size - most_bytes) if most_bytes else 0
    end = size - 1  # A newline in the last byte does not start another line.
    with _log(folder, pod) as descriptor:
        while end > first:
            start = max(first, end - MAX_CHUNK_BYTES)
            block = os.pread(descriptor, end - start, start)
            if (found := block.count(b"\n")) >= lines:
                return start + len(block.rsplit(b"\n", lines)[0]) + 1
            lines, end = lines - found, start
    return first


def tail(folder: Path, pod: str, size: int) -> Tail | None:
    # The extra byte makes a partial first line overflow the tail, so that it is dropped.
    position = max(0, size - MAX_TAIL_BYTES - 1)
    last = LastLines(cut=position > 0)
    for line in split_lines(read(folder, pod, start=position, end=size)):
        position += len(line)
        last.add(line, position)
    return last.tail(pod)


@contextmanager
def _folder(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _log(folder: Path, pod: str) -> Iterator[int]:
    """Opens a log without following links, which a pod could use to read files with the agent's rights."""
    with _folder(folder) as parent:
        descriptor = os.open(f"{pod}{LOG}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(f"the log of pod {pod} is not a plain file")
        yield descriptor
    finally:
        os.close(descriptor)
