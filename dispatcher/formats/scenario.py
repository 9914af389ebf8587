"""Scenarios: a fleet file with jobs and events, for the simulator."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Annotated, Any, Required

from pydantic import TypeAdapter, with_config
from typing_extensions import TypedDict

from dispatcher.formats.documents import Document, FileError, read_documents
from dispatcher.formats.fleet import FleetEntry, fleet_of
from dispatcher.formats.job_schema import JobEntry
from dispatcher.formats.scalars import choice, suggestion
from dispatcher.formats.schema import (
    CAMEL_CASE,
    Duration,
    ListOf,
    Text,
    built_with,
    keys_of,
    read_with,
    validated,
)
from dispatcher.model.checks import check_job, quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import Fleet
from dispatcher.model.limits import MAX_JOBS_IN_SCENARIO
from dispatcher.model.specs import DEFAULT_QUEUE, JobSpec


class Action(StrEnum):
    DISCONNECT = "disconnect"
    RECONNECT = "reconnect"
    CORDON = "cordon"
    UNCORDON = "uncordon"


@dataclass(frozen=True, slots=True)
class ScenarioJob:
    spec: JobSpec
    runtime: float
    submit: float = 0
    every: float = 0  # the time between its copies


@dataclass(frozen=True, slots=True)
class ScenarioEvent:
    at: float
    cluster: str
    action: Action


@dataclass(frozen=True, slots=True)
class Scenario:
    fleet: Fleet
    jobs: tuple[ScenarioJob, ...] = ()  # as listed, and likewise the events
    events: tuple[ScenarioEvent, ...] = ()


@with_config(CAMEL_CASE)
class _JobEntry(JobEntry, total=False):
    runtime: Required[Duration]
    submit: Duration
    every: Duration


def _job(entry: dict[str, Any]) -> ScenarioJob:
    times = entry.pop("runtime"), entry.pop("submit", 0.0), entry.pop("every", 0.0)
    entry.setdefault("grace", 0.0)
    spec = JobSpec(**entry)
    check_job(spec)
    return ScenarioJob(spec, *times)


class _EventEntry(TypedDict):
    at: Duration
    cluster: Text
    action: Annotated[Action, read_with(partial(choice, Action))]


@with_config(CAMEL_CASE)
class _ScenarioEntry(FleetEntry, total=False):
    jobs: ListOf[Annotated[_JobEntry, keys_of(_JobEntry), built_with(_job)]]
    events: ListOf[Annotated[_EventEntry, keys_of(_EventEntry)]]


_SCENARIO: TypeAdapter[Any] = TypeAdapter(Annotated[_ScenarioEntry, keys_of(_ScenarioEntry)])


def read_scenario(data: bytes, source: str) -> Scenario:
    parts: list[tuple[Document, dict[str, Any]]] = []

    def read_entry(document: Document) -> dict[str, Any]:
        parts.append((document, validated(_SCENARIO, document.value)))
        return parts[-1][1]

    fleet = fleet_of(read_documents(data, source), read_entry)
    clusters = {cluster.name for cluster in fleet.clusters}
    queues = {DEFAULT_QUEUE, *(queue.name for queue in fleet.queues)}
    for document, entry in parts:
        for index, job in enumerate(entry.get("jobs", ())):
            if job.spec.queue not in queues:
                raise document.error(_unknown(f"jobs[{index}].queue", "queue", job.spec.queue, queues))
        for index, event in enumerate(entry.get("events", ())):
            if event["cluster"] not in clusters:
                raise document.error(
                    _unknown(f"events[{index}].cluster", "cluster", event["cluster"], clusters)
                )
    jobs = tuple(job for _, entry in parts for job in entry.get("jobs", ()))
    if sum(job.spec.copies or 1 for job in jobs) > MAX_JOBS_IN_SCENARIO:
        raise FileError(source, None, f"jobs: more than the limit of {MAX_JOBS_IN_SCENARIO:,}; list fewer")
    events = tuple(ScenarioEvent(**event) for _, entry in parts for event in entry.get("events", ()))
    return Scenario(fleet, jobs, events)


def _unknown(field: str, what: str, name: str, known: set[str]) -> Invalid:
    cure = suggestion(name, known) if known else "add it"
    return Invalid(field, f"the scenario has no {what} {quoted(name)}; {cure}")
