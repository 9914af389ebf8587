"""`--enforce`: chooses how this machine limits memory and CPUs, and works out each pod's limits."""

from __future__ import annotations

import hashlib
import logging
import math
import os
import random
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from agent.local.host.cgroup_parents import parent_cgroup
from agent.local.pods.cgroups import Cgroup, remove_cgroups
from agent.local.pods.environment import pod_id
from agent.local.pods.launch import Limits
from dispatcher.model.errors import Invalid
from dispatcher.model.nodes import ENFORCEMENT_LABELS
from dispatcher.model.resources import CPU, MEMORY, Resources

log = logging.getLogger(__name__)

_WITHOUT_CGROUPS = {MEMORY: "polling", CPU: "affinity"}


class NoEnforcement:
    """Requests are only booked."""

    @property
    def labels(self) -> Mapping[str, str]:
        """The labels by which each node says how it limits its pods."""
        return {}

    def limits(self, attempt: str, serial: int, requests: Resources) -> Limits | None:
        return None

    def variables(self, requests: Resources) -> Mapping[str, str]:
        return {}

    def set_held(self, attempt: str, cpus: Iterable[int]) -> None:
        """Notes the CPUs that the attempt's pods are pinned to."""

    def remove_cgroups_of(self, attempt: str) -> None:
        """Removes what a supervisor has left by dying before it recorded its pod's start. This blocks."""


class Enforcement(NoEnforcement):
    def __init__(self, records: Path, parents: Mapping[str, Cgroup]) -> None:
        """`parents` has the agent's own cgroup, for each resource that it can limit with cgroups."""
        self._parents = parents
        # Other agents may share those cgroups, and have attempts with the same ids.
        self._prefix = f"dispatcher-{hashlib.sha256(os.fsencode(records.absolute())).hexdigest()[:8]}-"
        self._pinned: dict[str, list[int]] = {}  # Keyed by attempt.

    @property
    def labels(self) -> Mapping[str, str]:
        return {label: self._method(resource) for resource, label in ENFORCEMENT_LABELS.items()}

    def limits(self, attempt: str, serial: int, requests: Resources) -> Limits:
        limits, name = Limits(), self._prefix + pod_id(attempt, serial)
        if requests[MEMORY]:
            limits["memory"] = requests[MEMORY]
            if MEMORY in self._parents:
                limits["memory_cgroup"] = f"{self._parents[MEMORY].path}/{name}"
        if requests[CPU] and CPU in self._parents:
            limits["millicores"], limits["cpu_cgroup"] = requests[CPU], f"{self._parents[CPU].path}/{name}"
        elif requests[CPU]:
            limits["cpus"] = self._pin(attempt, _whole_cpus(requests))
        return limits

    def variables(self, requests: Resources) -> Mapping[str, str]:
        return {"OMP_NUM_THREADS": str(_whole_cpus(requests))} if requests[CPU] else {}

    def set_held(self, attempt: str, cpus: Iterable[int]) -> None:
        self._pinned[attempt] = list(cpus)
        if not self._pinned[attempt]:
            del self._pinned[attempt]

    def remove_cgroups_of(self, attempt: str) -> None:
        for parent in {parent.path for parent in self._parents.values()}:
            remove_cgroups(map(str, list(Path(parent).glob(f"{self._prefix}{attempt}.*"))))

    def _pin(self, attempt: str, number: int) -> list[int]:
        """Takes the least used CPUs. Ties are broken at random, since other agents here choose too."""
        pods_on = Counter(cpu for cpus in self._pinned.values() for cpu in cpus)
        chosen = sorted(os.sched_getaffinity(0), key=lambda cpu: (pods_on[cpu], random.random()))[:number]
        self._pinned.setdefault(attempt, []).extend(chosen)
        return sorted(chosen)

    def _method(self, resource: str) -> str:
        if resource not in self._parents:
            return _WITHOUT_CGROUPS[resource]
        return "cgroups-v2" if self._parents[resource].is_v2 else "cgroups-v1"


def best_enforcement(records: Path) -> Enforcement:
    """Uses cgroups for each resource for which the agent has the right, and logs what is in force."""
    if sys.platform != "linux":
        raise Invalid("--enforce", "works only on Linux; remove it")
    parents = {}
    for resource, fallback in _WITHOUT_CGROUPS.items():
        try:
            parent = parents[resource] = parent_cgroup(resource)
        except OSError as error:
            log.warning(
                "limiting pods' %s by %s, since cgroups cannot be used: %s", resource, fallback, error
            )
        else:
            log.info("limiting pods' %s by cgroups v%d, below %s", resource, 1 + parent.is_v2, parent.path)
    return Enforcement(records, parents)


def _whole_cpus(requests: Resources) -> int:
    return math.ceil(requests[CPU] / 1000)
