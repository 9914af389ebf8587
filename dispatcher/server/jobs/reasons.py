"""Why pending jobs wait. Like jobs share a reason, which the engine has and their rows do not."""

from __future__ import annotations

from collections.abc import Sequence

from dispatcher.api.views import JobSummary
from dispatcher.model.states import JobState
from dispatcher.server.leader.commit_loop import Core
from dispatcher.store.queries.jobs import jobs_by_id


def shares_reason(job: JobSummary) -> bool:
    return job.state is JobState.PENDING and job.reason is None


async def explained(core: Core, jobs: Sequence[JobSummary]) -> list[JobSummary]:
    """The jobs with their reasons. One that has none is about to start or end, so it is read again."""
    shown = with_reasons(core, jobs)
    moving = [job.id for job in shown if shares_reason(job)]
    if not moving or not core.healthy:
        return shown
    await core.committed()
    newer = {job.id: job for job in with_reasons(core, await core.storage.read(jobs_by_id, moving))}
    return [newer.get(job.id, job) for job in shown]


def with_reasons(core: Core, jobs: Sequence[JobSummary]) -> list[JobSummary]:
    shown = list(jobs)
    if not core.healthy:
        return shown
    places = [index for index, job in enumerate(jobs) if shares_reason(job)]
    pause = core.pause
    with core.looking() as state:
        whys = [pause[:2]] * len(places) if pause else state.engine.why_each(jobs[i].id for i in places)
    for index, why in zip(places, whys, strict=True):
        shown[index] = jobs[index].with_reason(*why)
    return shown
