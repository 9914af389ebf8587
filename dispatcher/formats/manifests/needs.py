"""Names the things that a cluster must have for a job, such as a namespace or a Secret.

A job's needs and a cluster's offers are compared as text, so both are spelt by the functions here.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dispatcher.formats.manifests.members import Member
from dispatcher.formats.parsing.raw import Field
from dispatcher.formats.pods import containers
from dispatcher.model.specs import PodSet

_CLAIM, _SECRET, _CONFIG_MAP = "PersistentVolumeClaim", "Secret", "ConfigMap"

# Each row has a kind, the path at which a pod refers to one, and the key there that holds its name.
_IN_POD = (
    (_CLAIM, "volumes.*.persistentVolumeClaim", "claimName"),
    (_SECRET, "volumes.*.secret", "secretName"),
    (_SECRET, "volumes.*.projected.sources.*.secret", "name"),
    (_CONFIG_MAP, "volumes.*.configMap", "name"),
    (_CONFIG_MAP, "volumes.*.projected.sources.*.configMap", "name"),
)
_IN_CONTAINER = (
    (_SECRET, "env.*.valueFrom.secretKeyRef", "name"),
    (_SECRET, "envFrom.*.secretRef", "name"),
    (_CONFIG_MAP, "env.*.valueFrom.configMapKeyRef", "name"),
    (_CONFIG_MAP, "envFrom.*.configMapRef", "name"),
)


def served_kind(api_version: str, kind: str) -> str:
    return f"kind {api_version}/{kind}"


def existing_namespace(name: str) -> str:
    return f"Namespace {name}"


def existing_object(kind: str, namespace: str, name: str) -> str:
    """Names a PersistentVolumeClaim, a Secret, a ConfigMap or a TrainJob's runtime."""
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"


def template_needs(template: Field, namespace: str) -> Iterator[str]:
    """Yields what a pod template needs. Image pull secrets are left out, since public images need none."""
    spec = template["spec"]
    for holder, references in [(spec, _IN_POD), *((each, _IN_CONTAINER) for each in containers(spec))]:
        for kind, path, key in references:
            for reference in holder.each(path):
                if reference[key] and not reference["optional"].flag():
                    yield existing_object(kind, namespace, reference[key].text())


def with_volumes(pods: PodSet, needs: Iterable[str]) -> PodSet:
    """Ties a pod set to the volume claims among its needs, whose volumes only some nodes may reach."""
    volumes = tuple(sorted({need for need in needs if need.startswith(f"{_CLAIM} ")}))
    return replace(pods, filter=replace(pods.filter, volumes=volumes)) if volumes else pods


def shared_claims(member: Member, namespace: str) -> Iterator[str]:
    """Yields the claims that an object's controller mounts in all of its pods."""
    if (kind := member.kind) and kind.claims:
        for volume in member.body.at(kind.claims):
            if volume["volumeClaimName"] and not volume["volumeClaim"]:
                yield existing_object(_CLAIM, namespace, volume["volumeClaimName"].text())


def needs_of(members: Sequence[Member], default_namespace: str) -> frozenset[str]:
    needs, brought = set(), set()
    for member in members:
        with member.blamed():
            namespace = member.namespace or default_namespace
            needs |= {served_kind(member.api_version, member.kind_name), existing_namespace(namespace)}
            for slot in member.slots:
                needs.update(template_needs(slot.pod, namespace))
            needs.update(shared_claims(member, namespace))
            if member.kind_name == "Namespace":
                brought.add(existing_namespace(member.name))
            elif member.api_version == "v1":
                brought.add(existing_object(member.kind_name, namespace, member.name))
    return frozenset(needs - brought)
