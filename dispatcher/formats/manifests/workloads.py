"""Reads one workload, such as a Job or an AppWrapper, and the objects that come with it, as a job."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dispatcher.formats.manifests.claims import with_own_claims
from dispatcher.formats.manifests.composition import Composition, compose
from dispatcher.formats.manifests.copies import check_copies
from dispatcher.formats.manifests.demand import task_priorities, volcano_minimum
from dispatcher.formats.manifests.gpu_sharing import sharing_warnings
from dispatcher.formats.manifests.members import Member, ObjectFault
from dispatcher.formats.manifests.names import check_names
from dispatcher.formats.manifests.options import deadline_of, read_options
from dispatcher.formats.manifests.topology import with_domains
from dispatcher.formats.manifests.unknown_kinds import check_has_no_pods
from dispatcher.formats.manifests.wrappers import is_wrapper
from dispatcher.formats.pods import scheduler_warnings, template_warnings
from dispatcher.model.errors import Invalid
from dispatcher.model.job_checks import check_job
from dispatcher.model.specs import JobSpec, PodSet

_TOGETHER = "is ignored; all of a wrapper's pods start together"


@dataclass(frozen=True, slots=True)
class Workload:
    spec: JobSpec
    parts: Composition
    warnings: list[Invalid]
    deadline: float | None  # The job's time limit, if that comes from an `activeDeadlineSeconds`.


def read_workload(manifests: Sequence[str], classes: Mapping[str, int] | None = None) -> Workload:
    """Reads a job's manifests, or raises `Invalid`.

    Without the fleet's priority `classes`, the tasks of a Volcano Job all get the same priority.
    """
    parts = compose(manifests)
    head, members, warnings = parts.head, parts.members, parts.warnings
    for member in members:
        if member.kind is None and not member.has_pods:
            with member.blamed():
                check_has_no_pods(member)
    with head.blamed():
        check_names(head, members)
        sets, minimum = _gang(parts, classes, warnings)
        sets, of_sets = with_domains(sets, parts.demands)
        options = read_options(head, members, warnings, of_sets)
        deadline = None if "time_limit" in options else deadline_of(members)
        spec = JobSpec(
            name=head.name,
            pod_sets=with_own_claims(sets, parts, warnings),
            min_available=minimum,
            manifests=tuple(manifests),
            **{"time_limit": deadline, **options},
        )
        check_job(spec)
        if spec.is_sweep:
            warnings += check_copies(members, spec.job_count)
    for member in members:
        with member.blamed():
            warnings += map(member.fault, _member_warnings(member, wrapped=is_wrapper(head)))
    warnings = [warning if isinstance(warning, ObjectFault) else head.fault(warning) for warning in warnings]
    return Workload(spec, parts, list({str(each): each for each in warnings}.values()), deadline)


def _gang(
    parts: Composition, classes: Mapping[str, int] | None, warnings: list[Invalid]
) -> tuple[tuple[PodSet, ...], int | None]:
    head, minimum = parts.head, None
    helpers = [demand.pods for demand in parts.demands if demand.member.helper]
    sets = [demand.pods for demand in parts.demands if not demand.member.helper]
    total = sum(pods.count for pods in sets)
    if not total:
        raise head.body["spec"].invalid("makes no pods; a job needs at least one, so check its replicas")
    if (kind := head.kind) and kind.minimum:
        sets, minimum = volcano_minimum(head, kind.minimum, sets, warnings)
        if classes is not None:
            priorities = task_priorities(head, classes)
            sets = [replace(pods, priority=each) for pods, each in zip(sets, priorities, strict=True)]
        if helpers:
            minimum = (minimum or 1) + sum(pods.count for pods in helpers)
            helpers = [replace(pods, min=pods.count) for pods in helpers]
    elif is_wrapper(head):
        stated = head.body.at("spec.schedulingSpec.minAvailable")
        if stated.count(0) not in (0, total):
            warnings.append(stated.invalid(f"is ignored; all of the wrapper's {total} pods start together"))
    else:
        sets = [replace(pods, min=slot.min) for pods, slot in zip(sets, head.slots, strict=True)]
    return tuple(pods for pods in (*sets, *helpers) if pods.count), minimum


def _member_warnings(member: Member, wrapped: bool) -> Iterator[Invalid]:
    kind = member.kind
    for slot in member.slots:
        yield from template_warnings(slot.pod, kind.scheduler if kind else "")
    for marked in member.marked():
        yield from sharing_warnings(marked)
    if kind is None:
        yield member.body["kind"].invalid("is not a known kind; the job's queue must list it under `kinds`")
        return
    for path, problem in kind.warnings.items():
        yield from (field.invalid(problem) for field in member.body.each(path) if field)
    if kind.more_warnings:
        yield from kind.more_warnings(member.body)
    if kind.scheduler:
        yield from scheduler_warnings(member.body.at("spec.schedulerName"), kind.scheduler)
    for path in filter(None, (kind.minimum, kind.elastic_minimum) if wrapped else ()):
        if field := member.body.at(path):
            yield field.invalid(_TOGETHER)
