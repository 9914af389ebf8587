"""JobService: submits, lists, watches and changes jobs."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Mapping

from dispatcher.api.jobs import JOB_STATES, details_to_proto, job_to_proto, result_to_proto
from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.api.v1.jobs_pb2_grpc import JobServiceServicer
from dispatcher.api.views import JobResult, JobSummary
from dispatcher.formats.submission import redacted
from dispatcher.model.errors import Conflict, NotFound, Refusal
from dispatcher.model.states import JobState
from dispatcher.scheduling import Engine
from dispatcher.server.jobs.reasons import lacks_reason, with_current_reasons, with_reasons
from dispatcher.server.jobs.selections import check_labels, find_job, queues_under, select_jobs, unknown_queue
from dispatcher.server.jobs.submissions import Submissions
from dispatcher.server.jobs.watches import Watches
from dispatcher.server.leader.commit_loop import Leader
from dispatcher.server.rpc import paging
from dispatcher.server.rpc.calls import Context, current_caller
from dispatcher.store.queries.jobs import (
    JobFilter,
    job_details,
    jobs_by_id,
    jobs_with_owners,
    list_jobs,
    pruned,
)

_Change = Callable[[Engine, str, str, float], None]  # its arguments are the job's id, the actor and the time


class JobService(JobServiceServicer):
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._read = leader.storage.read
        self._submissions = Submissions(leader)
        self._watches = Watches(leader)

    async def SubmitJobs(self, request: pb.SubmitJobsRequest, context: Context) -> pb.SubmitJobsResponse:
        result = await self._submissions.submit(current_caller(), request)
        return pb.SubmitJobsResponse(jobs=map(job_to_proto, result.jobs), warnings=result.warnings)

    async def GetJob(self, request: pb.GetJobRequest, context: Context) -> pb.GetJobResponse:
        job_id = await find_job(self._leader, current_caller(), request.job)
        job, spec, attempts = await self._read(job_details, job_id)
        [job] = with_reasons(self._leader, [job])
        if lacks_reason(job) and self._leader.healthy:  # the job is about to start or end
            await self._leader.committed()
            job, spec, attempts = await self._read(job_details, job_id)
            [job] = with_reasons(self._leader, [job])
        return details_to_proto(job, redacted(spec), attempts)

    async def ListJobs(self, request: pb.ListJobsRequest, context: Context) -> pb.ListJobsResponse:
        caller, size = current_caller(), paging.page_size(request.page_size)
        chosen = JobFilter(
            queues=queues_under(self._leader, caller, request.queue) if request.queue else caller.queues,
            states={JOB_STATES.from_proto(state, "states") for state in request.states},
            labels=check_labels(request.labels),
            only_live=not (request.include_finished or request.states),
        )
        found = await self._read(list_jobs, chosen, paging.key_in(request.page_token) or 0, size + 1)
        if not found and request.queue and request.queue not in self._leader.catalog.queues:
            raise unknown_queue(request.queue)
        jobs = with_reasons(self._leader, [job for _, job in found])
        page, token = paging.first_page(map(job_to_proto, jobs), [seq for seq, _ in found], size)
        return pb.ListJobsResponse(jobs=page, next_page_token=token)

    async def WatchJobs(
        self, request: pb.WatchJobsRequest, context: Context
    ) -> AsyncIterator[pb.WatchJobsResponse]:
        selected = await select_jobs(self._leader, current_caller(), request.selection, JobFilter())
        if not selected:
            raise NotFound("no job has these labels; `dispatcher jobs --all` lists them")
        ids: dict[str, None] = {}
        for found in selected.values():
            if isinstance(found, Refusal):
                raise found
            ids[found] = None
        with self._watches.open(list(ids)) as watch:
            async for jobs in watch.pages():
                for page in paging.by_bytes(map(job_to_proto, jobs)):
                    yield pb.WatchJobsResponse(jobs=page, total=len(ids))

    async def CancelJobs(self, request: pb.CancelJobsRequest, context: Context) -> pb.ChangeJobsResponse:
        return await self._change(request.selection, Engine.cancel, done_in=JobState.CANCELLED)

    async def HoldJobs(self, request: pb.HoldJobsRequest, context: Context) -> pb.ChangeJobsResponse:
        return await self._change(request.selection, Engine.hold)

    async def ReleaseJobs(self, request: pb.ReleaseJobsRequest, context: Context) -> pb.ChangeJobsResponse:
        return await self._change(request.selection, Engine.release)

    async def SetPriority(self, request: pb.SetPriorityRequest, context: Context) -> pb.ChangeJobsResponse:
        return await self._change(
            request.selection,
            lambda engine, job, actor, now: engine.set_priority(job, request.priority, actor, now),
        )

    async def _change(
        self, selection: pb.Selection, change: _Change, done_in: JobState | None = None
    ) -> pb.ChangeJobsResponse:
        """Changes or refuses each job separately. A job that has finished as `done_in` counts as changed."""
        caller = current_caller()
        selected = await select_jobs(
            self._leader, caller, selection, JobFilter(owner=caller.only_jobs_of, only_live=True)
        )
        ids = list(dict.fromkeys(found for found in selected.values() if isinstance(found, str)))
        before = await self._read(jobs_with_owners, ids)
        refusals: dict[str, Refusal] = {}
        with self._leader.changing() as state:
            now = self._leader.clock.now()
            for job, owner in before:
                try:
                    caller.check_may_change(job, owner)
                    change(state.engine, job.id, caller.name, now)
                except Refusal as refusal:
                    refusals[job.id] = refusal
        await self._leader.committed()
        after = {
            job.id: job for job in await with_current_reasons(self._leader, await self._read(jobs_by_id, ids))
        }
        results = (_result(target, found, after, refusals, done_in) for target, found in selected.items())
        return pb.ChangeJobsResponse(results=map(result_to_proto, results))


def _result(
    target: str,
    found: str | Refusal,
    jobs: Mapping[str, JobSummary],
    refusals: Mapping[str, Refusal],
    done_in: JobState | None,
) -> JobResult:
    if isinstance(found, Refusal):
        return JobResult(target, refusal=found)
    if found not in jobs:
        return JobResult(target, refusal=pruned(found))
    job, refusal = jobs[found], refusals.get(found)
    if isinstance(refusal, NotFound):  # the engine forgets finished jobs
        refusal = None if job.state is done_in else Conflict(f"the job {job.id} has finished, as {job.state}")
    return JobResult(target, refusal=refusal) if refusal else JobResult(target, job)
