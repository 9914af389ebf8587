"""Gives an export's jobs their `after`, `sweep` and `maxRunning`, so that a replay keeps their order."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatcher.model.limits import MAX_LONG_NAME_LENGTH
from dispatcher.model.notation import Entry
from dispatcher.model.pipelines import Condition, DependencyWhen, LinkRecords, Links, Sweep

_ROOM_FOR_ID = 30


class LinkedJob(NamedTuple):
    id: str
    name: str
    links: Links
    arrival: float
    passed_at: float  # When it first started or was cancelled. A later rerun is not what it waited for.
    failed: bool


def link_entries(jobs: Sequence[LinkedJob], records: LinkRecords) -> dict[str, Entry]:
    """By job id, the keys to add to its entry. Conditions on jobs that the export lacks are left out."""
    if not (records.conditions or any(sweep.max_running for sweep in records.sweeps)):
        return {}
    linker = _Linker(jobs, records)
    for sweep in records.sweeps:
        linker.add_sweep(sweep)
    afters = {gate: linker.after(gate) for gate in linker.gates}
    for job in jobs:
        if after := afters.get(job.links.gate):
            linker.entries[job.id]["after"] = after
    return linker.entries


class _Linker:
    def __init__(self, jobs: Sequence[LinkedJob], records: LinkRecords) -> None:
        self.entries: dict[str, Entry] = defaultdict(dict)
        self.gates: dict[str, list[Condition]] = defaultdict(list)
        self._taken = Counter([*(job.name for job in jobs), *(sweep.name for sweep in records.sweeps)])
        self._members: dict[str, list[LinkedJob]] = defaultdict(list)  # By target, reruns included.
        # By gate, when its first job got past it. By target, the earliest such time among its gates.
        self._passed_at: dict[str, float] = defaultdict(lambda: math.inf)
        # By id, a sweep's name in the export, and the reruns that came too late to be part of it there.
        self._sweeps: dict[str, tuple[str, list[LinkedJob]]] = {}
        self._failing: set[str] = set()  # The targets whose failures are replayed.
        for job in jobs:
            self._passed_at[job.links.gate] = min(job.passed_at, self._passed_at[job.links.gate])
            for target in filter(None, (job.links.origin or job.id, job.links.sweep)):
                self._members[target].append(job)
        for each in records.conditions:
            self.gates[each.gate].append(each)
            self._passed_at[each.target] = min(self._passed_at[each.gate], self._passed_at[each.target])

    def add_sweep(self, sweep: Sweep) -> None:
        if not (sweep.max_running or sweep.id in self._passed_at):
            return
        name, late, members = self._unique(sweep.name, sweep.id), [], self._members[sweep.id]
        limit = {"maxRunning": sweep.max_running} if sweep.max_running else {}
        for job in members:
            if job.links.origin and job.arrival > self._passed_at[sweep.id]:
                late.append(job)
            else:
                self.entries[job.id] |= {"sweep": name, **limit}
        self._sweeps[sweep.id] = name if len(late) < len(members) else "", late

    def after(self, gate: str) -> list[Entry]:
        """A job that really got past its conditions only has to wait for their endings in a replay."""
        conditions = self.gates[gate]
        opened = all(each.outcome and not each.is_broken for each in conditions)
        for target in set() if opened else {each.target for each in conditions} - self._failing:
            self._failing.add(target)
            for job in (job for job in self._members[target] if job.failed):
                self.entries[job.id]["fail"] = True
        return [
            {"job": name, "when": DependencyWhen.ENDED if opened else each.when}
            for each in conditions
            for name in self._names(each.target, self._passed_at[gate])
        ]

    def _names(self, target: str, passed_at: float) -> Iterator[str]:
        """What stands for the target, for a gate that was passed at that time."""
        sweep, runs = self._sweeps.get(target) or ("", self._members[target])
        if sweep:
            yield sweep
        latest = {
            job.links.origin or job.id: job
            for job in runs
            if job.arrival <= passed_at or not job.links.origin
        }
        for job in latest.values():
            name = self.entries[job.id]["name"] = self._unique(job.name, job.id)
            yield name

    def _unique(self, name: str, key: str) -> str:
        longest = MAX_LONG_NAME_LENGTH - _ROOM_FOR_ID
        return name if self._taken[name] == 1 and len(name) <= longest else f"{name[:longest]}.{key}"
