"""Measures what a local cluster's pods use, and finds the GPUs that have failed."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from agent.concurrency import in_own_thread
from agent.local.attempt import LocalAttempt
from agent.local.host import nvidia_smi
from agent.local.host.host import Host
from agent.local.host.nvidia_smi import GpuStatus
from agent.local.pods.memory import memory_of
from agent.local.records.attempt_record import PodStart
from dispatcher.model.measurements import MAX_SAMPLE_SECONDS, FailedGpu, GpuUse, Measurements, PodSample

log = logging.getLogger(__name__)

INTERVAL = 3.0
_PAUSE_PER_SECOND_OF_MEASURING = 10  # Large pods take long to measure, and are then measured less often.
_SHORTEST_SAMPLE = 0.1  # CPU time is counted in hundredths of a second.

_PodKey = tuple[str, int]  # An attempt's id and a pod's serial.


@dataclass(frozen=True, slots=True)
class _Counters:
    at: float
    cpu_seconds: float
    memory: int = 0


class LocalMeter:
    def __init__(self, host: Host, attempts: Mapping[str, LocalAttempt]) -> None:
        self.interval = INTERVAL
        self._host = host
        self._attempts = attempts
        self._node_of = host.gpus.nodes_of(host.nodes.values())
        self._began = time.time()
        self._last: dict[_PodKey, _Counters] = {}
        self._logged_problem = ""

    async def measure(self) -> Measurements:
        statuses = await self._gpu_statuses()
        failed = tuple(FailedGpu(self._node_of[gpu], gpu, why) for gpu, why in self._host.gpus.failed.items())
        pods = {
            (attempt.id, serial): attempt.record.starts[serial]
            for attempt in self._attempts.values()
            for serial in attempt.record.supervised & attempt.record.starts.keys()
        }
        counters, spent = await in_own_thread(_read_counters, pods) if pods else ({}, 0.0)
        self.interval = max(INTERVAL, _PAUSE_PER_SECOND_OF_MEASURING * spent)
        return Measurements(tuple(self._samples(pods, counters, statuses)), failed)

    def _samples(
        self,
        pods: Mapping[_PodKey, PodStart],
        counters: dict[_PodKey, _Counters],
        statuses: Mapping[str, GpuStatus],
    ) -> Iterator[PodSample]:
        earlier, self._last = self._last, {}
        for key, now in counters.items():
            # An earlier agent may have reported part of the use of a pod that it started.
            at_start = _Counters(pods[key].time, 0) if pods[key].time >= self._began else now
            last = earlier.get(key, at_start)
            seconds = now.at - last.at
            self._last[key] = last if 0 <= seconds < _SHORTEST_SAMPLE else now
            if _SHORTEST_SAMPLE <= seconds <= MAX_SAMPLE_SECONDS:
                yield PodSample(
                    attempt=key[0],
                    serial=key[1],
                    seconds=seconds,
                    cpu=round(1000 * max(0, now.cpu_seconds - last.cpu_seconds) / seconds),
                    memory=now.memory,
                    gpus=tuple(self._gpu_use(gpu, statuses.get(gpu, GpuStatus())) for gpu in pods[key].gpus),
                )

    def _gpu_use(self, index: str, status: GpuStatus) -> GpuUse:
        return GpuUse(index, status.utilization, status.memory, shared=index in self._host.gpus.shares)

    async def _gpu_statuses(self) -> dict[str, GpuStatus]:
        """While nvidia-smi itself fails, nothing is measured, and no GPU's health is judged anew."""
        if not self._node_of or not nvidia_smi.is_installed():
            return {}
        try:
            statuses = await in_own_thread(nvidia_smi.gpu_statuses, self._node_of)
        except OSError as error:
            if str(error) != self._logged_problem:
                self._logged_problem = str(error)
                log.warning("cannot measure the GPUs: %s", error)
            return {}
        failed = {gpu: status.fault for gpu, status in statuses.items() if status.fault}
        for gpu in failed.keys() - self._host.gpus.failed.keys():
            log.error("GPU %s has failed, and gets no more pods: %s", gpu, failed[gpu])
        self._host.gpus.failed = failed
        return statuses


@dataclass(frozen=True, slots=True)
class _Process:
    parent: int
    own_ticks: int
    reaped_ticks: int  # The CPU time of the children that it has waited for.


def _read_counters(pods: Mapping[_PodKey, PodStart]) -> tuple[dict[_PodKey, _Counters], float]:
    """A pod is all the descendants of its supervisor. This also returns the CPU seconds that it took."""
    began, now, processes = time.thread_time(), time.time(), _processes()
    children = defaultdict(list)
    for pid, process in processes.items():
        children[process.parent].append(pid)
    counters = {}
    for key, start in pods.items():
        main = processes.get(start.pid)
        # A pod whose supervisor has just died is a child of init.
        if main and main.parent != 1 and (supervisor := processes.get(main.parent)):
            members = children[main.parent].copy()
            for pid in members:
                members += children[pid]
            ticks = sum(processes[pid].own_ticks + processes[pid].reaped_ticks for pid in members)
            seconds = (supervisor.reaped_ticks + ticks) / os.sysconf("SC_CLK_TCK")
            counters[key] = _Counters(now, seconds, memory_of(members))
    return counters, time.thread_time() - began


def _processes() -> dict[int, _Process]:
    """Reads /proc itself, which is several times quicker than psutil. Without it, nothing is measured."""
    processes = {}
    for path in Path("/proc").glob("[0-9]*") if sys.platform == "linux" else ():
        with suppress(OSError, IndexError, ValueError):
            fields = (path / "stat").read_bytes().rpartition(b")")[2].split()
            user, system, reaped_user, reaped_system = map(int, fields[11:15])
            processes[int(path.name)] = _Process(int(fields[1]), user + system, reaped_user + reaped_system)
    return processes
