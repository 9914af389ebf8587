"""Chooses the GPUs of each pod.

A pod gets the first free GPUs of its node, or else any, and its supervisor holds a lock on each. So no GPU is
given out twice among the nodes and clusters that share a DISPATCHER_HOME, even while their agents are down.
"""

from __future__ import annotations

import asyncio
import logging
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path
from urllib.parse import quote

from agent.concurrency import in_own_thread
from agent.local.records.locks import is_locked, take_lock

log = logging.getLogger(__name__)

_NVIDIA_SMI_SECONDS = 30
_NOT_IN_LABEL = re.compile(r"[^A-Za-z0-9_. -]")


class Gpus:
    """The GPUs that a fleet file declares. Nothing checks that they exist."""

    def __init__(self, locks: Path, allowed: Sequence[str] | None) -> None:
        """`allowed` is the agent's own CUDA_VISIBLE_DEVICES, if it has one."""
        # The GPUs in use by anything other than this cluster's pods.
        self.foreign: frozenset[str] = frozenset()
        self._locks = locks
        self._allowed = allowed
        # The GPUs of each attempt. They stay here even if a supervisor is killed and so drops its locks.
        self._held: dict[str, set[str]] = {}

    async def acquire(
        self, attempt: str, wanted: Sequence[range], cordoned: Iterable[str] = ()
    ) -> dict[str, int] | None:
        """Locks a GPU for each range of positions, within it if one is free there.

        Returns their lock descriptors in that order, or None if too few are free.
        """
        acquired: dict[str, int] = {}
        taken, number = self._ours().union(self.foreign, cordoned), len(wanted)
        searches = {
            own: chain(islice(self._devices(), own.start, own.stop), self._devices()) for own in set(wanted)
        }
        try:
            while len(acquired) < number and (device := next(searches[wanted[len(acquired)]], None)):
                if device in taken or device in acquired:
                    continue
                if (lock := take_lock(self._lock_file(device))) is not None:
                    acquired[device] = lock
        finally:
            if len(acquired) < number:
                for lock in acquired.values():
                    os.close(lock)
        if len(acquired) < number:
            return None
        self._held.setdefault(attempt, set()).update(acquired)
        return acquired

    def indexes(self, number: int) -> list[str]:
        """Returns the GPUs that pods get, if the cluster's nodes have that many."""
        return list(islice(self._devices(), number))

    def set_held(self, attempt: str, devices: Iterable[str]) -> None:
        self._held[attempt] = set(devices)
        if not self._held[attempt]:
            del self._held[attempt]

    async def refresh(self) -> None:
        """Updates `foreign`. There is nothing to do here, as a fleet file declares other owners' use."""

    async def watch(self, on_change: Callable[[], None]) -> None:
        """Refreshes periodically. There is nothing to do here, as declared GPUs never change."""

    def _devices(self) -> Iterator[str]:
        if self._allowed is None:
            yield from map(str, count())
        else:
            yield from self._allowed
            yield from (f"absent-{number}" for number in count())  # CUDA finds no device under these names.

    def _ours(self) -> set[str]:
        return set().union(*self._held.values())

    def _lock_file(self, device: str) -> Path:
        return self._locks / f"gpu-{quote(device, safe='')}"


class DetectedGpus(Gpus):
    """The GPUs that nvidia-smi lists. A GPU on which another process computes is never given to a pod."""

    def __init__(self, locks: Path, allowed: Sequence[str] | None, refresh_seconds: float = 5) -> None:
        super().__init__(locks, allowed)
        self.uuids = _list_gpus(allowed)  # Keyed by the GPU's index.
        self._refresh_seconds = refresh_seconds
        self._refreshing = asyncio.Lock()
        self._refreshed_at = float("-inf")  # When the last refresh began.
        self._failing = False
        self._on_change: Callable[[], None] = lambda: None

    def product(self) -> str:
        """The model of the GPUs, as NVIDIA's feature discovery spells it. Empty unless there is just one."""
        try:
            rows = _nvidia_smi("--query-gpu=index,name") if self.uuids else []
        except OSError as error:
            log.warning("cannot tell the GPUs' model: %s", error)
            return ""
        models = {
            "-".join(_NOT_IN_LABEL.sub("", name).split()) for index, name in rows if index in self.uuids
        }
        if len(models) > 1:
            log.warning(
                "the node gets no label for its GPU model, since it has several (%s); "
                "run an agent for each, with its own --cluster and CUDA_VISIBLE_DEVICES",
                ", ".join(sorted(models)),
            )
        return models.pop() if len(models) == 1 else ""

    async def acquire(
        self, attempt: str, wanted: Sequence[range], cordoned: Iterable[str] = ()
    ) -> dict[str, int] | None:
        if wanted:
            await self.refresh()
        return await super().acquire(attempt, wanted, cordoned)

    async def refresh(self) -> None:
        asked_at = time.monotonic()
        async with self._refreshing:
            if not self.uuids or self._refreshed_at > asked_at:
                return
            self._refreshed_at = time.monotonic()
            # Noted beforehand, because nvidia-smi may still list a pod that ends during the query.
            ours = self._ours()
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
            await asyncio.sleep(self._refresh_seconds)
            try:
                await self.refresh()
            except OSError as error:
                log.warning("cannot check which GPUs other clusters hold: %s", error)

    async def _busy_uuids(self) -> set[str]:
        """While nvidia-smi fails, every GPU counts as busy."""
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
    """Runs a query for two columns, and returns its rows."""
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
