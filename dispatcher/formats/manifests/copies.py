"""Lets the copies of a sweep share a namespace, by adding each copy's number to the names of its objects."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence

from dispatcher.formats.manifests.members import Member
from dispatcher.formats.manifests.names import check_name
from dispatcher.formats.manifests.plan import PlainObject
from dispatcher.formats.parsing.raw import Field, Json, mappings_in
from dispatcher.formats.pods import containers
from dispatcher.formats.sweeps import add_variables
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid

_COPY = "DISPATCHER_COPY"
# The keys that name another object, and its kind. They are looked for anywhere in an object, since operators
# take such references outside their pod templates too.
_NAMES = {
    "claimName": "PersistentVolumeClaim",
    "volumeClaimName": "PersistentVolumeClaim",
    "secretName": "Secret",
    "resourceClaimName": "ResourceClaim",
    "resourceClaimTemplateName": "ResourceClaimTemplate",
    "serviceName": "Service",
    "subdomain": "Service",
    "sparkConfigMap": "ConfigMap",
    "hadoopConfigMap": "ConfigMap",
}
# The same for the keys whose value, or each of whose items, has the `name`.
_HOLDERS = {
    **dict.fromkeys(("configMap", "configMaps", "configMapRef", "configMapKeyRef"), "ConfigMap"),
    **dict.fromkeys(("secret", "secrets", "secretRef", "secretKeyRef", "imagePullSecrets"), "Secret"),
    "runtimeRef": "TrainingRuntime",
}


def check_copies(members: Sequence[Member], copies: int) -> list[Invalid]:
    """Raises `Invalid` unless every copy's objects can be named, and returns warnings."""
    words: set[str] = set()
    warnings: list[Invalid] = []
    for member in members:
        with member.blamed():
            for container in (each for slot in member.slots for each in containers(slot.pod["spec"])):
                used = [container["command"], container["args"], *container.each("env.*.value")]
                words.update(re.findall(r"[\w-]+", json.dumps([each.value for each in used])))
    for member in members:
        if not (name := member.body.at("metadata.name")):
            continue
        with member.blamed():
            if member.kind is None and not member.has_pods:
                raise member.body["kind"].invalid(
                    "cannot be part of a sweep, since references to this kind cannot be renamed for each "
                    "copy; create the object separately"
                )
            check_name(member, created=True, suffix=f"-{copies - 1}")
        if member.kind_name == "Service" and member.name in words:
            advice = f"where a command or a variable means this Service, write {member.name}-$({_COPY})"
            problem = f"{quoted(member.name)} gets each copy's number; {advice}"
            warnings.append(member.fault(name.invalid(problem)))
    return warnings


def make_copy(
    objects: Sequence[PlainObject], copy: int, values: Mapping[str, str], pod_labels: Mapping[str, str]
) -> None:
    """Turns a job's planned objects into those of one copy, whose pods alone will have `pod_labels`."""
    suffix = f"-{copy}"
    named = [each for each in objects if each.body["metadata"].get("name")]
    own = {(_namespace(each), each.body["kind"], each.body["metadata"]["name"]) for each in named}
    workloads = {each.body["metadata"]["name"] for each in named if each.has_pods}
    templates = [template for each in objects for template in each.templates.values()]
    written = {key for template in templates for key in template["metadata"].get("labels") or ()}
    for each in objects:
        body = Field(each.body)
        if each.body["kind"] == "JobSet" and (subdomain := body.at("spec.network.subdomain").text()):
            own.add((_namespace(each), "Service", subdomain))  # The controller makes this Service.
        for holder, key, kind in list(_references(each.body.get("spec"))):
            if (_namespace(each), kind, holder[key]) in own:
                holder[key] += suffix
        if each.body["kind"] == "Service" and (selector := body.at("spec.selector").mapping()):
            # A controller labels pods with their workload's name, as in `job-name`.
            by_name = [key for key in selector.keys() - written if str(selector[key]) in workloads]
            selector.update({key: f"{selector[key]}{suffix}" for key in by_name}, **pod_labels)
    for each in named:
        each.body["metadata"]["name"] += suffix
    for template in templates:
        add_variables(template["spec"], {**values, _COPY: str(copy)})


def _namespace(planned: PlainObject) -> str:
    return str(planned.body["metadata"]["namespace"])


def _references(spec: object) -> Iterator[tuple[Json, str, str]]:
    """Yields a mapping, the key in it whose value is an object's name, and the object's kind."""
    for mapping in mappings_in(spec):
        for key, value in mapping.items():
            if key in _NAMES and isinstance(value, str):
                yield mapping, key, _NAMES[key]
            for item in (value if isinstance(value, list) else [value]) if key in _HOLDERS else ():
                if isinstance(item, dict) and isinstance(item.get("name"), str):
                    yield item, "name", _HOLDERS[key]
