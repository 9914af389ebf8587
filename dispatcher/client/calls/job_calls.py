"""Calls that show and change jobs."""

from __future__ import annotations

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any

from dispatcher.api.explanations import explanation_from_proto
from dispatcher.api.jobs import JOB_STATES, JobReader, details_from_proto, result_from_proto
from dispatcher.api.measurements import POD_USES
from dispatcher.api.sweeps import sweep_from_proto
from dispatcher.api.v1 import (
    explanations_pb2,
    jobs_pb2,
    measurements_pb2,
)
from dispatcher.api.v1.explanations_pb2_grpc import ExplanationServiceStub
from dispatcher.api.v1.jobs_pb2_grpc import JobServiceStub
from dispatcher.api.v1.measurements_pb2_grpc import MeasurementServiceStub
from dispatcher.api.values import duration_to_proto, time_to_proto
from dispatcher.api.views import (
    JobDetails,
    JobSummary,
    SweepCopy,
    SweepSummary,
)
from dispatcher.client.arguments import check_type, several
from dispatcher.client.calls.base import (
    Call,
    JobRef,
    JobRefs,
    Labels,
    Pages,
    Time,
    job_name,
    text_argument,
    time_argument,
)
from dispatcher.client.results import Changed
from dispatcher.model.checks import check_duration, check_priority, check_range
from dispatcher.model.errors import Invalid
from dispatcher.model.explanations import Explanation
from dispatcher.model.measurements import PodUse
from dispatcher.model.states import JobState

_MAX_INT32 = 2**31 - 1


class SweepPages(Pages[SweepCopy]):
    """Collects a sweep's copies. The counts are those of the last page."""

    def __init__(self, request: jobs_pb2.GetSweepRequest, limit: int | None) -> None:
        def read(page: jobs_pb2.GetSweepResponse) -> Iterable[SweepCopy]:
            request.sweep = page.id  # Meanwhile its name may come to mean another sweep.
            self._summary = sweep_from_proto(page)
            return self._summary.copies

        super().__init__(JobServiceStub, "GetSweep", request, read, limit)

    def summary(self, copies: Iterable[SweepCopy]) -> SweepSummary:
        return replace(self._summary, copies=tuple(copies))


def selection(jobs: Sequence[JobRefs], labels: Labels, mine: bool = False) -> jobs_pb2.Selection:
    """The jobs that a call is about. An empty list gives an empty selection, which needs no call."""
    if (jobs and labels) or not (jobs or labels or mine):
        raise Invalid("", "name some jobs or give some labels: one of the two")
    check_type("labels", labels, Labels)
    check_type("mine", mine, bool)
    names = [job_name(job) for group in jobs for job in several(group)]
    # An empty list of jobs must not turn into all of the caller's own.
    return jobs_pb2.Selection(jobs=names, labels=labels, mine=mine and bool(names or not jobs))


def get(job: JobRef) -> Call[JobDetails]:
    return Call(JobServiceStub, "GetJob", jobs_pb2.GetJobRequest(job=job_name(job)), details_from_proto)


def why(job: JobRef) -> Call[Explanation]:
    request = explanations_pb2.ExplainJobRequest(job=job_name(job))
    return Call(ExplanationServiceStub, "ExplainJob", request, explanation_from_proto)


def jobs(
    queue: str | None,
    state: str | Iterable[str],
    labels: Labels,
    include_finished: bool,
    limit: int | None,
    *,
    user: str | None = None,
    mine: bool = False,
    since: Time = None,
    last: int | None = None,
) -> Pages[JobSummary]:
    check_type("labels", labels, Labels)
    if last is not None:
        check_type("last", last, int)
        check_range("last", last, 1, _MAX_INT32)
        check_type("limit", limit, int | None)
        limit = last if limit is None else min(limit, last)
    request = jobs_pb2.ListJobsRequest(
        queue=text_argument("queue", queue),
        states=[JOB_STATES.to_proto(_state(name)) for name in several(state)],
        labels=labels,
        include_finished=bool(include_finished or last or since is not None),
        user=text_argument("user", user),
        mine=bool(mine),
        since=time_to_proto(time_argument("since", since)),
        last=last or 0,
        share_labels=True,
    )
    return Pages(JobServiceStub, "ListJobs", request, lambda page: map(JobReader(), page.jobs), limit)


def submitters(labels: Labels, include_finished: bool) -> Call[list[str]]:
    check_type("labels", labels, Labels)
    request = jobs_pb2.ListSubmittersRequest(labels=labels, include_finished=bool(include_finished))
    return Call(JobServiceStub, "ListSubmitters", request, lambda response: list(response.users))


def top(job: JobRef | None, queue: str | None, cluster: str | None) -> Call[list[PodUse]]:
    def read(pages: Sequence[measurements_pb2.ListPodUseResponse]) -> list[PodUse]:
        return [POD_USES.from_proto(pod) for page in pages for pod in page.pods]

    request = measurements_pb2.ListPodUseRequest(
        job=job_name(job or ""),
        queue=text_argument("queue", queue),
        cluster=text_argument("cluster", cluster),
    )
    return Call(MeasurementServiceStub, "ListPodUse", request, read, streams=True)


def cancel(jobs: Sequence[JobRefs], labels: Labels, mine: bool, check: bool) -> Call[Changed]:
    return _change("CancelJobs", jobs_pb2.CancelJobsRequest(selection=selection(jobs, labels, mine)), check)


def hold(jobs: Sequence[JobRefs], labels: Labels, mine: bool, check: bool) -> Call[Changed]:
    return _change("HoldJobs", jobs_pb2.HoldJobsRequest(selection=selection(jobs, labels, mine)), check)


def release(jobs: Sequence[JobRefs], labels: Labels, mine: bool, check: bool) -> Call[Changed]:
    return _change("ReleaseJobs", jobs_pb2.ReleaseJobsRequest(selection=selection(jobs, labels, mine)), check)


def rerun(jobs: Sequence[JobRefs], labels: Labels, failed: bool, mine: bool, check: bool) -> Call[Changed]:
    check_type("failed", failed, bool)
    if not (jobs or labels):
        raise Invalid("", "name some jobs or give some labels: one of the two")
    request = jobs_pb2.RerunJobsRequest(
        selection=selection(jobs, labels, mine), only_failed=failed, key=str(uuid.uuid4())
    )
    return _change("RerunJobs", request, check)


def sweep(sweep: JobRef, state: str | Iterable[str], limit: int | None) -> SweepPages:
    states = [JOB_STATES.to_proto(_state(name)) for name in several(state)]
    return SweepPages(jobs_pb2.GetSweepRequest(sweep=job_name(sweep), states=states), limit)


def set_priority(
    jobs: Sequence[Any], priority: int | None, labels: Labels, mine: bool, check: bool
) -> Call[Changed]:
    if priority is None:
        if not (jobs and isinstance(jobs[-1], Integral)):
            raise Invalid("priority", "is missing; give a whole number after the jobs")
        jobs, priority = jobs[:-1], int(jobs[-1])
    check_type("priority", priority, int)
    check_priority("priority", priority)
    request = jobs_pb2.SetPriorityRequest(selection=selection(jobs, labels, mine), priority=priority)
    return _change("SetPriority", request, check)


def extend(jobs: Sequence[Any], by: float | None, labels: Labels, mine: bool, check: bool) -> Call[Changed]:
    if by is None:
        if not (jobs and isinstance(jobs[-1], Real)):
            raise Invalid("by", "is missing; give a number of seconds after the jobs")
        jobs, by = jobs[:-1], float(jobs[-1])
    check_type("by", by, float)
    check_duration("by", by, zero=False)
    request = jobs_pb2.ExtendJobsRequest(
        selection=selection(jobs, labels, mine), by=duration_to_proto(by), key=str(uuid.uuid4())
    )
    return _change("ExtendJobs", request, check)


def _change(method: str, request: Any, check: bool) -> Call[Changed]:
    def read(response: jobs_pb2.ChangeJobsResponse) -> Changed:
        read_job = JobReader()
        results = [result_from_proto(result, read_job) for result in response.results]
        refusals = {result.target: result.refusal for result in results if result.refusal}
        if check and refusals:
            raise next(iter(refusals.values()))
        return Changed((result.job for result in results if result.job), refusals)

    known_result = None if request.selection.ByteSize() else Changed([], {})
    request.selection.share_labels = True
    return Call(JobServiceStub, method, request, read, known_result=known_result)


def _state(name: str) -> JobState:
    try:
        return JobState(str(name).capitalize())
    except ValueError:
        raise Invalid("state", f"{name!r} is not one of {', '.join(JobState)}") from None
