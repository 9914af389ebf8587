"""Adds to jobs what their rows lack: why a pending job waits, and that a placed one has not been heard from.

The engine keeps one reason for each group of like jobs, and one silence for each cluster.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import chain

from dispatcher.api.views import JobSummary
from dispatcher.model.contact import Silence
from dispatcher.model.states import JobState, Reason
from dispatcher.scheduling.state.views.silence import silence_of
from dispatcher.server.leader.leader import Leader
from dispatcher.store.queries.jobs import jobs_by_id

_JOBS_IN_PART = 500


def lacks_reason(job: JobSummary) -> bool:
    return job.state is JobState.PENDING and job.reason is None


def is_placed(job: JobSummary) -> bool:
    return job.cluster is not None and job.finished_at is None


async def with_current_reasons(leader: Leader, jobs: Sequence[JobSummary]) -> list[JobSummary]:
    """Like `with_reasons`, but reads a job again if it has no reason, as it is about to start or end."""
    shown = await _with_reasons_in_parts(leader, jobs)
    # A job that has a message is waiting for its first turn, which a long cycle will not give it soon.
    moving = [job.id for job in shown if lacks_reason(job) and not (job.message and leader.loop.behind)]
    if not moving or not leader.healthy:
        return shown
    await leader.committed()
    stored = await leader.storage.read(jobs_by_id, moving)
    newer = {job.id: job for job in await _with_reasons_in_parts(leader, stored)}
    return [newer.get(job.id, job) for job in shown]


async def _with_reasons_in_parts(leader: Leader, jobs: Sequence[JobSummary]) -> list[JobSummary]:
    parts = (jobs[start : start + _JOBS_IN_PART] for start in range(0, len(jobs), _JOBS_IN_PART))
    return list(chain.from_iterable(await leader.pacer.map(partial(with_reasons, leader), parts)))


def with_reasons(leader: Leader, jobs: Sequence[JobSummary]) -> list[JobSummary]:
    """Returns the jobs with the engine's reasons, or unchanged while there is no engine."""
    shown = list(jobs)
    if not leader.healthy:
        return shown
    places = [index for index, job in enumerate(jobs) if lacks_reason(job)]
    pause = leader.pause
    with leader.reading() as state:
        whys = [pause[:2]] * len(places) if pause else state.engine.why_each(jobs[i].id for i in places)
        for index, job in enumerate(jobs):
            if is_placed(job) and (silence := silence_of(state.engine.state, job.id)):
                shown[index] = _with_silence(job, silence)
    for index, why in zip(places, whys, strict=True):
        shown[index] = jobs[index].with_reason(*why)
    return shown


def _with_silence(job: JobSummary, silence: Silence) -> JobSummary:
    since = f"{datetime.fromtimestamp(silence.since, UTC):%Y-%m-%d %H:%M:%S} UTC"
    news = f"it has not been heard from since {since}, when {silence.source} went silent"
    message = f"{job.message}; {news}" if job.message else news
    return job.with_reason(job.reason or Reason.SILENT, message, silence.since)
