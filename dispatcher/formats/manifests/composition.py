"""Finds in a job's manifests the objects to create and the pods that they make.

The server and the agents both run this, and must get the same pod sets for a stored job from it. So a change
in how manifests that were accepted before are read takes a new number for the rules, and new refusals belong
in `workloads`, which only a submission goes through.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from dispatcher.formats.manifests.demand import Demand, demands_of
from dispatcher.formats.manifests.gpu_sharing import give_whole_gpus
from dispatcher.formats.manifests.kinds import RULES, find_kind
from dispatcher.formats.manifests.members import Member, ObjectFault, read_member
from dispatcher.formats.manifests.options import has_later_option
from dispatcher.formats.manifests.runtimes import apply_runtimes, is_runtime
from dispatcher.formats.manifests.slots import discovered
from dispatcher.formats.manifests.unknown_kinds import not_a_job, says_no_pods
from dispatcher.formats.manifests.wrappers import is_wrapper, is_wrapper_kind, unwrapped
from dispatcher.formats.parsing.raw import Field, parse_json
from dispatcher.model.errors import Invalid
from dispatcher.model.limits import MAX_ENTRIES


@dataclass(frozen=True, slots=True)
class Composition:
    head: Member  # The workload or the AppWrapper, which gives the job its name.
    members: list[Member]  # Every object that is created on the cluster.
    demands: list[Demand]
    warnings: list[Invalid]
    rules: int  # The earliest rules by which the manifests are read in this way.
    without_runtime: list[Member]  # The TrainJobs whose runtime is not among the manifests.


def is_workload(api_version: str, name: str, rules: int = RULES) -> bool:
    kind = find_kind(api_version, name, rules)
    return kind.slots is not None if kind else is_wrapper_kind(api_version, name)


def compose(manifests: Sequence[str], rules: int = RULES) -> Composition:
    _check_count(manifests)
    objects = [_read_manifest(index, text, rules) for index, text in enumerate(manifests)]
    head = _head(objects)
    warnings: list[Invalid] = []
    without_runtime: list[Member] = []
    with head.blamed():
        members = [member for member in objects if member is not head]
        members += unwrapped(head, warnings) if is_wrapper(head) else [head]
        _check_count(members)
        newer = False
        if rules:
            kept, without_runtime = apply_runtimes(members, warnings)
            newer, members = len(kept) < len(members), kept
            newer |= _adapt(head, members, warnings)
        return Composition(head, members, demands_of(members), warnings, int(newer), without_runtime)


def _adapt(head: Member, members: list[Member], warnings: list[Invalid]) -> bool:
    """Applies what rules 1 added. Returns whether rules 0 would read the job differently."""
    newer = False
    for member in members:
        with member.blamed():
            shared = give_whole_gpus(member)
            warnings += map(member.fault, shared)
            newer |= has_later_option(member) or bool(
                shared or member.helper or says_no_pods(member) or (member.kind and member.kind.rules)
            )
    if (kind := head.kind) and kind.elastic:
        whole, head.slots = head.slots, kind.elastic(head.body, head.slots, warnings)
        newer |= head.slots is not whole
    return newer


def _read_manifest(index: int, text: str, rules: int) -> Member:
    try:
        body = Field(parse_json(text))
    except Invalid as fault:
        raise ObjectFault(index, "", fault) from None
    member = read_member(index, body, rules)
    with member.blamed():
        if member.kind is None and not (is_wrapper(member) or _is_runtime(member)):
            if any(discovered(body)):
                raise not_a_job(member)
        elif not member.name:
            raise body.at("metadata.name").invalid("is required; add it, or a generateName")
    return member


def _head(objects: list[Member]) -> Member:
    """Chooses the one workload, or the one that ends. Any others are its helpers."""
    workloads = [each for each in objects if is_workload(each.api_version, each.kind_name, each.rules)]
    if not workloads:
        strange = next((each for each in objects if each.kind is None and not _is_runtime(each)), objects[0])
        if _is_runtime(strange):
            raise strange.fault(
                Invalid("kind", "has no pods; put it in one file with the TrainJob that uses it")
            )
        raise strange.fault(not_a_job(strange))
    ending = [each for each in workloads if not (each.kind and each.kind.endless)]
    if len(workloads) == 1:
        return workloads[0]
    if len(ending) != 1 or is_wrapper(ending[0]):
        raise (ending if len(ending) > 1 else workloads)[1].fault(
            Invalid(
                "",
                "a second workload makes it unclear whose the other objects are; "
                "give each workload a file of its own, or wrap them all in one AppWrapper",
            )
        )
    for member in workloads:
        member.helper = member is not ending[0]
    return ending[0]


def _is_runtime(member: Member) -> bool:
    return is_runtime(member.api_version, member.kind_name)


def _check_count(objects: Sequence[object]) -> None:
    if not 0 < len(objects) <= MAX_ENTRIES:
        raise Invalid("", f"a job has 1 to {MAX_ENTRIES:,} objects, and this one has {len(objects):,}")
