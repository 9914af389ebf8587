"""Hides a large engine from the garbage collector, which stops every thread while it scans all objects."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 200_000
# With fewer jobs a scan is short, and copies of the engine are made, whose cycles must not be frozen.
_MANY_JOBS = 300_000
_MORE_JOBS = 100_000


@contextmanager
def freezing_new_objects() -> Iterator[None]:
    """Runs the block without collections, and calls `gc.freeze` afterwards if it created many objects.

    Frozen objects are still freed when nothing refers to them. Only reference cycles among them stay,
    until the next such block unfreezes them.
    """
    if gc.get_freeze_count():
        gc.unfreeze()
        gc.collect()
    gc.disable()
    try:
        yield
        made, _, _ = gc.get_count()
        if made > _MANY_OBJECTS:
            gc.freeze()
    finally:
        gc.enable()


def freeze_new_jobs(live_jobs: int, frozen_jobs: int) -> int:
    """Freezes what a growing backlog has added, and returns the number of jobs at the last freezing.

    That number never falls, so this freezes only a few times, and strands few reference cycles.
    """
    if live_jobs < max(_MANY_JOBS, frozen_jobs + _MORE_JOBS):
        return frozen_jobs
    gc.collect()
    gc.freeze()
    return live_jobs
