"""Reads one workload, such as a Job or an AppWrapper, and the objects that come with it, as a job."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dispatcher.formats.manifests.demand import Demand, demands_of, task_priorities, volcano_minimum
from dispatcher.formats.manifests.kinds import KINDS, find_kind
from dispatcher.formats.manifests.members import Member, ObjectFault, read_member
from dispatcher.formats.manifests.options import read_options
from dispatcher.formats.manifests.slots import discovered
from dispatcher.formats.manifests.wrappers import is_wrapper, is_wrapper_kind, unwrapped
from dispatcher.formats.pods import scheduler_warnings, template_warnings
from dispatcher.formats.raw import Field, parse_json
from dispatcher.formats.scalars import suggestion
from dispatcher.model.checks import check_job
from dispatcher.model.errors import Invalid
from dispatcher.model.limits import MAX_ENTRIES
from dispatcher.model.specs import JobSpec, PodSet

_WORKLOAD_KINDS = {"AppWrapper", *(kind.name for kind in KINDS if kind.slots)}
_UNFIT_FOR_URL = re.compile(r"[/%?#\s]|^\.")


@dataclass(frozen=True, slots=True)
class Workload:
    spec: JobSpec
    head: Member  # The workload or the AppWrapper, which gives the job its name.
    members: list[Member]  # Every object that is created on the cluster.
    demands: list[Demand]
    warnings: list[Invalid]


def is_workload(api_version: str, name: str) -> bool:
    kind = find_kind(api_version, name)
    return kind.slots is not None if kind else is_wrapper_kind(api_version, name)


def read_workload(manifests: Sequence[str], classes: Mapping[str, int] | None = None) -> Workload:
    """Reads a job's manifests, or raises `Invalid`.

    Without the fleet's priority `classes`, the tasks of a Volcano Job all get the same priority.
    """
    _check_count(manifests)
    objects = [_read_manifest(index, text) for index, text in enumerate(manifests)]
    head = _head(objects)
    warnings: list[Invalid] = []
    with head.blamed():
        members = [member for member in objects if member is not head]
        members += unwrapped(head, warnings) if is_wrapper(head) else [head]
        _check_count(members)
        _check_names(members)
        demands = demands_of(members)
        sets, minimum = _gang(head, [demand.pods for demand in demands], classes, warnings)
        spec = JobSpec(
            name=head.name,
            pod_sets=sets,
            min_available=minimum,
            namespace=head.namespace or next((m.namespace for m in members if m.has_pods), ""),
            manifests=tuple(manifests),
            **read_options(head, members, warnings),
        )
        check_job(spec)
    for member in members:
        with member.blamed():
            warnings += map(member.fault, _member_warnings(member, wrapped=is_wrapper(head)))
    warnings = [warning if isinstance(warning, ObjectFault) else head.fault(warning) for warning in warnings]
    return Workload(spec, head, members, demands, warnings)


def _read_manifest(index: int, text: str) -> Member:
    try:
        body = Field(parse_json(text))
    except Invalid as fault:
        raise ObjectFault(index, "", fault) from None
    member = read_member(index, body)
    with member.blamed():
        if member.kind is None and not is_wrapper(member):
            if any(discovered(body)):
                raise _not_a_workload(member)
        elif not member.name:
            raise body.at("metadata.name").invalid("is required; add it, or a generateName")
    return member


def _head(objects: list[Member]) -> Member:
    workloads = [each for each in objects if is_workload(each.api_version, each.kind_name)]
    if len(workloads) > 1:
        raise workloads[1].fault(
            Invalid(
                "",
                "a second workload makes it unclear whose the other objects are; "
                "give each workload a file of its own, or wrap them all in one AppWrapper",
            )
        )
    if not workloads:
        strange = next((member for member in objects if member.kind is None), objects[0])
        raise strange.fault(_not_a_workload(strange))
    return workloads[0]


def _not_a_workload(member: Member) -> Invalid:
    if member.kind is not None:
        return member.body["kind"].invalid("has no pods; put it in one file with the workload that uses it")
    if member.kind_name == "Queue":
        return member.body["kind"].invalid("is a queue, not a job; give it to `dispatcher apply`")
    if groups := [kind.group or "v1" for kind in KINDS if kind.name == member.kind_name]:
        return member.body["apiVersion"].invalid(
            f"is unknown for this kind; use one of {' or '.join(groups)}"
        )
    return member.body["kind"].invalid(
        "is not a kind of job that the dispatcher knows, unless an AppWrapper describes its pods; "
        + suggestion(member.kind_name, _WORKLOAD_KINDS)
    )


def _gang(
    head: Member, sets: list[PodSet], classes: Mapping[str, int] | None, warnings: list[Invalid]
) -> tuple[tuple[PodSet, ...], int | None]:
    total, minimum = sum(pods.count for pods in sets), None
    if not total:
        raise head.body["spec"].invalid("makes no pods; a job needs at least one, so check its replicas")
    if (kind := head.kind) and kind.minimum:
        sets, minimum = volcano_minimum(head, kind.minimum, sets, warnings)
        if classes is not None:
            priorities = task_priorities(head, classes)
            sets = [replace(pods, priority=each) for pods, each in zip(sets, priorities, strict=True)]
    elif is_wrapper(head):
        stated = head.body.at("spec.schedulingSpec.minAvailable")
        if stated.count(0) not in (0, total):
            warnings.append(stated.invalid(f"is ignored; all of the wrapper's {total} pods start together"))
    return tuple(pods for pods in sets if pods.count), minimum


def _member_warnings(member: Member, wrapped: bool) -> Iterator[Invalid]:
    kind = member.kind
    for slot in member.slots:
        yield from template_warnings(slot.template, kind.scheduler if kind else "")
    if kind is None:
        yield member.body["kind"].invalid("is not a known kind; the job's queue must list it under `kinds`")
        return
    for path, problem in kind.warnings.items():
        yield from (field.invalid(problem) for field in member.body.each(path) if field)
    if kind.scheduler:
        yield from scheduler_warnings(member.body.at("spec.schedulerName"), kind.scheduler)
    if wrapped and kind.minimum and (field := member.body.at(kind.minimum)):
        yield field.invalid("is ignored; all of a wrapper's pods start together")


def _check_count(objects: Sequence[object]) -> None:
    if not 0 < len(objects) <= MAX_ENTRIES:
        raise Invalid("", f"a job has 1 to {MAX_ENTRIES:,} objects, and this one has {len(objects):,}")


def _check_names(members: list[Member]) -> None:
    seen = set()
    for member in members:
        with member.blamed():
            name = member.body.at("metadata.name")
            if _UNFIT_FOR_URL.search(member.name):
                raise name.invalid("is not a valid name; use lower-case letters, digits, '-' and '.'")
            identity = member.api_version, member.kind_name, member.namespace, name.text()
            if name and identity in seen:
                raise name.invalid("is the name of another object of this kind in the job; rename one")
            seen.add(identity)
