"""JobService: submits, lists, watches and changes jobs."""

from __future__ import annotations

from collections.abc import AsyncIterator
from itertools import chain

from dispatcher.api.jobs import JOB_STATES, JobWriter, details_to_proto, result_to_proto
from dispatcher.api.sweeps import copies_to_proto, sweep_to_proto
from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.api.v1.jobs_pb2_grpc import JobServiceServicer
from dispatcher.api.values import read_time
from dispatcher.api.views import JobResult
from dispatcher.model import limits
from dispatcher.model.checks import check_text
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.model.states import JobState
from dispatcher.scheduling import Engine
from dispatcher.server.files.uploads import Uploads
from dispatcher.server.jobs.changes import Change, change_jobs
from dispatcher.server.jobs.extensions import Extensions
from dispatcher.server.jobs.reasons import lacks_reason, with_reasons
from dispatcher.server.jobs.reruns import rerun_jobs
from dispatcher.server.jobs.selections import (
    check_labels,
    find_job,
    nothing_selected,
    queues_under,
    select_jobs,
    unknown_queue,
)
from dispatcher.server.jobs.submissions import Submissions
from dispatcher.server.jobs.sweeps import summarize_sweep
from dispatcher.server.jobs.watches import Watches
from dispatcher.server.leader.leader import Leader
from dispatcher.server.rpc import paging
from dispatcher.server.rpc.calls import Context, current_caller
from dispatcher.server.runtime.shielding import run_shielded
from dispatcher.store.queries.jobs import (
    JobFilter,
    job_details,
    owner_of,
    page_of_jobs,
    submitters,
)


class JobService(JobServiceServicer):
    def __init__(self, leader: Leader, uploads: Uploads) -> None:
        self._leader = leader
        self._read = leader.storage.read
        self.submissions = Submissions(leader, uploads)
        self._watches = Watches(leader)
        self._extensions = Extensions(leader)

    async def SubmitJobs(self, request: pb.SubmitJobsRequest, context: Context) -> pb.SubmitJobsResponse:
        result = await self.submissions.submit(current_caller(), request)
        write = JobWriter(request.share_labels, limits.MAX_LABEL_BYTES_IN_ANSWER)
        jobs = (pb.SubmitJobsResponse(jobs=[write(job)]) for job in result.jobs)
        parts = chain([pb.SubmitJobsResponse(warnings=result.warnings)], jobs)
        return await paging.encode_in_parts(self._leader.pacer, parts)

    async def GetJob(self, request: pb.GetJobRequest, context: Context) -> pb.GetJobResponse:
        job_id = await find_job(self._leader, current_caller(), request.job)
        job, spec, attempts = await self._read(job_details, job_id)
        [job] = with_reasons(self._leader, [job])
        if lacks_reason(job) and self._leader.healthy:  # the job is about to start or end
            await self._leader.committed()
            job, spec, attempts = await self._read(job_details, job_id)
            [job] = with_reasons(self._leader, [job])
        shown = current_caller().view_of_spec(spec, await self._read(owner_of, job_id))
        return details_to_proto(job, shown, attempts)

    async def ListJobs(self, request: pb.ListJobsRequest, context: Context) -> pb.ListJobsResponse:
        caller, size = current_caller(), paging.page_size(request.page_size)
        chosen = JobFilter(
            queues=queues_under(self._leader, caller, request.queue) if request.queue else caller.queues,
            states={JOB_STATES.from_proto(state, "states") for state in request.states},
            labels=check_labels(request.labels),
            only_live=not (request.include_finished or request.states),
            user=request.user or None,
            owner=caller.owner if request.mine else None,
            since=read_time(request, "since"),
        )
        check_text("user", request.user)
        if request.last < 0:
            raise Invalid("last", f"must be 0 or more, not {request.last}")
        found = await self._read(
            page_of_jobs, chosen, paging.key_in(request.page_token), request.last, size + 1
        )
        if not found and request.queue and request.queue not in self._leader.catalog.queues:
            raise unknown_queue(request.queue)
        jobs = with_reasons(self._leader, [job for _, job in found])
        page, token = paging.first_page(
            map(JobWriter(request.share_labels), jobs), [seq for seq, _ in found], size
        )
        return pb.ListJobsResponse(jobs=page, next_page_token=token)

    async def ListSubmitters(
        self, request: pb.ListSubmittersRequest, context: Context
    ) -> pb.ListSubmittersResponse:
        if not request.labels:
            raise Invalid("labels", "is empty; give at least one")
        chosen = JobFilter(
            current_caller().queues,
            labels=check_labels(request.labels),
            only_live=not request.include_finished,
        )
        return pb.ListSubmittersResponse(users=await self._read(submitters, chosen))

    async def WatchJobs(
        self, request: pb.WatchJobsRequest, context: Context
    ) -> AsyncIterator[pb.WatchJobsResponse]:
        selected = await select_jobs(
            self._leader, current_caller(), request.selection, JobFilter(only_current=True)
        )
        for found in selected.by_target.values():
            if isinstance(found, Refusal):
                raise found
        if not selected.ids:
            raise nothing_selected(request.selection)
        write = JobWriter(request.selection.share_labels)
        with self._watches.open(selected.ids) as watch:
            async for jobs in watch.pages():
                for page in paging.by_bytes(map(write, jobs)):
                    yield pb.WatchJobsResponse(jobs=page, total=len(selected.ids))

    async def CancelJobs(self, request: pb.CancelJobsRequest, context: Context) -> pb.ChangeJobsResponse:
        return await self._change(request.selection, Engine.cancel, done_in=JobState.CANCELLED)

    async def HoldJobs(self, request: pb.HoldJobsRequest, context: Context) -> pb.ChangeJobsResponse:
        return await self._change(request.selection, Engine.hold)

    async def ReleaseJobs(self, request: pb.ReleaseJobsRequest, context: Context) -> pb.ChangeJobsResponse:
        def release(engine: Engine, job: str, actor: str, now: float) -> None:
            self._leader.job_faults.check_release(engine.job(job), now)
            engine.release(job, actor, now)

        return await self._change(request.selection, release)

    async def SetPriority(self, request: pb.SetPriorityRequest, context: Context) -> pb.ChangeJobsResponse:
        return await self._change(
            request.selection,
            lambda engine, job, actor, now: engine.set_priority(job, request.priority, actor, now),
        )

    async def ExtendJobs(self, request: pb.ExtendJobsRequest, context: Context) -> pb.ChangeJobsResponse:
        results = await run_shielded(self._extensions.extend(current_caller(), request))
        return await self._answer(request.selection, results)

    async def RerunJobs(self, request: pb.RerunJobsRequest, context: Context) -> pb.ChangeJobsResponse:
        return await self._answer(
            request.selection, await rerun_jobs(self._leader, current_caller(), request)
        )

    async def GetSweep(self, request: pb.GetSweepRequest, context: Context) -> pb.GetSweepResponse:
        size, last = paging.page_size(request.page_size), paging.key_in(request.page_token)
        states = {JOB_STATES.from_proto(state, "states") for state in request.states}
        first = 0 if last is None else last + 1
        sweep = await summarize_sweep(self._leader, current_caller(), request.sweep, states, first, size + 1)
        numbers = [copy.number for copy in sweep.copies]
        return sweep_to_proto(sweep, *paging.first_page(copies_to_proto(sweep.copies), numbers, size))

    async def _change(
        self, selection: pb.Selection, change: Change, done_in: JobState | None = None
    ) -> pb.ChangeJobsResponse:
        # Shielded, so that a caller who hangs up leaves no selection half changed.
        results = await run_shielded(change_jobs(self._leader, current_caller(), selection, change, done_in))
        return await self._answer(selection, results)

    async def _answer(self, selection: pb.Selection, results: list[JobResult]) -> pb.ChangeJobsResponse:
        write = JobWriter(selection.share_labels, limits.MAX_LABEL_BYTES_IN_ANSWER)
        parts = (pb.ChangeJobsResponse(results=[result_to_proto(result, write)]) for result in results)
        return await paging.encode_in_parts(self._leader.pacer, parts)
