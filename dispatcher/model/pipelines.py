"""Dependencies between jobs, and the records of sweeps.

A user writes a `Dependency`. At submission its name is resolved to a *target*, which is the id of a sweep or
the id that a job had before any rerun, and it becomes a `Condition`. The conditions of one `after` form a
*gate*, which the jobs of a submission share if their `after` is the same.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from dispatcher.model.states import JobState

SWEEP_ID_PREFIX = "s-"
_MOST_NAMED = 5


class DependencyWhen(StrEnum):
    """How a job or a sweep must end for those after it to run."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    ENDED = "ended"

    def accepts(self, outcome: JobState) -> bool:
        return self is DependencyWhen.ENDED or outcome.lower() == self


@dataclass(frozen=True, slots=True)
class Dependency:
    job: str  # The name or id of a job or a sweep.
    when: DependencyWhen = DependencyWhen.SUCCEEDED


def dependency_from_text(text: str) -> Dependency:
    """Reads `JOB` or `JOB:WHEN`, as a flag or an annotation gives a dependency."""
    job, _, when = text.rpartition(":")
    is_when = job and when.lower() in list(DependencyWhen)
    return Dependency(job, DependencyWhen(when.lower())) if is_when else Dependency(text)


class Links(NamedTuple):
    """What ties a job to others. It is one field of the job, which most jobs share."""

    sweep: str = ""
    gate: str = ""
    origin: str = ""  # For a rerun, the id of the first of the jobs that it replaces.
    copy: int | None = None  # For a rerun, its copy number. That of another job follows from its `seq`.


NO_LINKS = Links()


class Condition(NamedTuple):
    gate: str
    place: int  # Its index in the `after`.
    target: str
    name: str  # What messages call the target.
    when: DependencyWhen
    outcome: JobState | None = None  # The target's final state, kept here since the target may be pruned.

    @property
    def is_broken(self) -> bool:
        return self.outcome is not None and not self.when.accepts(self.outcome)


class Sweep(NamedTuple):
    """The copies of one spec. A copy that is rerun counts as not having ended."""

    id: str
    seq: int  # That of its first job.
    name: str
    owner: str
    queue: str
    copies: int
    max_running: int | None = None
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0

    @property
    def live(self) -> int:
        return self.copies - self.succeeded - self.failed - self.cancelled

    @property
    def outcome(self) -> JobState | None:
        """None until its last copy has ended. Then it has failed if any did, and succeeded if all did."""
        if self.live:
            return None
        return (
            JobState.FAILED if self.failed else JobState.CANCELLED if self.cancelled else JobState.SUCCEEDED
        )

    def counting(self, final: JobState, copies: int = 1) -> Sweep:
        """The record after that many more copies have ended in this state."""
        if final is JobState.SUCCEEDED:
            return self._replace(succeeded=self.succeeded + copies)
        if final is JobState.FAILED:
            return self._replace(failed=self.failed + copies)
        return self._replace(cancelled=self.cancelled + copies)


@dataclass(slots=True)
class LinkRecords:
    """The sweeps and the conditions that the `Links` of some jobs refer to."""

    sweeps: list[Sweep] = field(default_factory=list)
    conditions: list[Condition] = field(default_factory=list)


def sweep_id(first_job: str) -> str:
    return SWEEP_ID_PREFIX + first_job.removeprefix("j-")


def gate_id(first_job: str) -> str:
    return "g-" + first_job.removeprefix("j-")


def conditions_text(conditions: Sequence[tuple[str, DependencyWhen]], total: int) -> str:
    """Words such as `a has succeeded and b has ended`, for the first few of `total` names and endings."""
    parts = [f"{name} has {when}" for name, when in conditions[:_MOST_NAMED]]
    if total > len(parts):
        parts.append(f"so on for {total - len(parts):,} more")
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
