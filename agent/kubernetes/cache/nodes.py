"""The cluster's nodes, and how much of each one's room its pods use."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Protocol

from agent.kubernetes.cache.devices import DeviceCache
from agent.kubernetes.cache.pods import LivePod
from dispatcher.formats.parsing.quantities import parse_quantity
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.errors import Invalid
from dispatcher.model.exclusive import is_exclusive
from dispatcher.model.fleet_checks import check_node
from dispatcher.model.limits import MAX_RESOURCES
from dispatcher.model.nodes import Effect, Node, Taint
from dispatcher.model.resources import MAX_AMOUNT, NOTHING, Resources

log = logging.getLogger(__name__)

# These taints become `usable=False`. Kept as taints, they would make a job that only has to wait look as if
# it could never fit.
_TRANSIENT_TAINTS = frozenset(
    f"node.kubernetes.io/{name}" for name in ("not-ready", "unreachable", "unschedulable")
)


def trim_node(raw: Json) -> Node:
    metadata, spec, status = raw["metadata"], raw.get("spec", {}), raw.get("status", {})
    taints = [Taint(t["key"], t.get("value", ""), Effect(t["effect"])) for t in spec.get("taints", ())]
    lasting = tuple(taint for taint in taints if taint.key not in _TRANSIENT_TAINTS)
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", ()))
    node = Node(
        metadata["name"],
        Resources({name: _amount(name, text) for name, text in status.get("allocatable", {}).items()}),
        labels=metadata.get("labels", {}),
        taints=lasting,
        usable=ready and len(lasting) == len(taints) and not spec.get("unschedulable"),
    )
    return _checked(node)


def _checked(node: Node) -> Node:
    try:
        check_node(node)
    except Invalid as fault:  # One invalid node would make the dispatcher refuse the whole cluster.
        log.warning("node %s gets no pods: %s", node.name, fault)
        return Node(node.name, Resources(), usable=False)
    return node


def _amount(resource: str, text: str) -> int:
    try:
        return parse_quantity(resource, text)
    except Invalid:  # The server has validated the quantity's syntax, so it can only be too large.
        return MAX_AMOUNT


class Bookings(Protocol):
    def booked_for(self, pod: LivePod) -> Resources: ...

    def booked_on(self, node: str) -> Resources: ...


class NodeCache:
    def __init__(self, bookings: Bookings, devices: DeviceCache) -> None:
        self.by_name: dict[str, Node] = {}  # The `used` of these nodes is empty. `with_use` fills it in.
        self.tainted_by_resource: set[str] = set()
        self._listed: dict[str, Node] = {}  # as the API server has them
        self._tolerated = False
        self._devices = devices
        self._bookings = bookings
        # Keyed by node and then by UID. Pods are kept apart from nodes because a node may be listed after its
        # pods.
        self._pods: dict[str, dict[str, LivePod]] = {}

    def put(self, name: str, node: Node | None) -> None:
        self.tainted_by_resource.discard(name)
        if node is None:
            del self._listed[name], self.by_name[name]
            return
        self._listed[name] = node
        if (with_devices := self._devices.added_to(node)) is not node:
            node = _checked(with_devices)
        if any(_names_a_resource(taint, node) for taint in node.taints):
            self.tainted_by_resource.add(name)
            taints = (
                replace(t, unless_requested=self._tolerated and _names_a_resource(t, node))
                for t in node.taints
            )
            node = replace(node, taints=tuple(taints))
        self.by_name[name] = node

    def set_tolerated(self, tolerated: bool) -> list[str]:
        """Says whether pods tolerate the taints of what they request. Returns the nodes that this changes."""
        changed = sorted(self.tainted_by_resource) if tolerated != self._tolerated else []
        self._tolerated = tolerated
        self.refresh(changed)
        return changed

    def refresh(self, names: Iterable[str]) -> None:
        for name in self._listed.keys() & names:
            self.put(name, self._listed[name])

    def move_pod(self, old: LivePod | None, new: LivePod | None) -> None:
        if old and (pods := self._pods.get(old.node)):
            pods.pop(old.uid, None)
            if not pods:
                del self._pods[old.node]
        if new and new.node and not new.finished:
            self._pods.setdefault(new.node, {})[new.uid] = new

    def with_use(self, name: str) -> Node | None:
        """Returns the node as it is reported, where `used` leaves out the dispatcher's own bookings."""
        if (node := self.by_name.get(name)) is None:
            return None
        used = self._unbooked_use(name)
        ports = dict.fromkeys(islice(filter(is_exclusive, used), MAX_RESOURCES - len(node.allocatable)), 1)
        amounts = {each: min(used[each], MAX_AMOUNT) for each in node.allocatable}
        return replace(node, used=Resources(amounts | ports))

    def room(self, node: Node) -> Resources:
        """Returns the room that kube-scheduler would find free on the node."""
        return node.allocatable.less(_total(asked for _, asked in self._users(node.name)))

    def ports_taken(self, node: Node, requests: Resources) -> list[str]:
        """Returns those of the requested host ports that a pod on the node holds."""
        pods = self._pods.get(node.name, {}).values()
        return [name for name in requests if is_exclusive(name) and any(name in pod.requests for pod in pods)]

    def spare(self, node: Node) -> Resources:
        """Returns the room on the node that is neither in use nor booked."""
        return node.allocatable.less(self._unbooked_use(node.name) + self._bookings.booked_on(node.name))

    def _users(self, name: str) -> Iterator[tuple[LivePod | None, Resources]]:
        """Yields each pod on the node with what it takes, and then the devices that no such pod holds."""
        pods, held = self._pods.get(name, {}), self._devices.held_on(name)
        for uid, pod in pods.items():
            # A request can be served by a claim that is made for it, so the two are not added up.
            yield pod, Resources(held[uid] | Counter(pod.requests)) if uid in held else pod.requests
        yield from ((None, Resources(devices)) for uid, devices in held.items() if uid not in pods)

    def _unbooked_use(self, name: str) -> Resources:
        booked_for = self._bookings.booked_for
        pairs = Counter((asked, booked_for(pod) if pod else NOTHING) for pod, asked in self._users(name))
        return Resources.total((asked.less(booked), count) for (asked, booked), count in pairs.items())


def _names_a_resource(taint: Taint, node: Node) -> bool:
    return taint.effect is Effect.NO_SCHEDULE and "/" in taint.key and taint.key in node.allocatable


def _total(requests: Iterable[Resources]) -> Resources:
    return Resources.total(Counter(requests).items())
