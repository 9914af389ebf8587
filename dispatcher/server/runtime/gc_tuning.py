"""Keeping a large engine from the garbage collector, which stops every thread while it walks all objects."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_MANY_OBJECTS = 200_000


@contextmanager
def freezing_new_objects() -> Iterator[None]:
    """If the block makes many objects, none is walked again until the next such block.

    They are still freed when nothing refers to them. Only cycles among them wait for that block.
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
