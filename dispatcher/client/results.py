"""What the client returns and raises beyond the API's own values."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from dispatcher.api.views import JobSummary
from dispatcher.model.errors import Refusal
from dispatcher.model.explanations import ShareChange
from dispatcher.model.fleet_diff import FleetChange


class Submission(list[JobSummary]):
    """The submitted jobs, in order, with one for each copy."""

    def __init__(self, jobs: Iterable[JobSummary], warnings: Iterable[str]) -> None:
        super().__init__(jobs)
        self.warnings = list(warnings)


class Changed(list[JobSummary]):
    """The jobs that were changed. `refusals` says, by id or name, why others were not."""

    def __init__(self, jobs: Iterable[JobSummary], refusals: dict[str, Refusal]) -> None:
        super().__init__(jobs)
        self.refusals = refusals


@dataclass(frozen=True, slots=True)
class Applied:
    """The names of all that a fleet listed, the warnings about it, and what it changed."""

    queues: list[str]
    clusters: list[str]
    warnings: list[str]
    flavors: list[str] = field(default_factory=list, kw_only=True)
    channels: list[str] = field(default_factory=list, kw_only=True)
    changes: list[FleetChange] = field(default_factory=list, kw_only=True, compare=False)


@dataclass(frozen=True, slots=True)
class FleetPreview(Applied):
    """What applying a fleet would do. `shares` has every queue, parents before their children."""

    shares: list[ShareChange]


@dataclass(frozen=True, slots=True)
class PodOutputs:
    """What was downloaded of one pod. `attempt` is the number of the attempt that saved it."""

    pod: str
    attempt: int
    path: Path
    files: int
    size: int


class Download(list[PodOutputs]):
    """The pods that have saved outputs. `warnings` says what the latest attempt could not save."""

    def __init__(self, pods: Iterable[PodOutputs], warnings: Iterable[str]) -> None:
        super().__init__(pods)
        self.warnings = list(warnings)


class Timeout(TimeoutError):
    """Jobs did not finish in time, and are left running. `jobs` has all that were awaited, as last seen."""

    def __init__(self, message: str, jobs: Iterable[JobSummary] = ()) -> None:
        super().__init__(message)
        self.jobs = list(jobs)


@dataclass(frozen=True, slots=True)
class ExecResult:
    """How a command in a pod ended, and what it wrote."""

    exit_code: int  # 128 plus the number, if a signal ended it.
    stdout: bytes
    stderr: bytes
    pod: str
