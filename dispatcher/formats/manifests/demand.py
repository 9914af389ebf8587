"""Works out a job's pod sets from the pod templates of its objects."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from dispatcher.formats.exclusive import kept_apart
from dispatcher.formats.manifests.members import Member
from dispatcher.formats.manifests.slots import Slot
from dispatcher.formats.pods import read_template
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.limits import MAX_POD_SETS
from dispatcher.model.resources import Resources
from dispatcher.model.specs import PodSet

_LONGEST_STEM = 50  # With a number after it, a set's name still fits in a label's value.


@dataclass(frozen=True, slots=True)
class Demand:
    pods: PodSet  # Its count may be 0.
    member: Member
    slot: Slot | None  # None for room that an AppWrapper asks for beyond its templates' pods.


def demands_of(members: Sequence[Member]) -> list[Demand]:
    several = sum(member.has_pods for member in members) > 1
    demands: dict[str, Demand] = {}
    for member in members:
        with member.blamed():
            if len(demands) + len(member.slots) + len(member.declared) > MAX_POD_SETS:
                raise Invalid("", f"the job has more than the limit of {MAX_POD_SETS} pod sets; split it")
            for pods, slot in _member_sets(member):
                words = f"{member.name}-{pods.name}" if several else pods.name
                name = _unused_name(words, demands)
                demands[name] = Demand(replace(pods, name=name), member, slot)
    templates = [(each.slot.role, each.slot.pod) if each.slot else None for each in demands.values()]
    sets = kept_apart([each.pods for each in demands.values()], templates)
    return [replace(each, pods=pods) for each, pods in zip(demands.values(), sets, strict=True)]


def volcano_minimum(
    job: Member, path: str, sets: Sequence[PodSet], warnings: list[Invalid]
) -> tuple[list[PodSet], int | None]:
    """Applies Volcano's `minAvailable`. Returns the sets with their minimums, and the job's minimum."""
    field = job.body.at(path)
    own = [slot.count if slot.min is None else slot.min for slot in job.slots]
    minimum, total = field.count(0) or sum(own), sum(pods.count for pods in sets)
    if minimum > total:
        raise field.invalid(f"is more than the job's {total} replicas; lower it")
    if minimum < sum(own):
        below = f"is below the {sum(own)} pods that the tasks' minimums add up to"
        if all(slot.min is not None for slot in job.slots):
            warnings.append(field.invalid(f"{below}; those hold, so that the job can become ready"))
            minimum = sum(own)
        else:
            warnings.append(field.invalid(f"{below}; as in Volcano, it starts with {minimum} in task order"))
            own = [0] * len(own)
    return [replace(pods, min=least) for pods, least in zip(sets, own, strict=True)], minimum or None


def task_priorities(job: Member, classes: Mapping[str, int]) -> list[int]:
    fields = [slot.template.at("spec.priorityClassName") for slot in job.slots]
    if len({field.text() for field in fields}) == 1:
        return [0] * len(fields)
    for field in fields:
        if field and field.text() not in classes:
            raise field.invalid(
                f"the fleet has no priority class {quoted(field.text())}; ask an admin to add it"
            )
    return [classes.get(field.text(), 0) for field in fields]


def _member_sets(member: Member) -> Iterator[tuple[PodSet, Slot | None]]:
    sets = list(map(_slot_set, member.slots))
    if member.declared:
        sets = _raised_to(sets, member.declared)
    for index, pods in enumerate(sets):
        yield pods, member.slots[index] if index < len(member.slots) else None


def _slot_set(slot: Slot) -> PodSet:
    pods = read_template(slot.role, slot.pod)
    return PodSet(
        slot.first_replica or slot.role,
        slot.count,
        requests=pods.requests + slot.added,
        filter=pods.filter,
        image=pods.image,
    )


def _raised_to(sets: list[PodSet], declared: list[tuple[Resources, int]]) -> list[PodSet]:
    """Raises the sets to what an AppWrapper declares, in the number of pods and in each resource's total.

    No set goes below its template, since its real pods must fit on their nodes.
    """
    surplus = dict(Resources.total(declared).less(Resources.total((s.requests, s.count) for s in sets)))
    # Real and declared pods are paired in order. Each set is raised towards what is declared for its first
    # pod.
    aims = [_declared_at(declared, sum(earlier.count for earlier in sets[:n])) for n in range(len(sets))]
    unpaired = -sum(pods.count for pods in sets)
    template = sets[-1] if sets else PodSet("")
    for requests, count in declared:
        unpaired += count
        if unpaired > 0:
            sets = [*sets, PodSet("extra", min(unpaired, count), filter=template.filter)]
            aims.append(requests)
    amounts = [dict(pods.requests) for pods in sets]
    smallest = min((n for n, pods in enumerate(sets) if pods.count), key=lambda n: sets[n].count)
    for resource, left in surplus.items():
        for pods, aim, amount in zip(sets, aims, amounts, strict=True):
            if pods.count:
                more = min(max(0, aim[resource] - pods.requests[resource]), left // pods.count)
                amount[resource] = pods.requests[resource] + more
                left -= more * pods.count
        amounts[smallest][resource] += -(-left // sets[smallest].count)
    return [replace(pods, requests=Resources(amount)) for pods, amount in zip(sets, amounts, strict=True)]


def _declared_at(declared: list[tuple[Resources, int]], position: int) -> Resources:
    for requests, count in declared:
        if position < count:
            return requests
        position -= count
    return Resources()


def _unused_name(words: str, used: Mapping[str, object]) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", words.lower()).strip("-")[-_LONGEST_STEM:].strip("-") or "main"
    name, number = stem, 1
    while name in used:
        number += 1
        name = f"{stem}-{number}"
    return name
