"""The record of a local attempt, and the ending and the report that follow from it. It does no I/O."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent.ending import Ending, disrupted
from agent.local.records.folder import LOG
from dispatcher.model.reports import AttemptReport, PodReport
from dispatcher.model.resources import Resources
from dispatcher.model.states import Outcome, Reason


@dataclass(frozen=True, slots=True)
class PlannedPod:
    name: str
    node: str
    requests: Resources
    initial: bool  # False for a pod that was added when the gang grew.


@dataclass(frozen=True, slots=True)
class AttemptPlan:
    job: str
    port: int
    pods: Mapping[int, PlannedPod]  # By serial, every pod that was booked and is not forgotten.
    extension: float = 0  # How much was added to the time limit. Supervisors read it when their time is up.


@dataclass(frozen=True, slots=True)
class PodStart:
    pid: int
    time: float
    gpus: tuple[str, ...]
    cgroups: tuple[str, ...] = ()
    cpus: tuple[int, ...] = ()  # Those that it is pinned to, if any.
    extendable: bool = False  # Its supervisor is new enough to read the plan's extension.


@dataclass(frozen=True, slots=True)
class PodExit:
    code: int | None  # None if the supervisor died before the pod did.
    stopped: bool  # The supervisor had signalled the pod, so its code means neither success nor failure.
    message: str


@dataclass(frozen=True, slots=True)
class AttemptRecord:
    plan: AttemptPlan | None = None
    ending: Ending | None = None
    starts: Mapping[int, PodStart] = field(default_factory=dict)
    exits: Mapping[int, PodExit] = field(default_factory=dict)
    released: frozenset[int] = frozenset()
    # The pods whose supervisor was alive just before the other fields were read.
    supervised: frozenset[int] = frozenset()

    @property
    def planned(self) -> Mapping[int, PlannedPod]:
        return self.plan.pods if self.plan else {}

    @property
    def booked(self) -> set[int]:
        return self.planned.keys() - self.released

    @property
    def lost(self) -> set[int]:
        """The pods that started, and whose supervisor died without recording an exit."""
        return self.starts.keys() - self.exits.keys() - self.supervised

    @property
    def present(self) -> set[int]:
        """The pods that may still have a process."""
        return self.lost | self.supervised

    @property
    def gone(self) -> bool:
        return self.ending is not None and not self.present

    def former(self, listed: set[int]) -> set[int]:
        """Returns the released pods that may be forgotten, since the dispatcher knows that they are gone.

        The first pod to start is kept, because the time limit counts from its start.
        """
        first = min(self.starts, key=lambda serial: self.starts[serial].time, default=None)
        return set(self.released - listed - self.present - {first}) if self.plan else set()

    def without(self, serials: set[int]) -> AttemptRecord:
        planned = {serial: pod for serial, pod in self.planned.items() if serial not in serials}
        return replace(
            self,
            plan=self.plan and replace(self.plan, pods=planned),
            starts={serial: start for serial, start in self.starts.items() if serial not in serials},
            exits={serial: end for serial, end in self.exits.items() if serial not in serials},
            released=self.released - serials,
        )

    def conclusion(self, wanted: Ending | None) -> Ending | None:
        """Returns the ending to record now, if any. A lost pod or a success overrides `wanted`."""
        booked = self.booked
        exits = [self.exits[serial] for serial in booked if serial in self.exits]
        if lost := self.lost & booked:
            name = self.planned[min(lost)].name
            message = f"pod {name} is missing: the machine restarted, or the pod's supervisor was killed"
            return disrupted(message)
        # An added pod that has not started is not awaited. It may never start, and the gang is complete
        # without it.
        awaited = {s for s in booked if self.planned[s].initial or s in self.starts or s in self.supervised}
        if exits and len(exits) == len(awaited) and all(e.code == 0 and not e.stopped for e in exits):
            return Ending(Outcome.SUCCEEDED)
        if wanted is None and any(e.stopped for e in exits):
            return Ending(Outcome.FAILED, Reason.LOST, "it was stopped by an agent that could not record why")
        return wanted

    def report(self, attempt: str, logs: Path) -> AttemptReport:
        ending = self.ending or Ending()
        present = self.present
        initial = (serial for serial in self.booked if self.planned[serial].initial)
        return AttemptReport(
            attempt,
            running=bool(self.starts) and all(serial in self.starts for serial in initial),
            gone=self.gone,
            outcome=ending.outcome,
            reason=ending.reason,
            message=ending.message,
            pods=tuple(
                self._pod_report(serial, serial not in present, logs)
                for serial in sorted(self.starts.keys() | self.released)
            ),
            job=self.plan.job if self.plan else "",
            blamed_nodes=ending.blamed_nodes,
        )

    def log(self, serial: int, logs: Path) -> Path:
        """Returns the pod's log file. A pod that is released and added again appends to the same file."""
        return logs / f"{self.planned[serial].name}{LOG}"

    def _pod_report(self, serial: int, gone: bool, logs: Path) -> PodReport:
        log = str(self.log(serial, logs)) if serial in self.starts else ""
        end = self.exits.get(serial)
        return PodReport(
            serial=serial,
            gone=gone,
            exit_code=end.code if end else None,
            log=log,
            message=end.message if end else "",
            gpus=self.starts[serial].gpus if serial in self.starts else (),
        )
