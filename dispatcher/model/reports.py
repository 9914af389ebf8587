"""What the dispatcher and an agent tell each other of an attempt: state, never commands."""

from __future__ import annotations

from dataclasses import dataclass, field

from dispatcher.model.jobs import Pod
from dispatcher.model.specs import JobSpec
from dispatcher.model.states import Outcome, Reason


@dataclass(frozen=True, slots=True)
class Assignment:
    """What should be on the cluster. It may arrive any number of times."""

    attempt: str
    run: bool  # false: stop all of it and answer `gone`, even if it is unknown
    job: str = ""
    job_name: str = ""
    number: int = 0
    copy: int = 0
    spec: JobSpec | None = None  # always there when `run` is
    pods: tuple[Pod, ...] = ()  # those not gone: run the booked ones and stop the releasing ones
    launched: bool = False  # it was seen running: with no record of it, it is lost and must not run again


@dataclass(frozen=True, slots=True)
class PodReport:
    serial: int
    gone: bool = False  # nothing of it is left; frees its room once it has been told to stop
    exit_code: int | None = None
    log: str = ""
    message: str = ""


@dataclass(frozen=True, slots=True)
class AttemptReport:
    """What is on the cluster. Repeating a report changes nothing.

    `outcome` is the attempt's own result: `succeeded`, `failed` (PodFailed, OutOfMemory, TimeLimit,
    Lost) or `refused` (Invalid, Unsuitable, TemporaryRefusal, Displaced). It stays None for an
    attempt that was stopped on request, whatever its exit codes. Report it as soon as it is known:
    the dispatcher answers with a stop, and the attempt ends at `gone`.
    """

    attempt: str
    running: bool = False  # its minimum of pods has started, and none is being replaced
    gone: bool = False  # no pod is left, and nothing that could make one
    outcome: Outcome | None = None
    reason: Reason | None = None
    message: str = ""  # the cause of the outcome or, before that, why it is stuck
    pods: tuple[PodReport, ...] = ()
    job: str = field(default="", compare=False)  # if known; a restored database may lack the attempt
