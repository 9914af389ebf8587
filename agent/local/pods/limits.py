"""Holds one pod to its limits, for its supervisor. It imports only what loads quickly."""

from __future__ import annotations

import os
import time

from agent.local.pods.cgroups import Cgroup, join_cgroups, remove_cgroups
from agent.local.pods.memory import memory_bound, memory_of
from agent.local.pods.processes import descendants

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection

    from agent.local.pods.launch import Limits

_CHECK_SECONDS = 0.25
_PAUSE_PER_SECOND_OF_CHECKING = 20  # So watching a pod takes at most a twentieth of a CPU.


class PodLimits:
    def __init__(self, limits: Limits | None) -> None:
        self._limits: Limits = limits or {}
        paths = (self._limits.get("memory_cgroup"), self._limits.get("cpu_cgroup"))
        self.cgroups = list(dict.fromkeys(filter(None, paths)))
        self.cpus = self._limits.get("cpus", [])
        # When `why_out_of_memory` is next due, by the monotonic clock.
        self.check_at = 0.0 if "memory" in self._limits else float("inf")

    def apply(self, pid: int) -> None:
        """Call it before the process runs its command, so that all its descendants inherit the limits."""
        limits = self._limits
        try:
            for path in self.cgroups:
                Cgroup(path).make()
            if "memory_cgroup" in limits:
                Cgroup(limits["memory_cgroup"]).limit_memory(limits["memory"])
            if "cpu_cgroup" in limits:
                Cgroup(limits["cpu_cgroup"]).limit_cpu(limits["millicores"])
            confine(pid, self.cgroups, self.cpus)
        except OSError as error:
            raise OSError(f"cannot set its limits: {error}") from None

    def why_out_of_memory(self) -> str:
        """Returns a message with the pod's peak if it has gone over its memory, and otherwise nothing."""
        if "memory" not in self._limits:
            return ""
        most, began = self._limits["memory"], time.process_time()
        peak = self._peak_if_over(most)
        spent = time.process_time() - began
        self.check_at = time.monotonic() + max(_CHECK_SECONDS, _PAUSE_PER_SECOND_OF_CHECKING * spent)
        if peak is None:
            return ""
        return f"ran out of memory: it asked for {_size(most)}, and its peak was {_size(peak)}"

    def remove(self) -> None:
        remove_cgroups(self.cgroups)

    def _peak_if_over(self, most: int) -> int | None:
        if "memory_cgroup" in self._limits:
            # In v1 the kernel kills only the largest process, which the pod might outlive.
            cgroup = Cgroup(self._limits["memory_cgroup"])
            return (cgroup.peak_memory() or most) if cgroup.oom_kills() else None
        pids = descendants()
        return used if memory_bound(pids) > most and (used := memory_of(pids)) > most else None


def confine(pid: int, cgroups: Collection[str], cpus: Collection[int]) -> None:
    """Puts a process under the limits of a pod, as the record of its start has them."""
    join_cgroups(cgroups, pid)
    if cpus:
        os.sched_setaffinity(pid, cpus)


def _size(amount: int) -> str:
    unit, suffix = (2**30, "Gi") if amount >= 2**30 else (2**20, "Mi") if amount >= 2**20 else (2**10, "Ki")
    return f"{round(amount / unit, 2):g}{suffix}"
