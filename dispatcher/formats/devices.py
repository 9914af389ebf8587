"""Reads the devices that pods ask for through DRA claims, as requests of resources.

A pod only names a ResourceClaim or a ResourceClaimTemplate. That object is in the job's own file, or else
agents report it among their clusters' offers.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from dispatcher.formats.parsing.raw import Field
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.nodes import BY_CLAIM
from dispatcher.model.resources import GPU_CLASSES, device_resource
from dispatcher.model.specs import PodSet

GROUP = "resource.k8s.io"
CLAIM, CLAIM_TEMPLATE = "ResourceClaim", "ResourceClaimTemplate"

_REFERENCES = {"resourceClaimName": CLAIM, "resourceClaimTemplateName": CLAIM_TEMPLATE}
_OFFER = re.compile(rf"((?:{CLAIM}|{CLAIM_TEMPLATE}) \S+) for (.*)")
_COUNTED = re.compile(r"(\d{1,10}) of ([^\s,]+)")

Devices = Counter[str]  # By the name of the device class.


def devices_of(kind: str, claim: Field) -> Devices:
    """The devices that a claim or a template asks for. The scheduler may pick the largest alternative."""
    devices: Devices = Counter()
    for request in claim.at("spec.devices.requests" if kind == CLAIM else "spec.spec.devices.requests"):
        largest: Devices = Counter()
        # Before v1beta2 a request had these fields itself.
        for asked in list(request["firstAvailable"]) or [request["exactly"] or request]:
            largest |= _asked(asked)
        if len(largest) > 1:
            raise request["firstAvailable"].invalid(
                "has several device classes, so it cannot be counted against a queue; keep one of them"
            )
        devices += largest
    return devices


def _asked(request: Field) -> Devices:
    if request["adminAccess"].flag():  # Such access takes a device from nobody.
        return Counter()
    if request["allocationMode"].text() == "All":
        raise request["allocationMode"].invalid("cannot be counted against a queue; give a `count` instead")
    if not request["deviceClassName"].text():
        raise request["deviceClassName"].invalid("is required; add it")
    return Counter({request["deviceClassName"].text(): request["count"].count(1) or 1})


def references(template: Field) -> Iterator[tuple[str, Field]]:
    """Yields the kind and the name of each claim that a pod template refers to."""
    for claim in template.at("spec.resourceClaims"):
        yield from ((kind, claim[key]) for key, kind in _REFERENCES.items() if claim[key])


def with_devices(pods: PodSet, template: Field, find: Callable[[str, Field], Devices]) -> PodSet:
    """Adds the devices that `find` gives for each reference. A shared claim counts for each of its pods."""
    devices: Devices = Counter()
    for kind, name in references(template):
        devices.update(find(kind, name))
    if not devices:
        return pods
    # GPUs have the same name whoever hands them out, so the pod also selects the nodes where claims do.
    labels = {BY_CLAIM + GPU_CLASSES[name]: "true" for name in devices if name in GPU_CLASSES}
    selector = tuple(sorted((dict(pods.filter.selector) | labels).items()))
    requests = pods.requests + {device_resource(name): count for name, count in devices.items()}
    return replace(pods, requests=requests, filter=replace(pods.filter, selector=selector))


def uncounted(name: Field) -> Invalid:
    return name.invalid("is not in this file; its devices are counted at submission, as clusters report it")


def claim_offer(kind: str, namespace: str, name: str, devices: Devices) -> str:
    listed = ", ".join(f"{count} of {device_class}" for device_class, count in sorted(devices.items()))
    return f"{kind} {namespace}/{name} for {listed or 'no device'}"


class ReportedClaims:
    """Finds one job's claims among clusters' offers, and collects those offers as the job's needs."""

    def __init__(
        self, offers: Mapping[str, frozenset[str]], allowed: Sequence[str], preferred: Sequence[str]
    ) -> None:
        self.needs: set[str] = set()
        self._offers = offers
        self._allowed = allowed
        self._preferred = preferred

    def find(self, namespace: str, kind: str, name: Field) -> Devices:
        """If the clusters' objects differ, it takes the preferred cluster's, or else the commonest."""
        title = f"{kind} {namespace}/{name.text()}"
        found = {
            cluster: listed
            for cluster, offers in sorted(self._offers.items())
            if (not self._allowed or cluster in self._allowed) and (listed := _claims_in(offers).get(title))
        }
        if not found:
            raise name.invalid(
                f"no cluster that the job may use reports a {kind} {quoted(name.text())} with a count of "
                f"devices in the namespace {namespace}; create it there first, or put it in one file with "
                "the workload's manifest"
            )
        commonest = Counter(found.values()).most_common(1)[0][0]
        listed = next((found[cluster] for cluster in self._preferred if cluster in found), commonest)
        self.needs.add(f"{title} for {listed}")
        return Counter({device_class: int(count) for count, device_class in _COUNTED.findall(listed)})


@lru_cache(maxsize=128)  # One call may submit thousands of jobs against the same offers.
def _claims_in(offers: Iterable[str]) -> dict[str, str]:
    return {match[1]: match[2] for match in map(_OFFER.fullmatch, offers) if match}
