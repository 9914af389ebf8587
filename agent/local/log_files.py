"""Reading an attempt's folder of logs. A position is a count of bytes. All of this blocks."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from agent.logs import LastLines
from dispatcher.model.logs import MAX_CHUNK_BYTES, MAX_TAIL_BYTES, Tail, split_lines

LOG = ".log"


def sizes(folder: Path) -> dict[str, int] | None:
    """By pod. None if there is no such folder."""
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


def start_of_last(folder: Path, pod: str, lines: int, size: int) -> int:
    """Where that many last lines of the first `size` bytes begin."""
    if lines == 0:
        return size
    end = size - 1  # a newline there starts no line
    with _log(folder, pod) as descriptor:
        while end > 0:
            start = max(0, end - MAX_CHUNK_BYTES)
            block = os.pread(descriptor, end - start, start)
            if (found := block.count(b"\n")) >= lines:
                return start + len(block.rsplit(b"\n", lines)[0]) + 1
            lines, end = lines - found, start
    return 0


def tail(folder: Path, pod: str, size: int) -> Tail | None:
    position = max(0, size - MAX_TAIL_BYTES - 1)  # one too many, so that a part of a line is dropped
    last = LastLines(cut=position > 0)
    for line in split_lines(read(folder, pod, position, size)):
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
    """Never through a link, by which a pod could have the agent read what it may not read itself."""
    with _folder(folder) as parent:
        descriptor = os.open(f"{pod}{LOG}", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise OSError(f"the log of pod {pod} is not a plain file")
        yield descriptor
    finally:
        os.close(descriptor)
