"""The jobs that wait for other jobs, or for a place under their sweep's `maxRunning`.

They are in no group of waiting jobs, so they add no demand, take no turn and reserve nothing. An ending only
updates the records here. `actions/unblock.py` then lets jobs through or cancels them, in steps.
"""

from __future__ import annotations

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterable
from itertools import islice
from operator import attrgetter

from dispatcher.model.changes import Changes
from dispatcher.model.jobs import Job
from dispatcher.model.pipelines import NO_LINKS, Condition, LinkRecords, Sweep, conditions_text
from dispatcher.model.states import TAKES_NO_TURN, JobState, Reason

_MOST_NAMED = 5


class Gate:
    """The conditions of one `after`, and the jobs that they have not let through yet, also held ones."""

    __slots__ = ("broken", "conditions", "id", "jobs", "message", "unmet")

    def __init__(self, conditions: list[Condition]) -> None:
        self.id, self.conditions = conditions[0].gate, conditions
        self.jobs: OrderedDict[str, Job] = OrderedDict()
        self.unmet = sum(each.outcome is None for each in conditions)
        self.broken = next((each for each in conditions if each.is_broken), None)
        first = [(each.name, each.when) for each in conditions[:_MOST_NAMED]]
        self.message = f"it runs once {conditions_text(first, len(conditions))}"

    @property
    def is_open(self) -> bool:
        return not (self.unmet or self.broken)

    @property
    def is_decided(self) -> bool:
        """A decided gate never changes again, even if one of its targets is rerun."""
        return not self.unmet or self.broken is not None

    def first_unmet(self, most: int) -> list[Condition]:
        return list(islice((each for each in self.conditions if each.outcome is None), most))


class Throttle:
    """A copy keeps its place from when it may take turns until it ends or is held, also while requeued."""

    __slots__ = ("line", "message", "most", "placed")

    def __init__(self, most: int) -> None:
        self.most = most
        self.message = f"its sweep runs at most {most:,} of its copies at a time"
        self.placed: set[str] = set()
        # A heap of the copies that wait for a place. An entry is stale if its job has changed since.
        self.line: list[tuple[int, int, str]] = []


class BlockedJobs:
    def __init__(self, changes: Callable[[], Changes]) -> None:
        self._changes = changes
        self.sweeps: dict[str, Sweep] = {}  # those with a copy that has not ended
        self.gates: dict[str, Gate] = {}  # those with jobs
        self.throttles: dict[str, Throttle] = {}  # by sweep
        self.decided: OrderedDict[str, Gate] = OrderedDict()
        self.due_throttles: dict[str, Throttle] = {}  # those that may have a place to give
        # By target and then by gate, the places of the conditions on it. Only undecided gates are here.
        self.awaited: dict[str, dict[Gate, tuple[int, ...]]] = {}

    def restore(self, records: LinkRecords, jobs: Iterable[Job]) -> None:
        self._put_sweeps(records.sweeps)
        gates = gates_of(records.conditions)
        linked = [job for job in jobs if job.links is not NO_LINKS] if gates or self.throttles else []
        for job in sorted(linked, key=attrgetter("seq")):
            gate = gates.get(job.links.gate)
            if gate and (job.reason is Reason.WAITING_FOR_JOBS or not gate.is_open):
                gate.jobs[job.id] = job
            if job.reason not in TAKES_NO_TURN and (throttle := self.throttles.get(job.links.sweep)):
                throttle.placed.add(job.id)
        self._put_gates(gate for gate in gates.values() if gate.jobs)

    def submit(self, records: LinkRecords, jobs: Iterable[Job]) -> None:
        """Those of the new jobs that must wait get their reason."""
        changes, gates = self._changes(), gates_of(records.conditions)
        self._put_sweeps(records.sweeps)
        for sweep in records.sweeps:
            changes.sweeps[sweep.id] = sweep
            self._set_outcome(sweep.id, None)
        for job in (job for job in jobs if job.links is not NO_LINKS):
            if job.links.origin:
                self._set_outcome(job.links.origin, None)
            if (gate := gates.get(job.links.gate)) and not gate.is_open:
                self.gates[gate.id] = gate
                gate.jobs[job.id] = job
            if job.reason is None:
                self.set_reason(job)
        changes.conditions.update({(each.gate, each.place): each for each in records.conditions})
        self._put_gates(gate for gate in gates.values() if gate.jobs)

    def set_reason(self, job: Job) -> None:
        """Gives a job that is new, was released or has passed its gate the reason of what blocks it now."""
        if gate := self.gate_of(job):
            job.reason, job.message = Reason.WAITING_FOR_JOBS, gate.message
        elif throttle := self.throttles.get(job.links.sweep):
            job.reason, job.message = Reason.THROTTLED, throttle.message
        else:
            job.reason, job.message = None, ""

    def gate_of(self, job: Job) -> Gate | None:
        gate = self.gates.get(job.links.gate)
        return gate if gate and job.id in gate.jobs else None

    def line_up(self, job: Job) -> None:
        throttle = self.due_throttles[job.links.sweep] = self.throttles[job.links.sweep]
        heapq.heappush(throttle.line, (-job.priority, job.seq, job.id))

    def give_up_place(self, job: Job) -> None:
        if (throttle := self.throttles.get(job.links.sweep)) and job.id in throttle.placed:
            throttle.placed.remove(job.id)
            self.due_throttles[job.links.sweep] = throttle

    def leave_gate(self, job: Job) -> None:
        if gate := self.gate_of(job):
            del gate.jobs[job.id]
            if not gate.jobs:
                del self.gates[gate.id]
                if not self.decided.pop(gate.id, None):
                    self._stop_awaiting(gate)

    def ended(self, job: Job) -> None:
        links = job.links
        if links.gate:
            self.leave_gate(job)
        if self.awaited:
            self._set_outcome(links.origin or job.id, job.state)
        if sweep := self.sweeps.get(links.sweep):
            sweep = self.sweeps[sweep.id] = self._changes().sweeps[sweep.id] = sweep.counting(job.state)
            self.give_up_place(job)
            if not sweep.live:
                del self.sweeps[sweep.id]
                self.throttles.pop(sweep.id, None)
                self.due_throttles.pop(sweep.id, None)
                self._set_outcome(sweep.id, sweep.outcome)

    def _put_sweeps(self, sweeps: Iterable[Sweep]) -> None:
        for sweep in sweeps:
            self.sweeps[sweep.id] = sweep
            if sweep.max_running is not None:
                self.throttles.setdefault(sweep.id, Throttle(sweep.max_running))

    def _put_gates(self, gates: Iterable[Gate]) -> None:
        for gate in gates:
            self.gates[gate.id] = gate
            if gate.is_decided:
                self.decided[gate.id] = gate
                continue
            for each in gate.conditions:
                places = self.awaited.setdefault(each.target, {})
                places[gate] = (*places.get(gate, ()), each.place)

    def _set_outcome(self, target: str, outcome: JobState | None) -> None:
        """Notes that the target has ended or, with None, that it is live again."""
        for gate, places in list(self.awaited[target].items()) if target in self.awaited else ():
            for place in places:
                before = gate.conditions[place]
                if before.outcome is not outcome:
                    gate.unmet += (outcome is None) - (before.outcome is None)
                    condition = gate.conditions[place] = before._replace(outcome=outcome)
                    self._changes().conditions[gate.id, place] = condition
                    gate.broken = gate.broken or (condition if condition.is_broken else None)
            if gate.is_decided:
                self._stop_awaiting(gate)
                self.decided[gate.id] = gate

    def _stop_awaiting(self, gate: Gate) -> None:
        for each in gate.conditions:
            if (places := self.awaited.get(each.target)) and places.pop(gate, None) and not places:
                del self.awaited[each.target]


def gates_of(conditions: Iterable[Condition]) -> dict[str, Gate]:
    by_gate: dict[str, list[Condition]] = {}
    for each in conditions:
        by_gate.setdefault(each.gate, []).append(each)
    return {gate: Gate(sorted(found, key=attrgetter("place"))) for gate, found in by_gate.items()}


def failure_text(condition: Condition) -> str:
    """Why a job whose condition this is will never run."""
    ending = "was cancelled" if condition.outcome is JobState.CANCELLED else str(condition.outcome).lower()
    return f"it was to run once {condition.name} had {condition.when}, but that {ending}"
