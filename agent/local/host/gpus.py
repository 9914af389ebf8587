"""Chooses the GPUs of each pod.

A pod gets the first free GPUs of its node, or else any, and its supervisor holds a lock on each. So no GPU is
given out twice among the nodes and clusters that share a DISPATCHER_HOME, even while their agents are down.
"""

from __future__ import annotations

import asyncio
import logging
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, islice
from pathlib import Path
from urllib.parse import quote

from agent.concurrency import in_own_thread
from agent.local.host import nvidia_smi
from agent.local.records.locks import is_locked, take_lock
from dispatcher.model.nodes import Node
from dispatcher.model.resources import GPU

log = logging.getLogger(__name__)

_MOST_NAMED = 256  # by index, so that they can be cordoned; a fleet file may declare any number
_NOT_IN_LABEL = re.compile(r"[^A-Za-z0-9_. -]")


class Gpus:
    """The GPUs that a fleet file declares. Nothing checks that they exist."""

    def __init__(self, locks: Path, allowed: Sequence[str] | None) -> None:
        """`allowed` is the agent's own CUDA_VISIBLE_DEVICES, if it has one."""
        # The GPUs in use by anything other than this cluster's pods.
        self.foreign: frozenset[str] = frozenset()
        # The GPUs that the driver reports as failed, each with its reason.
        self.failed: Mapping[str, str] = {}
        self.shares: Mapping[str, int] = {}  # The GPUs that are given out only in shares, and in how many.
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
        taken, number = self._ours().union(self.foreign, self.failed, self.shares, cordoned), len(wanted)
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

    def acquire_shares(self, number: int, among: Iterable[str], locks: list[int]) -> list[str] | None:
        """Takes shares of the least used of those GPUs, and returns the GPUs, or None if too few are free.

        It appends the descriptors of what it has locked to `locks`, in either case.
        """
        usable, acquired = [device for device in among if device not in self.failed], list[str]()
        for share, device in sorted((share, each) for each in usable for share in range(self.shares[each])):
            # The GPU's own lock keeps other agents from giving it out whole.
            whole = take_lock(self._lock_file(device), shared=True) if len(acquired) < number else None
            if whole is None:
                continue
            locks.append(whole)
            if (lock := take_lock(self._lock_file(f"{device} share {share}"))) is None:
                os.close(locks.pop())
            else:
                locks.append(lock)
                acquired.append(device)
        return list(dict.fromkeys(acquired)) if len(acquired) == number else None

    def nodes_of(self, nodes: Iterable[Node]) -> dict[str, str]:
        """Returns the GPUs that pods get, each with the name of the node that has it."""
        devices = islice(self._devices(), _MOST_NAMED)
        return {device: name for name, run in gpu_runs(nodes).items() for device in islice(devices, len(run))}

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
        self.uuids, self.failed = _list_gpus(allowed)  # Keyed by the GPU's index.
        self._refresh_seconds = refresh_seconds
        self._refreshing = asyncio.Lock()
        self._refreshed_at = float("-inf")  # When the last refresh began.
        self._failing = False
        self._on_change: Callable[[], None] = lambda: None

    def product(self) -> str:
        """The model of the GPUs, as NVIDIA's feature discovery spells it. Empty unless there is just one."""
        try:
            rows = self._query("--query-gpu=index,name") if self.uuids else []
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
                if index not in ours | self.failed.keys() | self.shares.keys()
                and (uuid in busy or is_locked(self._lock_file(index)))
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
            rows = await in_own_thread(self._query, "--query-compute-apps=gpu_uuid,pid")
        except OSError as error:
            if not self._failing:
                log.warning("offering no GPU until nvidia-smi works again: %s", error)
            self._failing = True
            return set(self.uuids.values())
        self._failing = False
        return {uuid for uuid, _ in rows}

    def _query(self, query: str) -> list[tuple[str, str]]:
        """Leaves out the failed GPUs, since a lost one would fail the query for all."""
        healthy = [index for index in self.uuids if index not in self.failed] if self.failed else []
        return nvidia_smi.query_pairs(query, healthy)

    def _devices(self) -> Iterator[str]:
        return iter(self.uuids)


def gpu_runs(nodes: Iterable[Node]) -> dict[str, range]:
    """Each node has its own run of the machine's GPUs, so that a broken GPU stays with one node."""
    runs, start = {}, 0
    for node in nodes:
        runs[node.name] = range(start, start + node.allocatable[GPU] + len(node.gpu_shares))
        start = runs[node.name].stop
    return runs


def _list_gpus(allowed: Sequence[str] | None) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the UUIDs of the allowed GPUs, and the faults of those that are lost."""
    try:
        listed, faults = nvidia_smi.list_gpus() if nvidia_smi.is_installed() else ({}, {})
    except OSError as error:
        log.warning("offering no GPU: %s", error)
        return {}, {}
    uuids = {
        index: uuid
        for index, uuid in listed.items()
        if allowed is None or any(name == index or uuid.startswith(name) for name in allowed)
    }
    failed = {index: fault for index, fault in faults.items() if index in uuids}
    for index, fault in failed.items():
        log.error("GPU %s has failed, and gets no pods: %s", index, fault)
    return uuids, failed
