"""Scenarios: a fleet file with jobs and events, for the simulator."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from typing import Any

from pydantic import BeforeValidator, TypeAdapter

from dispatcher.formats.fleet import FLEET_KEYS, fleet_of
from dispatcher.formats.job_schema import JOB_KEYS
from dispatcher.formats.parsing.documents import Document, FileError, read_documents
from dispatcher.formats.parsing.scalars import suggestion
from dispatcher.formats.schema import (
    Duration,
    Text,
    built_with,
    entry_of,
    file_type,
    keys_for,
    list_of,
    validated,
)
from dispatcher.model.checks import check_long_name, quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.fields import Seconds
from dispatcher.model.fleet import Fleet
from dispatcher.model.job_checks import check_job
from dispatcher.model.limits import MAX_JOBS_IN_SCENARIO
from dispatcher.model.nodes import Node
from dispatcher.model.resources import GPU
from dispatcher.model.specs import DEFAULT_QUEUE, JobSpec
from dispatcher.model.wording import counted

DEFAULT_USER = "scenario"


class Action(StrEnum):
    DISCONNECT = "disconnect"
    RECONNECT = "reconnect"
    CORDON = "cordon"
    UNCORDON = "uncordon"
    BREAK = "break"  # From now on, the pods that start on the node fail.
    REPAIR = "repair"


@dataclass(frozen=True, slots=True)
class ScenarioJob:
    spec: JobSpec
    runtime: Seconds
    submit: Seconds = 0
    every: Seconds = 0  # The time between the submissions of its copies.
    cancel: Seconds | None = None  # When it is cancelled, unless it has finished by then.
    recorded_wait: Seconds | None = None  # How long it waited in the real fleet, if it comes from an export.
    user: str = DEFAULT_USER
    fail: bool = False  # It fails at the end of its runtime, wherever it runs.
    sweep: str = ""  # Jobs with the same name here count as one sweep, for `after` and `maxRunning`.


@dataclass(frozen=True, slots=True)
class ScenarioEvent:
    at: Seconds
    cluster: str
    action: Action
    node: str = ""  # Empty means the whole cluster.
    # The remaining fields are for `break`.
    fail_after: Seconds = 1  # How long a pod runs there before it fails.
    gpu: int | None = None  # Only the pod that has the GPU with this index fails.


@dataclass(frozen=True, slots=True)
class Scenario:
    fleet: Fleet
    jobs: tuple[ScenarioJob, ...] = ()  # Jobs and events are in the order of the file.
    events: tuple[ScenarioEvent, ...] = ()
    until: float | None = None


_SCENARIO_JOB_KEYS = keys_for(ScenarioJob, without=("spec",))


def _allow_missing_pod_sets(entry: dict[str, Any]) -> dict[str, Any]:
    return {"podSets": (), **entry} if "profile" in entry else entry


def _checked_profile(entry: dict[str, Any]) -> dict[str, Any]:
    check_job(JobSpec(**entry))
    return entry


_JOB_KEYS = JOB_KEYS | {"profile": Text} | _SCENARIO_JOB_KEYS
_SCENARIO_KEYS = FLEET_KEYS | {
    "until": Duration,
    "profiles": list_of(entry_of(JOB_KEYS, built_with(_checked_profile))),
    "jobs": list_of(entry_of(_JOB_KEYS, BeforeValidator(_allow_missing_pod_sets))),
    "events": list_of(file_type(ScenarioEvent)),
}
_SCENARIO: TypeAdapter[Any] = TypeAdapter(entry_of(_SCENARIO_KEYS))


def read_scenario(data: bytes, source: str) -> Scenario:
    parts: list[tuple[Document, dict[str, Any]]] = []

    def read_entry(document: Document) -> dict[str, Any]:
        parts.append((document, validated(_SCENARIO, document.value)))
        return parts[-1][1]

    fleet = fleet_of(read_documents(data, source), read_entry)
    queues = {DEFAULT_QUEUE, *(queue.name for queue in fleet.queues)}
    profiles: dict[str, dict[str, Any]] = {}
    jobs: list[ScenarioJob] = []
    events: list[ScenarioEvent] = []
    until = None
    for document, entry in parts:
        try:
            _add_profiles(entry, profiles)
            jobs += _jobs(entry, profiles, queues)
            events += _events(entry, fleet)
            if until is not None and "until" in entry:
                raise Invalid("until", "is in an earlier document too; keep one")
        except Invalid as fault:
            raise document.error(fault) from None
        until = entry.get("until", until)
    if sum(job.spec.job_count for job in jobs) > MAX_JOBS_IN_SCENARIO:
        raise FileError(source, None, f"jobs: more than the limit of {MAX_JOBS_IN_SCENARIO:,}; list fewer")
    return Scenario(fleet, tuple(jobs), tuple(events), until)


def _add_profiles(part: dict[str, Any], profiles: dict[str, dict[str, Any]]) -> None:
    for index, profile in enumerate(part.get("profiles", ())):
        if profiles.setdefault(profile["name"], profile) is not profile:
            raise Invalid(f"profiles[{index}].name", f"{quoted(profile['name'])} is repeated; keep one")


def _jobs(
    part: dict[str, Any], profiles: Mapping[str, dict[str, Any]], queues: set[str]
) -> Iterator[ScenarioJob]:
    for index, entry in enumerate(part.get("jobs", ())):
        try:
            job = _job(entry, profiles)
            if job.spec.queue not in queues:
                raise _unknown(field="queue", what="queue", name=job.spec.queue, known=queues)
        except Invalid as fault:
            raise fault.within(f"jobs[{index}]") from None
        yield job


def _job(entry: dict[str, Any], profiles: Mapping[str, dict[str, Any]]) -> ScenarioJob:
    if (name := entry.pop("profile", None)) is not None:
        if name not in profiles:
            raise _unknown(field="profile", what="profile", name=name, known=set(profiles))
        entry = profiles[name] | entry | {"pod_sets": entry["pod_sets"] or profiles[name]["pod_sets"]}
    scenario_fields = {key: entry.pop(key) for key in _SCENARIO_JOB_KEYS if key in entry}
    entry.setdefault("grace", 0.0)
    job = ScenarioJob(JobSpec(**entry), **scenario_fields)
    if job.sweep and job.spec.is_sweep:
        raise Invalid("sweep", "joins single jobs, so it cannot go with `copies` or `matrix`")
    check_job(replace(job.spec, copies=1) if job.sweep else job.spec)
    check_long_name("user", job.user)
    if job.cancel is not None and job.cancel < job.submit + job.every * (job.spec.job_count - 1):
        raise Invalid("cancel", "is before the job or its last copy is submitted; give a later time")
    return job


def _events(part: dict[str, Any], fleet: Fleet) -> Iterator[ScenarioEvent]:
    clusters = {cluster.name for cluster in fleet.clusters}
    nodes_of = cache(lambda cluster: {node.name: node for node in fleet.nodes[cluster]})
    for index, event in enumerate(part.get("events", ())):
        if event.cluster not in clusters:
            raise _unknown(
                field=f"events[{index}].cluster", what="cluster", name=event.cluster, known=clusters
            )
        try:
            _check_node_event(event, nodes_of(event.cluster) if event.node else {})
        except Invalid as fault:
            raise fault.within(f"events[{index}]") from None
        yield event


def _check_node_event(event: ScenarioEvent, nodes: Mapping[str, Node]) -> None:
    if event.node and event.action in (Action.DISCONNECT, Action.RECONNECT):
        raise Invalid("node", f"only a whole cluster can {event.action}; leave it out")
    if not event.node and event.action in (Action.BREAK, Action.REPAIR):
        raise Invalid("node", f"is missing; name the node to {event.action}")
    if event.node and event.node not in nodes:
        raise _unknown(field="node", what=f"node in {event.cluster} named", name=event.node, known=set(nodes))
    if event.action is not Action.BREAK and event != ScenarioEvent(
        event.at, event.cluster, event.action, event.node
    ):
        raise Invalid("", "failAfter and gpu are only for the action break; leave them out")
    if event.gpu is not None and not 0 <= event.gpu < (gpus := nodes[event.node].allocatable[GPU]):
        raise Invalid("gpu", f"node {event.node} has {counted(gpus, 'GPU')}, numbered from 0")


def _unknown(field: str, what: str, name: str, known: set[str]) -> Invalid:
    cure = suggestion(name, known) if known else "add it"
    return Invalid(field, f"the scenario has no {what} {quoted(name)}; {cure}")
