"""The devices that nodes offer through DRA, and the claims that hold them."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from agent.kubernetes.api import labels
from agent.kubernetes.api.informer import Informer
from agent.kubernetes.api.resources import ServedKinds
from dispatcher.formats.devices import CLAIM, CLAIM_TEMPLATE, GROUP, claim_offer, devices_of
from dispatcher.formats.parsing.raw import Field, Json
from dispatcher.model.errors import Invalid
from dispatcher.model.nodes import BY_CLAIM, ONLY_BY_CLAIM, Node
from dispatcher.model.resources import GPU_CLASSES, Resources, device_resource

_VERSIONS = ("v1", "v1beta2", "v1beta1")
_DRIVER = "driver"  # Among a device's facts, the other keys are attributes' names, each with its domain.
_EQUALITY = re.compile(
    r"""device\.(?:driver|attributes\[["']([^"']+)["']\]\.(\w+))\s*==\s*(?:["']([^"']*)["']|(true|false|\d+))"""
)

_Pool = tuple[str, str]  # The names of a driver and of one of its pools.
_DeviceId = tuple[_Pool, str]


@dataclass(frozen=True, slots=True)
class _Class:
    resource: str
    facts: frozenset[tuple[str, str]]  # What a device must have.
    serves_requests: bool  # Pods can also get its devices by requesting the resource, with no claim.


@dataclass(frozen=True, slots=True)
class _Slice:
    name: str
    node: str
    pool: _Pool
    generation: int
    devices: tuple[tuple[str, frozenset[tuple[str, str]]], ...]  # Each one's name and facts.


@dataclass(frozen=True, slots=True)
class _Claim:
    held: tuple[_DeviceId, ...]
    pod: str  # The UID of a pod that it is reserved for.
    offer: str


class DeviceCache:
    def __init__(
        self,
        job_namespaces: Collection[str],
        nodes_changed: Callable[[Iterable[str]], None],
        offers_changed: Callable[[], None],
    ) -> None:
        self.offers: set[str] = set()
        self._job_namespaces = job_namespaces
        self._nodes_changed = nodes_changed
        self._offers_changed = offers_changed
        self._classes: Informer[_Class] | None = None
        self._slices: dict[str, dict[str, _Slice]] = defaultdict(dict)  # by node, and then by name
        self._node_of: dict[_Pool, str] = {}
        self._resources: dict[str, dict[_DeviceId, list[str]]] = {}  # what each device of a node counts as
        self._holders: dict[_DeviceId, _Claim] = {}

    def new_informers(self, served: ServedKinds) -> list[Informer[Any]]:
        """Returns the informers to start, which it does once, when the cluster first serves DRA."""
        version = next((v for v in _VERSIONS if (f"{GROUP}/{v}", CLAIM) in served), None)
        if self._classes or version is None:
            return []
        classes, slices, claims, templates = (
            served[f"{GROUP}/{version}", kind]
            for kind in ("DeviceClass", "ResourceSlice", CLAIM, CLAIM_TEMPLATE)
        )
        self._classes = Informer(classes, _trim_class, lambda *_: self._classify(list(self._slices)))
        return [
            self._classes,
            Informer(slices, _trim_slice, self._slice_changed),
            Informer(claims, partial(self._trim_claim, CLAIM), self._claim_changed),
            *(
                Informer(
                    templates, partial(self._trim_claim, CLAIM_TEMPLATE), self._claim_changed, namespace=each
                )
                for each in self._job_namespaces or [""]
            ),
        ]

    def added_to(self, node: Node) -> Node:
        """Returns the node with its devices among what is allocatable."""
        counts = Counter(name for names in self._resources.get(node.name, {}).values() for name in names)
        if not counts:
            return node
        requestable = {each.resource for each in self._all_classes() if each.serves_requests}
        added = {}
        for resource in counts.keys() & GPU_CLASSES.values():
            added[BY_CLAIM + resource] = "true"
            if resource not in requestable and resource not in node.allocatable:
                added[ONLY_BY_CLAIM + resource] = "true"
        allocatable = Resources(counts | Counter(node.allocatable))
        return replace(node, allocatable=allocatable, labels={**node.labels, **added})

    def held_on(self, node: str) -> Mapping[str, Counter[str]]:
        """Returns the node's devices that claims hold, by the UID of the claim's pod, if it has one."""
        held: dict[str, Counter[str]] = defaultdict(Counter)
        for device, resources in self._resources.get(node, {}).items():
            if claim := self._holders.get(device):
                held[claim.pod].update(resources)
        return held

    def _all_classes(self) -> Iterable[_Class]:
        return self._classes.items.values() if self._classes else ()

    def _slice_changed(self, old: _Slice | None, new: _Slice | None) -> None:
        if old:
            self._slices[old.node].pop(old.name, None)
            if all(each.pool != old.pool for each in self._slices[old.node].values()):
                self._node_of.pop(old.pool, None)
        if new:
            self._slices[new.node][new.name], self._node_of[new.pool] = new, new.node
        self._classify({each.node for each in (old, new) if each})

    def _classify(self, nodes: Collection[str]) -> None:
        for node in nodes:
            slices = self._slices[node].values()
            # While a driver republishes a pool, only the slices of its latest generation count.
            latest = {each.pool: each.generation for each in sorted(slices, key=lambda each: each.generation)}
            self._resources[node] = {
                (each.pool, name): [kind.resource for kind in self._all_classes() if kind.facts <= facts]
                for each in slices
                if each.generation == latest[each.pool]
                for name, facts in each.devices
            }
            if not slices:
                del self._slices[node], self._resources[node]
        self._nodes_changed(nodes)

    def _claim_changed(self, old: _Claim | None, new: _Claim | None) -> None:
        before, after = (each or _Claim((), "", "") for each in (old, new))
        for device in before.held:
            if self._holders.get(device) is old:
                del self._holders[device]
        self._holders.update(dict.fromkeys(after.held, after))
        pools = {pool for pool, _ in (*before.held, *after.held)}
        self._nodes_changed({self._node_of[pool] for pool in pools & self._node_of.keys()})
        if before.offer != after.offer:
            self.offers.discard(before.offer)
            self.offers.update(filter(None, [after.offer]))
            self._offers_changed()

    def _trim_claim(self, kind: str, raw: Json) -> _Claim:
        claim = Field(raw)
        held = tuple(
            ((each["driver"].text(), each["pool"].text()), each["device"].text())
            for each in claim.at("status.allocation.devices.results")
            if not each["adminAccess"].flag()
        )
        pod = next((each["uid"].text() for each in claim.at("status.reservedFor")), "")
        return _Claim(held, pod, self._offer(kind, raw))

    def _offer(self, kind: str, raw: Json) -> str:
        """Neither a claim that was made for one pod nor an object of a job's own is offered to other jobs."""
        metadata = raw["metadata"]
        for_jobs = not self._job_namespaces or metadata["namespace"] in self._job_namespaces
        of_one_pod = "resource.kubernetes.io/pod-claim-name" in metadata.get("annotations", {})
        if not for_jobs or of_one_pod or labels.label(raw, labels.ATTEMPT) or "deletionTimestamp" in metadata:
            return ""
        try:
            return claim_offer(kind, metadata["namespace"], metadata["name"], devices_of(kind, Field(raw)))
        except Invalid:  # Its devices cannot be counted.
            return ""


def _trim_class(raw: Json) -> _Class:
    name, spec = raw["metadata"]["name"], Field(raw)["spec"]
    resource = device_resource(name)
    facts = (fact for each in spec["selectors"] for fact in _required_facts(each.at("cel.expression").text()))
    return _Class(resource, frozenset(facts), spec["extendedResourceName"].text() == resource)


def _required_facts(expression: str) -> Iterator[tuple[str, str]]:
    """Reads the equalities that `&&` joins in a CEL expression, which is how drivers write their classes.

    Anything else is taken to be true. So a class may seem to have more devices than it has, never fewer.
    """
    for clause in () if re.search(r"\|\||\?|!\s*\(", expression) else expression.split("&&"):
        if match := _EQUALITY.fullmatch(clause.strip("() \n\t")):
            domain, attribute, text, literal = match.groups()
            yield f"{domain}/{attribute}" if domain else _DRIVER, literal or text


def _trim_slice(raw: Json) -> _Slice | None:
    """Returns None for devices that belong to no one node."""
    spec = raw["spec"]
    if not spec.get("nodeName"):
        return None
    devices = tuple(
        (each["name"], _facts(spec["driver"], each.get("basic") or each))
        for each in spec.get("devices") or ()
    )
    pool = spec["driver"], spec["pool"]["name"]
    return _Slice(raw["metadata"]["name"], spec["nodeName"], pool, spec["pool"]["generation"], devices)


def _facts(driver: str, device: Json) -> frozenset[tuple[str, str]]:
    facts = {_DRIVER: driver}
    for name, typed in (device.get("attributes") or {}).items():
        value = next(iter(typed.values()), "")
        facts[name if "/" in name else f"{driver}/{name}"] = (
            value if isinstance(value, str) else str(value).lower()
        )
    return frozenset(facts.items())
