"""Cancels, holds, releases or reprioritizes jobs. Many are changed in parts, each with its own commit."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.api.views import JobResult, JobSummary
from dispatcher.model.errors import Conflict, NotFound, Refusal
from dispatcher.model.states import JobState
from dispatcher.scheduling import Engine
from dispatcher.server.auth.access import Caller
from dispatcher.server.jobs.reasons import with_current_reasons
from dispatcher.server.jobs.selections import select_jobs
from dispatcher.server.leader.leader import Leader
from dispatcher.store.queries.jobs import JobFilter, jobs_with_owners, pruned

Change = Callable[[Engine, str, str, float], None]  # its arguments are the job's id, the actor and the time

_JOBS_IN_PART = 500


async def change_jobs(
    leader: Leader,
    caller: Caller,
    selection: pb.Selection,
    change: Change,
    done_in: JobState | None,
    prepare: Callable[[Sequence[str]], Awaitable[None]] | None = None,
    jobs_in_part: int | None = None,
) -> list[JobResult]:
    """Changes or refuses each job separately. A job that has finished as `done_in` counts as changed.

    `prepare` is given the ids of each part just before it is changed.
    """
    selected = await select_jobs(
        leader, caller, selection, JobFilter(owner=caller.only_jobs_of, only_live=True)
    )
    refusals: dict[str, Refusal] = {}
    for part in _parts(await _waiting_first(leader, selected.ids), jobs_in_part):
        if prepare:
            await prepare(part)
        async with leader.pacer.turn():
            refusals |= _change_part(leader, caller, part, change)
        await leader.committed()
    outcomes: dict[str, JobSummary | Refusal] = {}
    for part in _parts(selected.ids):
        stored = await leader.storage.read(jobs_with_owners, part)
        shown = await with_current_reasons(leader, [job for job, _ in stored])
        for job, (_, owner) in zip(shown, stored, strict=True):
            outcomes[job.id] = _refusal(caller, job, owner, refusals.get(job.id), done_in) or job

    def result(target: str) -> JobResult:
        found = selected.by_target.get(target, target)
        outcome = found if isinstance(found, Refusal) else outcomes.get(found) or pruned(found)
        return (
            JobResult(target, refusal=outcome) if isinstance(outcome, Refusal) else JobResult(target, outcome)
        )

    return await leader.pacer.map(result, selected.by_target or selected.ids)


async def _waiting_first(leader: Leader, ids: Sequence[str]) -> list[str]:
    """Otherwise the room of a sweep's cancelled jobs would go to those that are still to be cancelled."""
    with leader.reading() as state:
        placed = state.engine.state.allocation_of
    waiting: list[str] = []
    others: list[str] = []
    await leader.pacer.map(lambda job_id: (others if job_id in placed else waiting).append(job_id), ids)
    return waiting + others


def _parts(ids: Sequence[str], size: int | None = None) -> list[Sequence[str]]:
    size = size or _JOBS_IN_PART
    return [ids[start : start + size] for start in range(0, len(ids), size)]


def _change_part(leader: Leader, caller: Caller, ids: Sequence[str], change: Change) -> dict[str, Refusal]:
    refusals = {}
    with leader.changing() as state:
        now = leader.clock.now()
        for job_id in ids:
            try:
                if job := state.engine.job(job_id):
                    caller.check_may_change(job, job.owner)
                change(state.engine, job_id, caller.name, now)
            except Refusal as refusal:
                refusals[job_id] = refusal.with_traceback(None)
    return refusals


def _refusal(
    caller: Caller, job: JobSummary, owner: str, refusal: Refusal | None, done_in: JobState | None
) -> Refusal | None:
    if not isinstance(refusal, NotFound):
        return refusal
    try:  # The engine forgets finished jobs, so only the row says whose this one was and how it ended.
        caller.check_may_change(job, owner)
    except Refusal as forbidden:
        return forbidden
    return None if job.state is done_in else Conflict(f"the job {job.id} has finished, as {job.state}")
