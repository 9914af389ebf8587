"""File locks. The system drops a lock when its holder dies, so unlike a process id it cannot go stale."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path


def take_lock(path: Path | str, *, shared: bool = False) -> int | None:
    """Returns a descriptor that holds the lock, also in a child that inherits it, or None if it is taken."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return descriptor


def is_locked(path: Path | str) -> bool:
    descriptor = take_lock(path)
    if descriptor is not None:
        # Closing would not release the lock if another thread had just forked.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
    return descriptor is None


def wait_until_unlocked(path: Path | str) -> None:
    with Path(path).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
