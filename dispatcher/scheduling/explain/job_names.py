"""Names other jobs in an explanation. Jobs that the caller may not see appear only by id and queue."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dispatcher.model.explanations import OtherJob
from dispatcher.model.jobs import Job
from dispatcher.model.wording import counted

_MOST_NAMED = 3


@dataclass(frozen=True, slots=True)
class Naming:
    sees: Callable[[str], bool]  # whether the caller may see the jobs of a queue

    def other(self, job: Job) -> OtherJob:
        return OtherJob(job.id, job.queue, job.name if self.sees(job.queue) else "")

    def others(self, jobs: Sequence[Job]) -> tuple[OtherJob, ...]:
        return tuple(map(self.other, jobs))

    def text(self, jobs: Sequence[Job]) -> str:
        names = [name_of(self.other(job)) for job in jobs[:_MOST_NAMED]]
        if len(jobs) > _MOST_NAMED:
            names.append(counted(len(jobs) - _MOST_NAMED, "other job"))
        return listed(names)


def name_of(job: OtherJob) -> str:
    return f"{job.name} ({job.id})" if job.name else f"{job.id} of queue {job.queue}"


def listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))
