"""Reads job files, which hold jobs in our own format or Kubernetes manifests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from dispatcher.formats.job_schema import JOB_KEYS, job_warnings, refuse_pod_keys
from dispatcher.formats.manifests.composition import is_workload
from dispatcher.formats.manifests.members import ObjectFault
from dispatcher.formats.manifests.runtimes import is_runtime, is_train_job
from dispatcher.formats.manifests.workloads import read_workload
from dispatcher.formats.parsing.documents import Document, FileError, is_manifest, read_documents
from dispatcher.formats.parsing.raw import json_text
from dispatcher.formats.schema import entry_of, validated
from dispatcher.formats.scripts import SLURM_GUIDE, batch_directive, script_problem
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.job_checks import check_job
from dispatcher.model.limits import MAX_JOBS_IN_CALL
from dispatcher.model.specs import JobSpec

_NO_RUNTIME = (
    "is not in this file, so only spec.trainer is counted here; the runtime that clusters report at "
    "submission may add pods and requests, and `dispatcher submit --dry-run` takes it into account"
)
_JOB: TypeAdapter[Any] = TypeAdapter(entry_of(JOB_KEYS))


@dataclass(slots=True)
class JobFile:
    specs: list[JobSpec] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unknowns: list[str] = field(default_factory=list)  # What only the dispatcher can find out, at submission.


def read_jobs(data: bytes, source: str) -> JobFile:
    try:
        file = _read_jobs(data, source)
    except FileError:
        # A job file may have such lines too, within a command. Its parsing error then helps more.
        if b"podSets" not in data and b"apiVersion" not in data and (problem := script_problem(data)):
            raise FileError(source, None, problem) from None
        raise
    if directive := batch_directive(data):
        file.warnings.append(f"{source}: its {directive} lines have no effect. {SLURM_GUIDE}")
    return file


def _read_jobs(data: bytes, source: str) -> JobFile:
    file = JobFile()
    jobs = 0
    for documents in _by_job([entry for each in read_documents(data, source) for entry in each.entries()]):
        if is_manifest(documents[0].value):
            spec, warnings = _manifest_job(documents, file.unknowns)
        else:
            spec, warnings = _job(documents[0])
        file.specs.append(spec)
        file.warnings += warnings
        jobs += spec.job_count
        if jobs > MAX_JOBS_IN_CALL:
            raise FileError(source, None, f"has more than the limit of {MAX_JOBS_IN_CALL:,} jobs; split it")
    if not file.specs:
        raise FileError(source, None, "is empty; list at least one job")
    return file


def job_from_mapping(mapping: Mapping[str, Any]) -> JobSpec:
    """Reads one document of a job file, which is a job or a manifest. Raises `Invalid`."""
    if isinstance(mapping, Mapping):
        mapping = dict(mapping)
        if is_manifest(mapping):
            return read_workload([json_text(mapping)]).spec
        _refuse_other_files(mapping)
        refuse_pod_keys(mapping)
    spec = JobSpec(**validated(_JOB, mapping))
    check_job(spec)
    return spec


def _by_job(documents: list[Document]) -> list[list[Document]]:
    """Groups documents by job.

    Each is its own job, except that objects without pods join the manifests into one job. Runtimes do not:
    each goes with the TrainJobs that name it.
    """
    manifests = [document for document in documents if is_manifest(document.value)]
    runtimes: dict[str | None, list[Document]] = defaultdict(list)
    if any(_is(is_train_job, each) for each in manifests):
        for runtime in (each for each in manifests if _is(is_runtime, each)):
            runtimes[_name(runtime.value.get("metadata"))].append(runtime)
    if all(_is(is_workload, each) or (runtimes and _is(is_runtime, each)) for each in manifests):
        jobs = [
            [each, *runtimes.get(_runtime_name(each), ())] for each in documents if not _is(is_runtime, each)
        ]
        for name in runtimes.keys() - set(map(_runtime_name, manifests)):  # Reading it gives a warning.
            next(job for job in jobs if _is(is_train_job, job[0])).extend(runtimes[name])
        return jobs
    return [
        manifests if document is manifests[0] else [document]
        for document in documents
        if document is manifests[0] or not is_manifest(document.value)
    ]


def _is(test: Callable[[str, str], bool], document: Document) -> bool:
    value = document.value
    return is_manifest(value) and test(str(value["apiVersion"]), str(value.get("kind")))


def _runtime_name(document: Document) -> str | None:
    spec = document.value.get("spec") if _is(is_train_job, document) else None
    return _name(spec.get("runtimeRef")) if isinstance(spec, dict) else None


def _name(holder: object) -> str:
    return str(holder.get("name")) if isinstance(holder, dict) else ""


def _job(document: Document) -> tuple[JobSpec, list[str]]:
    try:
        spec = job_from_mapping(document.value)
        warnings = list(job_warnings(document.value, spec))
    except Invalid as fault:
        raise document.error(fault) from None
    named = (
        Invalid(warning.field, f"{warning.problem} (in job {quoted(spec.name)})") for warning in warnings
    )
    return spec, list(map(document.warning, named))


def _manifest_job(documents: list[Document], unknowns: list[str]) -> tuple[JobSpec, list[str]]:
    def holder(fault: Invalid) -> Document:
        return documents[fault.manifest if isinstance(fault, ObjectFault) else 0]

    texts = []
    for document in documents:
        try:
            texts.append(json_text(document.value))
        except Invalid as fault:
            raise document.error(fault) from None
    try:
        workload = read_workload(texts)
    except Invalid as fault:
        raise holder(fault).error(fault) from None
    for job in workload.parts.without_runtime:
        unknown = job.fault(job.body.at("spec.runtimeRef.name").invalid(_NO_RUNTIME))
        unknowns.append(holder(unknown).warning(unknown))
    return workload.spec, [holder(warning).warning(warning) for warning in workload.warnings]


def _refuse_other_files(mapping: Mapping[str, Any]) -> None:
    if "podSets" in mapping or "name" in mapping:
        return
    if "jobs" in mapping:
        raise Invalid(
            "jobs",
            "this is a scenario, not a job file; run it with `dispatcher simulate`, "
            "or list the jobs at the top level",
        )
    of_fleet = {
        "clusters",
        "queues",
        "flavors",
        "channels",
        "priorityClasses",
        "usageHalfLife",
        "adminGroups",
    }
    if mapping.keys() & of_fleet:
        raise Invalid("", "this is a fleet file, not a job file; give it to `dispatcher apply`")
    if "kind" in mapping:
        raise Invalid("apiVersion", "is required in a Kubernetes manifest; add it")
