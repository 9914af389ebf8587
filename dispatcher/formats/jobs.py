"""Job files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import TypeAdapter

from dispatcher.formats.documents import Document, FileError, read_documents
from dispatcher.formats.job_schema import JobEntry, job_doubts
from dispatcher.formats.schema import keys_of, validated
from dispatcher.model.checks import check_job, quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.limits import MAX_JOBS_IN_CALL
from dispatcher.model.specs import JobSpec

_JOB: TypeAdapter[Any] = TypeAdapter(Annotated[JobEntry, keys_of(JobEntry)])


@dataclass(slots=True)
class JobFile:
    specs: list[JobSpec] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_jobs(data: bytes, source: str) -> JobFile:
    file = JobFile()
    jobs = 0
    for document in _entries(read_documents(data, source)):
        try:
            spec = job_from_mapping(document.value)
            doubts = list(job_doubts(document.value, spec))
        except Invalid as fault:
            raise document.error(fault) from None
        file.specs.append(spec)
        file.warnings += [document.warning(doubt, f"job {quoted(spec.name)}") for doubt in doubts]
        jobs += spec.copies or 1
        if jobs > MAX_JOBS_IN_CALL:
            raise FileError(source, None, f"has more than the limit of {MAX_JOBS_IN_CALL:,} jobs; split it")
    if not file.specs:
        raise FileError(source, None, "is empty; list at least one job")
    return file


def job_from_mapping(mapping: Mapping[str, Any]) -> JobSpec:
    """A job with the keys of a job file. Raises `Invalid`."""
    if isinstance(mapping, Mapping):
        mapping = dict(mapping)
        _refuse_other_files(mapping)
    spec = JobSpec(**validated(_JOB, mapping))
    check_job(spec)
    return spec


def _entries(documents: list[Document]) -> Iterator[Document]:
    for document in documents:
        if isinstance(document.value, list):
            yield from (document.item(f"[{index}]", item) for index, item in enumerate(document.value))
        else:
            yield document


def _refuse_other_files(mapping: Mapping[str, Any]) -> None:
    if "podSets" in mapping or "name" in mapping:
        return
    if "jobs" in mapping:
        raise Invalid(
            "jobs",
            "this is a scenario, not a job file; run it with `dispatcher simulate`, "
            "or list the jobs at the top level",
        )
    if mapping.keys() & {"clusters", "queues", "priorityClasses", "usageHalfLife"}:
        raise Invalid("", "this is a fleet file, not a job file; give it to `dispatcher apply`")
    if "kind" in mapping:
        raise Invalid("apiVersion", "is required in a Kubernetes manifest; add it")
