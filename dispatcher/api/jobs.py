"""Jobs and their attempts, to and from protobuf."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields

from dispatcher.api.errors import refusal_from_code, status_code
from dispatcher.api.specs import spec_from_proto, spec_to_proto
from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.api.values import (
    EnumMap,
    duration_to_proto,
    read_duration,
    read_map,
    read_time,
    time_to_proto,
)
from dispatcher.api.views import AttemptSummary, JobDetails, JobResult, JobSummary, PodSummary
from dispatcher.model.jobs import Attempt, Pod
from dispatcher.model.specs import JobSpec
from dispatcher.model.states import AttemptState, JobState, PodState

_BYTES_OF_ENTRY = 6  # What protobuf adds to a key and its value.

JOB_STATES: EnumMap[JobState, pb.JobState.ValueType] = EnumMap(JobState, pb.JobState)
POD_STATES: EnumMap[PodState, pb.PodState.ValueType] = EnumMap(PodState, pb.PodState)
_ATTEMPT_STATES: EnumMap[AttemptState, pb.AttemptState.ValueType] = EnumMap(AttemptState, pb.AttemptState)


def job_to_proto(job: JobSummary, *, same_labels: bool = False) -> pb.Job:
    return pb.Job(
        id=job.id,
        name=job.name,
        queue=job.queue,
        user=job.user,
        priority=job.priority,
        state=JOB_STATES.to_proto(job.state),
        reason=job.reason or "",
        message=job.message,
        cluster=job.cluster or "",
        labels=None if same_labels else job.labels or None,
        same_labels=same_labels,
        submitted_at=time_to_proto(job.submitted_at),
        finished_at=time_to_proto(job.finished_at),
        silent_since=time_to_proto(job.silent_since),
        gpus=job.gpus,
        time_limit=duration_to_proto(job.time_limit),
    )


def job_from_proto(job: pb.Job, earlier_labels: Mapping[str, str] | None = None) -> JobSummary:
    return JobSummary(
        id=job.id,
        name=job.name,
        queue=job.queue,
        user=job.user,
        priority=job.priority,
        state=JOB_STATES.from_proto(job.state, "state"),
        reason=job.reason or None,
        message=job.message,
        cluster=job.cluster or None,
        labels=(earlier_labels or {}) if job.same_labels else read_map(job.labels),
        submitted_at=read_time(job, "submitted_at", 0),
        finished_at=read_time(job, "finished_at"),
        silent_since=read_time(job, "silent_since"),
        gpus=job.gpus,
        time_limit=read_duration(job, "time_limit"),
    )


class JobWriter:
    """Converts the jobs of one answer, in order. Copies have equal labels, which need be sent only once."""

    def __init__(self, share_labels: bool, most_bytes: float = math.inf) -> None:
        """Labels are repeated for a caller that cannot share them, but only up to `most_bytes` in all."""
        self._bytes_left = 0 if share_labels else most_bytes
        self._labels: Mapping[str, str] = {}
        self._size = 0

    def __call__(self, job: JobSummary) -> pb.Job:
        if job.labels is not self._labels and job.labels != self._labels:
            self._size = sum(len(key) + len(value) + _BYTES_OF_ENTRY for key, value in job.labels.items())
        elif self._size > max(self._bytes_left, 0):
            self._labels = job.labels
            return job_to_proto(job, same_labels=True)
        self._labels, self._bytes_left = job.labels, self._bytes_left - self._size
        return job_to_proto(job)


class JobReader:
    """Reads the jobs of one answer, in order. Those with `same_labels` share one mapping."""

    def __init__(self) -> None:
        self._labels: Mapping[str, str] = {}

    def __call__(self, message: pb.Job) -> JobSummary:
        job = job_from_proto(message, self._labels)
        self._labels = job.labels
        return job


def details_to_proto(
    job: JobSummary, spec: JobSpec, attempts: Iterable[Attempt | AttemptSummary]
) -> pb.GetJobResponse:
    return pb.GetJobResponse(
        job=job_to_proto(job), spec=spec_to_proto(spec), attempts=map(_attempt_to_proto, attempts)
    )


def details_from_proto(details: pb.GetJobResponse) -> JobDetails:
    job = job_from_proto(details.job)
    return JobDetails(
        **{field.name: getattr(job, field.name) for field in fields(job)},
        spec=spec_from_proto(details.spec),
        attempts=tuple(map(_attempt_from_proto, details.attempts)),
    )


def result_to_proto(result: JobResult, write: Callable[[JobSummary], pb.Job] = job_to_proto) -> pb.JobResult:
    if result.refusal is not None:
        refusal = pb.Refusal(code=status_code(result.refusal), message=str(result.refusal))
        return pb.JobResult(target=result.target, refusal=refusal)
    return pb.JobResult(target=result.target, job=None if result.job is None else write(result.job))


def result_from_proto(
    result: pb.JobResult, read: Callable[[pb.Job], JobSummary] = job_from_proto
) -> JobResult:
    if result.HasField("refusal"):
        return JobResult(
            result.target, refusal=refusal_from_code(result.refusal.code, result.refusal.message)
        )
    return JobResult(result.target, read(result.job))


def _attempt_to_proto(attempt: Attempt | AttemptSummary) -> pb.Attempt:
    return pb.Attempt(
        id=attempt.id,
        number=attempt.number,
        cluster=attempt.cluster,
        state=_ATTEMPT_STATES.to_proto(attempt.state),
        outcome=attempt.outcome or "",
        reason=attempt.reason or "",
        message=attempt.message,
        admitted_at=time_to_proto(attempt.admitted_at),
        running_at=time_to_proto(attempt.running_at),
        ended_at=time_to_proto(attempt.ended_at),
        pods=[_pod_to_proto(pod) for pod in attempt.pods],
        flavor=attempt.flavor,
    )


def _attempt_from_proto(attempt: pb.Attempt) -> AttemptSummary:
    return AttemptSummary(
        id=attempt.id,
        number=attempt.number,
        cluster=attempt.cluster,
        state=_ATTEMPT_STATES.from_proto(attempt.state, "state"),
        outcome=attempt.outcome or None,
        reason=attempt.reason or None,
        message=attempt.message,
        admitted_at=read_time(attempt, "admitted_at", 0),
        running_at=read_time(attempt, "running_at"),
        ended_at=read_time(attempt, "ended_at"),
        pods=tuple(map(_pod_from_proto, attempt.pods)),
        flavor=attempt.flavor,
    )


def _pod_to_proto(pod: Pod | PodSummary) -> pb.Pod:
    return pb.Pod(
        set=pod.set,
        index=pod.index,
        rank=pod.rank,
        node=pod.node,
        state=POD_STATES.to_proto(pod.state),
        exit_code=pod.exit_code,
        log=pod.log,
        message=pod.message,
        flavor=pod.flavor,
        gpus=pod.gpus,
    )


def _pod_from_proto(pod: pb.Pod) -> PodSummary:
    return PodSummary(
        set=pod.set,
        index=pod.index,
        rank=pod.rank,
        node=pod.node,
        state=POD_STATES.from_proto(pod.state, "state"),
        exit_code=pod.exit_code if pod.HasField("exit_code") else None,
        log=pod.log,
        message=pod.message,
        flavor=pod.flavor,
        gpus=tuple(pod.gpus[:]),
    )
