"""Hides a large engine from the garbage collector, which stops every thread while it scans all objects."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 200_000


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
