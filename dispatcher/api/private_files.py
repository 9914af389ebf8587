"""Writes small files, such as keys and tokens. Each is whole or absent, and never open to other people."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PUBLIC = 0o644  # The mode for a file that holds no secret, such as a certificate.


def replace_file(path: Path, data: bytes, mode: int = 0o600) -> None:
    with _draft(path, data) as draft:
        draft.chmod(mode)
        draft.replace(path)


def create_file(path: Path, data: bytes) -> None:
    """Leaves a file that exists as it is. Of several writers at once, exactly one succeeds."""
    with _draft(path, data) as draft, suppress(FileExistsError):
        path.hardlink_to(draft)
    sync(path.parent)


def sync(path: Path) -> None:
    """Returns once a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _draft(path: Path, data: bytes) -> Iterator[Path]:
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".draft-")  # It has mode 0600.
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        yield Path(name)
    finally:
        Path(name).unlink(missing_ok=True)
