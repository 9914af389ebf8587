"""Adds to a workload's pod sets what their claims on volumes and devices mean for their nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from dispatcher.formats import devices
from dispatcher.formats.devices import Devices, ReportedClaims
from dispatcher.formats.manifests.composition import Composition
from dispatcher.formats.manifests.members import Member
from dispatcher.formats.manifests.needs import shared_claims, template_needs, with_volumes
from dispatcher.formats.parsing.raw import Field
from dispatcher.model.errors import Invalid
from dispatcher.model.specs import PodSet


def with_own_claims(
    sets: Sequence[PodSet], parts: Composition, warnings: list[Invalid]
) -> tuple[PodSet, ...]:
    """Counts the devices of the claims that come with the workload, which is all that can be done offline."""
    own = _own_devices(parts)

    def find(member: Member, kind: str, name: Field) -> Devices:
        if (found := own(member, kind, name)) is None:
            warnings.append(member.fault(devices.uncounted(name)))
        return found or Counter()

    return tuple(
        devices.with_devices(pods, template, partial(find, member))
        for pods, member, template in _with_templates(sets, parts)
    )


def with_clusters_claims(
    sets: Sequence[PodSet], parts: Composition, default_namespace: str, reported: ReportedClaims
) -> tuple[PodSet, ...]:
    """Adds the claims that are on the clusters, which can be named only once the namespace is known."""
    own, found = _own_devices(parts), []

    def find(member: Member, kind: str, name: Field) -> Devices:
        counted = own(member, kind, name) is not None
        return Counter() if counted else reported.find(member.namespace or default_namespace, kind, name)

    for pods, member, template in _with_templates(sets, parts):
        namespace = member.namespace or default_namespace
        with member.blamed():
            needs = [*template_needs(template, namespace), *shared_claims(member, namespace)]
            found.append(with_volumes(devices.with_devices(pods, template, partial(find, member)), needs))
    return tuple(found)


def _with_templates(sets: Sequence[PodSet], parts: Composition) -> Iterator[tuple[PodSet, Member, Field]]:
    demands = {demand.pods.name: demand for demand in parts.demands}
    for pods in sets:
        demand = demands[pods.name]
        yield pods, demand.member, demand.slot.pod if demand.slot else Field(None)


def _own_devices(parts: Composition) -> Callable[[Member, str, Field], Devices | None]:
    """An object that states another namespace than the pod's is not the one that the pod will get."""
    own, default = {}, parts.head.namespace or next((m.namespace for m in parts.members if m.has_pods), "")
    seen = set()
    for member in parts.members:
        # No pod can refer to an object by its generateName.
        if member.kind and member.kind.group == devices.GROUP and (name := member.body.at("metadata.name")):
            with member.blamed():
                # Two such objects may turn out to be one, and the pods would then get the first's devices.
                if (member.kind_name, member.name) in seen:
                    raise name.invalid("is the name of another object of this kind in the job; rename one")
                seen.add((member.kind_name, member.name))
                own[member.namespace or default, member.kind_name, member.name] = devices.devices_of(
                    member.kind_name, member.body
                )
    return lambda member, kind, name: own.get((member.namespace or default, kind, name.text()))
