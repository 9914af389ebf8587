"""Turns Kueue's Cohorts into parent queues, and its ClusterQueues into the queues below them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from dispatcher.formats.importing.kueue_flavors import Flavors
from dispatcher.formats.importing.kueue_namespaces import Namespaces
from dispatcher.formats.importing.kueue_quotas import Quota, Row, confined, read_rows, summed, with_quotas
from dispatcher.formats.importing.objects import Names, Object, Objects
from dispatcher.formats.parsing.quantities import parse_number
from dispatcher.model.flavors import is_accelerator
from dispatcher.model.fleet import FlavorQuota, Fleet, QueueSpec
from dispatcher.model.limits import MAX_QUEUE_LEVELS, MAX_WEIGHT, MIN_WEIGHT
from dispatcher.model.resources import CPU, MEMORY
from dispatcher.model.specs import DEFAULT_QUEUE

# The names that v1beta2 has for the field, and then those of the earlier versions.
_PARENT_KEYS = {"ClusterQueue": ("cohortName", "cohort"), "Cohort": ("parentName", "parent")}
_CHECKS = "is dropped, so jobs start without waiting for a check, a provisioning request or MultiKueue"
_DROPPED = {
    "admissionChecks": _CHECKS,
    "admissionChecksStrategy": _CHECKS,
    "admissionScope": "is dropped, so its LocalQueues' jobs wait in one line; `shareBy: user` is the nearest",
    "concurrentAdmissionPolicy": "is dropped, so a running job never moves to a better flavor",
}
_READ = (
    *("resourceGroups", "fairSharing", "namespaceSelector", "queueingStrategy", "flavorFungibility"),
    *("preemption", "stopPolicy", *_DROPPED),
)


@dataclass(slots=True)
class _Member:
    """A ClusterQueue or a Cohort. A cohort that is only named has no `source`."""

    name: str
    source: Object | None = None
    parent: str = ""
    weight: float = 1
    rows: list[Row] = field(default_factory=list)


def kueue_fleet(objects: Objects, names: Names) -> Fleet:
    queues, cohorts = _members(objects, "ClusterQueue"), _members(objects, "Cohort")
    for member in [*queues.values(), *cohorts.values()]:
        if member.parent:
            cohorts.setdefault(member.parent, _Member(member.parent))
    rows = [row for member in (*queues.values(), *cohorts.values()) for row in member.rows]
    flavors = Flavors(objects, {row.flavor for row in rows if is_accelerator(row.resource)})
    namespaces = Namespaces(objects, queues)
    extended = sorted({row.resource for row in rows if "/" in row.resource})

    name_of = {name: names.take(name, f"{name}-kueue") for name in queues}
    # The queue `default` always takes jobs, so it cannot be a parent.
    cohort_name_of = {"": ""} | {
        name: names.take(*[name] * (name != DEFAULT_QUEUE), f"{name}-cohort") for name in sorted(cohorts)
    }
    for kind, renamed in (("ClusterQueue", name_of), ("Cohort", cohort_name_of)):
        for name in (name for name in renamed if renamed[name] != name):
            objects.notes.add(kind, name, f"is named {renamed[name]} here, as its name is taken or too long")

    below = _nominal_below(queues, cohorts)
    specs = []
    for name, member in sorted(cohorts.items()):
        spec = QueueSpec(cohort_name_of[name], cohort_name_of[member.parent], member.weight)
        specs.append(_cohort(spec, member, below[name], flavors))
    for name, member in queues.items():
        spec = QueueSpec(name_of[name], cohort_name_of[member.parent], member.weight)
        assert member.source
        with member.source.reading():
            spec = _cluster_queue(spec, member, flavors, extended)
            specs.append(namespaces.opened(_with_policies(spec, member.source), member.source))
    for text in _differences(bool(cohorts), bool(flavors.labelled)) if queues else ():
        objects.notes.add("Kueue", "", text)
    return Fleet(queues=tuple(specs), flavors=flavors.listed)


def _members(objects: Objects, kind: str) -> dict[str, _Member]:
    members = {}
    for name, copies in objects.copies(kind).items():
        source = copies[0]
        with source.reading():
            source.note_unknown(source.spec, (*_READ, *_PARENT_KEYS[kind]))
            source.note_unknown(source.spec["fairSharing"], ("weight",))
            parent = next(filter(None, (source.spec[key].text() for key in _PARENT_KEYS[kind])), "")
            members[name] = _Member(name, source, parent, _weight(source))
        for each in copies:
            with each.reading():
                members[name].rows += read_rows(each)
    return members


def _weight(source: Object) -> float:
    given = source.spec.at("fairSharing.weight")
    weight = 1 if given.value is None else given.read(parse_number)
    if (allowed := min(max(weight, MIN_WEIGHT), MAX_WEIGHT)) != weight:
        source.note(f"its weight of {weight:g} becomes {allowed:g}, which is the nearest that is allowed")
    return allowed


def _nominal_below(queues: dict[str, _Member], cohorts: dict[str, _Member]) -> dict[str, list[Row]]:
    """For each cohort, the nominal quotas of all that is below it."""
    below: defaultdict[str, list[Row]] = defaultdict(list)
    for member in (*queues.values(), *cohorts.values()):
        rows, above = [row._replace(quota=Quota(row.quota.nominal)) for row in member.rows], member.parent
        for _ in range(MAX_QUEUE_LEVELS):
            if not above:
                break
            below[above] += rows
            above = cohorts[above].parent
        else:
            assert member.source
            with member.source.reading():
                raise member.source.spec.invalid(
                    f"the cohorts above {member.name} form a circle, or more than {MAX_QUEUE_LEVELS} levels"
                )
    return below


def _own_rows(member: _Member, flavors: Flavors) -> list[Row]:
    """Its quotas by the flavors that they count on. With nobody above it, it can borrow nothing."""
    return [
        Row(
            row.resource,
            flavors.quota_key(row.flavor),
            row.quota if member.parent else Quota(row.quota.nominal),
        )
        for row in member.rows
    ]


def _cohort(spec: QueueSpec, cohort: _Member, below: list[Row], flavors: Flavors) -> QueueSpec:
    own = _own_rows(cohort, flavors)
    rows = [*own, *(row._replace(flavor=flavors.quota_key(row.flavor)) for row in below)]
    if cohort.parent:
        limited = {(row.resource, row.flavor) for row in own}
        rows += [row._replace(quota=Quota(0, math.inf)) for row in rows if row[:2] not in limited]
    # A parent is guaranteed the sum of its children's guarantees anyway.
    return with_quotas(spec, summed(rows), guaranteed={row.resource for row in own if row.quota.nominal})


def _cluster_queue(spec: QueueSpec, queue: _Member, flavors: Flavors, extended: list[str]) -> QueueSpec:
    assert queue.source
    quotas = summed(_own_rows(queue, flavors))
    spec = confined(with_quotas(spec, quotas, guaranteed=quotas), quotas, flavors, extended)
    tolerated = filter(None, (flavors.tolerated(row.flavor) for row in queue.rows))
    spec = replace(
        spec, flavors=dict(sorted({**dict.fromkeys(tolerated, FlavorQuota()), **spec.flavors}.items()))
    )
    if not quotas:
        queue.source.note("has no quota, so it gets `maxRunning: 0`, and its jobs wait")
        return replace(spec, max_running=0)
    if unlimited := [resource for resource in (CPU, MEMORY) if resource not in quotas]:
        queue.source.note(f"has no quota of {' or '.join(unlimited)}, so its jobs may ask for any amount")
    if any(len(by_flavor) > 1 for by_flavor in quotas.values()):
        queue.source.note(
            "the order of its flavors and its flavorFungibility are dropped; a job gets the best placement "
            "on any of them, unless it lists its own `flavors`"
        )
    return spec


def _with_policies(spec: QueueSpec, source: Object) -> QueueSpec:
    given = source.spec
    for key, effect in _DROPPED.items():
        if given[key]:
            source.note(f"{key} {effect}")
    if given["queueingStrategy"].text() == "StrictFIFO":
        source.note("StrictFIFO is dropped; later jobs may pass one that waits, which gets a reservation")
    if (within := given.at("preemption.withinClusterQueue").text() or "Never") != "LowerPriority":
        source.note(
            f"preemption.withinClusterQueue is {within}; here a job evicts exactly the lower priorities"
        )
    reclaim = given.at("preemption.reclaimWithinCohort").text() or "Never"
    if spec.parent and reclaim != "Any":
        source.note(
            f"preemption.reclaimWithinCohort is {reclaim}; here it evicts borrowers of any priority to get "
            "its quota back, unless `minRuntime` protects them"
        )
    if given.at("preemption.borrowWithinCohort.policy").text() not in ("", "Never"):
        source.note("preemption.borrowWithinCohort is dropped; priorities count only within a queue")
    if (stop := given["stopPolicy"].text()) not in ("", "None"):
        source.note(f"stopPolicy {stop} becomes `maxRunning: 0`, so its jobs wait until you remove that")
        return replace(spec, max_running=0)
    return spec


def _differences(has_cohorts: bool, has_flavors: bool) -> Iterator[str]:
    yield "a resource that no ClusterQueue covers is unlimited, where Kueue admits no job that asks for it"
    yield "guarantees that add up to more than the nodes have all shrink in proportion"
    if has_cohorts:
        yield (
            "weights always apply, and divide a cohort's whole room, with each quota as a floor. Kueue's "
            "fair sharing divides only what is borrowed, so a small queue now gets more of what is idle"
        )
    if has_flavors:
        yield "jobs may also use nodes that match no flavor, within the total capabilities"
