"""Which GPUs each pod gets.

A pod's supervisor holds a lock for each of its GPUs. So no GPU is given twice among the nodes and the
clusters that share a home, whichever of their agents are running, and each gets the first that are free.
"""

from __future__ import annotations

import asyncio
import logging
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from urllib.parse import quote

from agent.local.locks import is_locked, take_lock
from agent.waiting import in_own_thread

log = logging.getLogger(__name__)

_NVIDIA_SMI_SECONDS = 30


class Gpus:
    """The GPUs that a fleet file declares, which are taken on trust."""

    def __init__(self, locks: Path, allowed: Sequence[str] | None) -> None:
        """`allowed` is the agent's own CUDA_VISIBLE_DEVICES, if it has one."""
        self.foreign: frozenset[str] = frozenset()  # held by what is no pod of this cluster
        self._locks = locks
        self._allowed = allowed
        self._held: dict[str, set[str]] = {}  # by attempt; outlasts the lock of a supervisor that is killed

    async def claim(self, attempt: str, number: int) -> dict[str, int] | None:
        """That many GPUs, each with the descriptor of its lock; or None, if there are too few."""
        claimed: dict[str, int] = {}
        taken = self._ours() | self.foreign
        devices = (device for device in self._devices() if device not in taken)
        try:
            while len(claimed) < number and (device := next(devices, None)):
                if (lock := take_lock(self._lock_file(device))) is not None:
                    claimed[device] = lock
        finally:
            if len(claimed) < number:
                for lock in claimed.values():
                    os.close(lock)
        if len(claimed) < number:
            return None
        self._held.setdefault(attempt, set()).update(claimed)
        return claimed

    def set_held(self, attempt: str, devices: Iterable[str]) -> None:
        self._held[attempt] = set(devices)
        if not self._held[attempt]:
            del self._held[attempt]

    async def survey(self) -> None:
        """Brings `foreign` up to date. A fleet file states other owners' use itself."""

    async def watch(self, on_change: Callable[[], None]) -> None:
        """Surveys from time to time, for as long as that can show anything."""

    def _devices(self) -> Iterator[str]:
        if self._allowed is None:
            yield from map(str, count())
        else:
            yield from self._allowed
            yield from (f"absent-{number}" for number in count())  # CUDA finds no such device

    def _ours(self) -> set[str]:
        return set().union(*self._held.values())

    def _lock_file(self, device: str) -> Path:
        return self._locks / f"gpu-{quote(device, safe='')}"


class DetectedGpus(Gpus):
    """The GPUs that nvidia-smi lists. One on which anyone else computes is never given to a pod."""

    def __init__(self, locks: Path, allowed: Sequence[str] | None, survey_seconds: float = 5) -> None:
        super().__init__(locks, allowed)
        self.uuids = _list_gpus(allowed)  # by index
        self._survey_seconds = survey_seconds
        self._surveying = asyncio.Lock()
        self._surveyed_at = float("-inf")  # when the last survey began
        self._failing = False
        self._on_change: Callable[[], None] = lambda: None

    async def claim(self, attempt: str, number: int) -> dict[str, int] | None:
        if number:
            await self.survey()
        return await super().claim(attempt, number)

    async def survey(self) -> None:
        asked_at = time.monotonic()
        async with self._surveying:
            if not self.uuids or self._surveyed_at > asked_at:
                return
            self._surveyed_at = time.monotonic()
            ours = self._ours()  # a pod that ends meanwhile may still be listed
            busy = await self._busy_uuids()
            ours |= self._ours()
            foreign = frozenset(
                index
                for index, uuid in self.uuids.items()
                if index not in ours and (uuid in busy or is_locked(self._lock_file(index)))
            )
            if foreign != self.foreign:
                self.foreign = foreign
                self._on_change()

    async def watch(self, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        while self.uuids:
            await asyncio.sleep(self._survey_seconds)
            try:
                await self.survey()
            except OSError as error:
                log.warning("cannot check which GPUs other clusters hold: %s", error)

    async def _busy_uuids(self) -> set[str]:
        """While nvidia-smi fails, no GPU is known to be free."""
        try:
            rows = await in_own_thread(_nvidia_smi, "--query-compute-apps=gpu_uuid,pid")
        except OSError as error:
            if not self._failing:
                log.warning("offering no GPU until nvidia-smi works again: %s", error)
            self._failing = True
            return set(self.uuids.values())
        self._failing = False
        return {uuid for uuid, _ in rows}

    def _devices(self) -> Iterator[str]:
        return iter(self.uuids)


def _list_gpus(allowed: Sequence[str] | None) -> dict[str, str]:
    try:
        rows = _nvidia_smi("--query-gpu=index,uuid") if shutil.which("nvidia-smi") else []
    except OSError as error:
        log.warning("offering no GPU: %s", error)
        return {}
    return {
        index: uuid
        for index, uuid in rows
        if allowed is None or any(name == index or uuid.startswith(name) for name in allowed)
    }


def _nvidia_smi(query: str) -> list[tuple[str, str]]:
    """The rows of a query for two columns."""
    try:
        result = subprocess.run(
            ("nvidia-smi", query, "--format=csv,noheader"),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_NVIDIA_SMI_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"nvidia-smi did not answer in {_NVIDIA_SMI_SECONDS} seconds") from None
    if result.returncode:
        raise OSError(f"nvidia-smi failed: {(result.stderr or result.stdout).strip()[:200]}")
    rows = (line.split(",") for line in result.stdout.splitlines())
    return [(row[0].strip(), row[1].strip()) for row in rows if len(row) == 2]
