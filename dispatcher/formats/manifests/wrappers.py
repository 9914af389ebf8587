"""Unwraps AppWrappers into the objects that they hold, so that clusters need no controller for them."""

from __future__ import annotations

import re
from dataclasses import replace

from dispatcher.formats.manifests.kinds import group_of
from dispatcher.formats.manifests.members import Member, read_member
from dispatcher.formats.manifests.runtimes import is_runtime
from dispatcher.formats.manifests.slots import Slot, discovered
from dispatcher.formats.parsing.raw import Field
from dispatcher.formats.pods import requested
from dispatcher.model.errors import Invalid
from dispatcher.model.resources import Resources

_GROUPS = ("workload.codeflare.dev", "mcad.ibm.com")
_PATH = re.compile(r"template(\.[^.\[\]]+|\[[0-9]{1,6}\])*")
_STEP = re.compile(r"\.([^.\[\]]+)|\[([0-9]+)\]")


def is_wrapper_kind(api_version: str, kind: str) -> bool:
    return kind == "AppWrapper" and group_of(api_version) in _GROUPS


def is_wrapper(member: Member) -> bool:
    return is_wrapper_kind(member.api_version, member.kind_name)


def unwrapped(wrapper: Member, warnings: list[Invalid]) -> list[Member]:
    spec = wrapper.body["spec"]
    version = wrapper.api_version.rpartition("/")[2]
    if version == "v1beta2":
        return [_component(wrapper, component, warnings) for component in spec["components"]]
    if version != "v1beta1":
        raise wrapper.body["apiVersion"].invalid(
            "this version of AppWrapper is unknown; use v1beta1 or v1beta2"
        )
    for legacy in (spec.at("resources.Items"), spec.at("service.spec")):
        if legacy:
            raise legacy.invalid("is not supported; list its objects under spec.resources.GenericItems")
    return [_generic_item(wrapper, item, warnings) for item in spec.at("resources.GenericItems")]


def _wrapped(wrapper: Member, body: Field) -> Member:
    if not body.mapping():
        raise body.invalid("is required; give the object to create")
    member = read_member(wrapper.manifest, body, wrapper.rules)
    if is_wrapper(member):
        raise body["kind"].invalid("an AppWrapper cannot hold another; list its objects in the outer one")
    return member


def _is_unknown(member: Member) -> bool:
    return member.kind is None and not (member.rules and is_runtime(member.api_version, member.kind_name))


def _generic_item(wrapper: Member, item: Field, warnings: list[Invalid]) -> Member:
    member = _wrapped(wrapper, item["generictemplate"])
    member.completion = tuple(item["completionstatus"].text().replace(",", " ").split())
    entries = [(Resources(requested(each)), each["replicas"].count(1)) for each in item["custompodresources"]]
    member.declared = [(requests, count) for requests, count in entries if count]
    if item["replicas"].count(1) != 1:
        warnings.append(item["replicas"].invalid("is ignored; the object is created once"))
    warnings += [item[key].invalid("is ignored") for key in ("minavailable", "priority") if item[key]]
    if _is_unknown(member):
        member.slots = list(discovered(member.body))
        if len(member.slots) == len(member.declared):
            pairs = zip(member.slots, member.declared, strict=True)
            member.slots = [replace(slot, count=max(slot.count, count)) for slot, (_, count) in pairs]
        elif member.slots and not member.declared:
            problem = "is missing, so the number of pods is a guess from `replicas`; add it"
            warnings.append(item["custompodresources"].invalid(problem))
    if member.declared and not member.slots:
        problem = "books room, but the object has no pod template by which to steer pods to it"
        warnings.append(item["custompodresources"].invalid(problem))
    return member


def _component(wrapper: Member, component: Field, warnings: list[Invalid]) -> Member:
    member = _wrapped(wrapper, component["template"])
    pod_sets = component["podSets"]
    stated = [_stated_slot(component, pod_set) for pod_set in pod_sets]
    counts = {slot.template.path: slot.count for slot in stated}
    if len(counts) < len(stated):
        raise pod_sets.invalid("names one template twice; keep one entry for it")
    if _is_unknown(member):
        member.slots = stated
        for slot in discovered(member.body):
            if slot.template.path not in counts:
                raise pod_sets.invalid(
                    f"does not count the pods of {slot.template.name}; add its path and replicas"
                )
    elif stated and counts != {slot.template.path: slot.count for slot in member.slots}:
        warnings.append(pod_sets.invalid("is ignored; it differs from the object, whose own counts hold"))
    if component["podSetInfos"]:
        warnings.append(component["podSetInfos"].invalid("is ignored; put it in the pod templates"))
    return member


def _stated_slot(component: Field, pod_set: Field) -> Slot:
    path = pod_set["path"].text()
    if not _PATH.fullmatch(path):
        raise pod_set["path"].invalid(
            "must be a path that starts with `template`, such as template.spec.template"
        )
    template, role = component["template"], ""
    for key, index in _STEP.findall(path):
        template = template[key] if key else next(iter(list(template)[int(index) :]), Field(None))
        role = key if key not in ("", "spec", "template") else role
    if not template.mapping():
        raise pod_set["path"].invalid("leads to no pod template in this component; correct it")
    return Slot(role, template, pod_set["replicas"].count(1))
