"""Builds one submission from specs, mappings and files, and traces a refusal back to its file."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dispatcher.api.connection import MAX_REQUEST_BYTES
from dispatcher.api.explanations import preview_from_proto
from dispatcher.api.jobs import JobReader
from dispatcher.api.specs import spec_to_proto
from dispatcher.api.v1.explanations_pb2 import PreviewJobsResponse
from dispatcher.api.v1.explanations_pb2_grpc import ExplanationServiceStub
from dispatcher.api.v1.jobs_pb2 import SubmitJobsRequest, SubmitJobsResponse
from dispatcher.api.v1.jobs_pb2_grpc import JobServiceStub
from dispatcher.client.arguments import check_type, several
from dispatcher.client.calls.base import Call
from dispatcher.client.files import FilePath, InvalidFile, read_job_file
from dispatcher.client.results import Submission
from dispatcher.model.checks import check_name, check_priority, check_text, quoted
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.model.explanations import SubmissionPreview
from dispatcher.model.job_checks import check_job
from dispatcher.model.limits import MAX_JOBS_IN_CALL
from dispatcher.model.specs import JobSpec

if TYPE_CHECKING:
    from dispatcher.transfer.transport import Transport

JobSource = JobSpec | Mapping[str, Any] | FilePath
JobSources = JobSource | Iterable[JobSource]

_FIELD_OF_JOB = re.compile(r"jobs\[(\d+)\]\.?(.*)", re.DOTALL)


def submit(
    sources: Iterable[JobSources],
    queue: str | None,
    priority: int | None,
    key: str | None,
    transport: Transport,
) -> Call[Submission]:
    """Sends the jobs' folders, and returns the call that submits them."""
    batch = _gather(sources, queue, priority, key)
    batch.upload(transport)
    return Call(JobServiceStub, "SubmitJobs", batch.request, batch.read, batch.name_file)


def preview(
    sources: Iterable[JobSources], queue: str | None, priority: int | None, key: str | None
) -> Call[SubmissionPreview]:
    batch = _gather(sources, queue, priority, key)
    batch.upload(None)
    return Call(ExplanationServiceStub, "PreviewJobs", batch.request, batch.read_preview, batch.name_file)


def _gather(
    sources: Iterable[JobSources], queue: str | None, priority: int | None, key: str | None
) -> _Batch:
    check_type("queue", queue, str | None)
    check_type("priority", priority, int | None)
    check_type("key", key, str | None)
    if key == "":
        raise Invalid("key", "is empty; give some text, or leave it out")
    batch = _Batch(queue, priority, key or str(uuid.uuid4()))
    for group in sources:
        for source in several(group):
            batch.add(source)
    if batch.request.ByteSize() > MAX_REQUEST_BYTES:
        raise Invalid("", f"the jobs take more than {MAX_REQUEST_BYTES >> 20} MiB; submit them in parts")
    return batch


class _Batch:
    def __init__(self, queue: str | None, priority: int | None, key: str) -> None:
        if queue is not None:
            check_name("queue", queue)
        if priority is not None:
            check_priority("priority", priority)
        self.request = SubmitJobsRequest(key=key, share_labels=True)
        self._queue, self._priority = queue, priority
        self._directory = _working_directory()
        self._files: list[FilePath | None] = []  # The file that each spec came from.
        self._warnings: list[str] = []
        self._jobs = 0

    def add(self, source: JobSource) -> None:
        if isinstance(source, str | os.PathLike):
            file = read_job_file(source)
            self._warnings += file.warnings
            for spec in file.specs:
                self._add_spec(spec, source)
            return
        try:
            self._add_spec(_spec_of(source), None)
        except Invalid as fault:
            raise fault.within(f"jobs[{len(self._files)}]") from None

    def upload(self, transport: Transport | None) -> None:
        """Checks every folder and then, given a transport, sends each and replaces it by its id."""
        from dispatcher.client import transfers
        from dispatcher.model.files import is_upload_id

        jobs_of: dict[Path, list[int]] = {}
        for index, (job, file) in enumerate(zip(self.request.jobs, self._files, strict=True)):
            if job.upload and not is_upload_id(job.upload):
                # Standard input, by whatever name, has no folder of its own.
                beside = (
                    Path(file).parent
                    if file and not os.fspath(file).startswith(("/dev/std", "/dev/fd/"))
                    else Path()
                )
                jobs_of.setdefault(beside / os.path.expanduser(job.upload), []).append(index)  # noqa: PTH111
        for each in (None, transport) if transport and len(jobs_of) > 1 else (transport,):
            for folder, indexes in jobs_of.items():
                try:
                    stored = transfers.upload(folder, each)
                except Invalid as fault:
                    raise self.name_file(fault.within(f"jobs[{indexes[0]}]")) from None
                for index in indexes if stored else ():
                    self.request.jobs[index].upload = stored

    def read(self, response: SubmitJobsResponse) -> Submission:
        return Submission(map(JobReader(), response.jobs), [*self._warnings, *response.warnings])

    def read_preview(self, response: PreviewJobsResponse) -> SubmissionPreview:
        found = preview_from_proto(response)
        return SubmissionPreview(found.jobs, (*self._warnings, *found.warnings))

    def name_file(self, refusal: Refusal) -> Refusal:
        if isinstance(refusal, Invalid) and (match := _FIELD_OF_JOB.fullmatch(refusal.field)):
            index = int(match[1])
            if file := self._files[index]:
                subject = f"job {quoted(self.request.jobs[index].name)}"
                return InvalidFile(file, Invalid(match[2], refusal.problem), subject)
        return refusal

    def _add_spec(self, spec: JobSpec, file: FilePath | None) -> None:
        if self._queue is not None:
            spec = replace(spec, queue=self._queue)
        if self._priority is not None:
            spec = spec.with_priority(self._priority)
        try:
            message = spec_to_proto(spec)
        except (ValueError, Invalid):
            # This raises an error that names the field. A spec that converts is left for the dispatcher to
            # check.
            check_job(spec)
            raise
        self._jobs += spec.job_count
        if self._jobs > MAX_JOBS_IN_CALL:
            raise Invalid("", f"one submission may hold {MAX_JOBS_IN_CALL:,} jobs; submit them in parts")
        message.queue = spec.queue if spec.names_queue else ""
        message.working_directory = spec.working_directory or self._directory
        self.request.jobs.append(message)
        self._files.append(file)


def _spec_of(source: JobSpec | Mapping[str, Any]) -> JobSpec:
    if isinstance(source, JobSpec):
        check_type("", source, JobSpec)
        return source

    from dispatcher.formats.jobs import job_from_mapping

    return job_from_mapping(source)


def _working_directory() -> str:
    """The current folder. It is empty if that was deleted or is not valid text, so the job is not refused."""
    try:
        directory = str(Path.cwd())
        check_text("workingDirectory", directory)
    except (OSError, Invalid):
        return ""
    return directory
