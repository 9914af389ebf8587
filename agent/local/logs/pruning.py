"""Deletes the logs of old attempts, so that they cannot fill the disk over time."""

from __future__ import annotations

import asyncio
import logging
import shutil
import time
from collections.abc import Container
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from agent.concurrency import in_own_thread

log = logging.getLogger(__name__)

MAX_BYTES = 10 * 2**30
MAX_ATTEMPTS = 20_000
MAX_AGE = 14 * 86_400
MIN_AGE = 3_600  # Newer logs are kept whatever their size, so that their owner has time to read them.

_EVERY_SECONDS = 600


async def keep_pruning(logs: Path, live: Container[str]) -> NoReturn:
    while True:
        try:
            await in_own_thread(prune, logs, live, time.time())
        except OSError as error:
            log.warning("cannot prune the logs in %s: %s", logs, error)
        await asyncio.sleep(_EVERY_SECONDS)


def prune(logs: Path, live: Container[str], now: float) -> None:
    """Keeps the most recently written folders that fit the limits, and deletes the rest."""
    found = []
    for folder in logs.glob("*"):
        with suppress(FileNotFoundError, NotADirectoryError):
            files = [file.lstat() for file in folder.iterdir()]
            written = max(status.st_mtime for status in (folder.lstat(), *files))
            found.append((now - written, sum(status.st_size for status in files), folder))
    kept = kept_bytes = 0
    for age, size, folder in sorted(found):
        if folder.name in live:
            continue
        if age < MIN_AGE or (age < MAX_AGE and kept < MAX_ATTEMPTS and kept_bytes + size <= MAX_BYTES):
            kept, kept_bytes = kept + 1, kept_bytes + size
        else:
            shutil.rmtree(folder, ignore_errors=True)
