"""Reads fleet files, which describe clusters, flavors and queues."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Required

from pydantic import TypeAdapter

from dispatcher.formats.manifests.queues import queue_warnings, read_queue
from dispatcher.formats.parsing.documents import Document, is_manifest, read_documents
from dispatcher.formats.parsing.raw import Field, json_text, parse_json
from dispatcher.formats.schema import (
    Integer,
    Quantities,
    Text,
    TextByName,
    entry_of,
    file_type,
    keys_for,
    list_of,
    validated,
)
from dispatcher.model.checks import check_range, quoted
from dispatcher.model.configuration import LISTS
from dispatcher.model.errors import Invalid
from dispatcher.model.flavors import Flavor
from dispatcher.model.fleet import ClusterSpec, Fleet, QueueSpec
from dispatcher.model.fleet_checks import check_fleet, check_node
from dispatcher.model.limits import MAX_NODES
from dispatcher.model.nodes import DEFAULT_PODS_PER_NODE, Node, Taint
from dispatcher.model.notifications import Channel
from dispatcher.model.resources import PODS, Resources

_NODE_KEYS = {
    "name": Required[Text],
    "count": Integer,
    "resources": Required[Quantities],
    "used": Quantities,
    "labels": TextByName,
    "taints": list_of(file_type(Taint)),
}
_CLUSTER_KEYS = keys_for(ClusterSpec) | {"nodes": list_of(entry_of(_NODE_KEYS))}
# A file lists each cluster's nodes within that cluster's entry.
FLEET_KEYS = keys_for(Fleet, without=("nodes", "lists")) | {"clusters": list_of(entry_of(_CLUSTER_KEYS))}

_FLEET: TypeAdapter[Any] = TypeAdapter(entry_of(FLEET_KEYS))


def read_fleet(data: bytes, source: str, warn: Callable[[str], None] | None = None) -> Fleet:
    """Reads a fleet file, which may hold Volcano Queues. `warn` is told of each field that is ignored."""
    return fleet_of(read_documents(data, source), lambda document: _fleet_entry(document.value), warn)


def fleet_from_mapping(mapping: Mapping[str, Any], warn: Callable[[str], None]) -> Fleet:
    """Reads one document of a fleet file. Raises `Invalid`."""
    fleet, value = _FleetSoFar(), dict(mapping)
    if is_manifest(value):
        for warning in fleet.add_manifest(value):
            warn(str(warning))
    else:
        _refuse_job_file(value)
        fleet.add(_fleet_entry(value))
    return fleet.whole()


def fleet_of(
    documents: Iterable[Document],
    read_entry: Callable[[Document], dict[str, Any]],
    warn: Callable[[str], None] | None = None,
) -> Fleet:
    """The fleet that several documents describe together. `read_entry` reads each one's `FLEET_KEYS`."""
    fleet = _FleetSoFar()
    for whole in documents:
        for document in whole.entries() if is_manifest(whole.value) else [whole]:
            try:
                if not is_manifest(document.value):
                    _refuse_job_file(document.value)
                    fleet.add(read_entry(document))
                    continue
                for warning in fleet.add_manifest(document.value):
                    if warn:
                        warn(document.warning(warning))
            except Invalid as fault:
                raise document.error(fault) from None
    return fleet.whole()


def _refuse_job_file(value: object) -> None:
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, dict) and "podSets" in first:
        raise Invalid(
            "", "this is a job file, not a fleet file or a scenario; give it to `dispatcher submit`"
        )


def _fleet_entry(value: object) -> dict[str, Any]:
    if isinstance(value, dict) and "jobs" in value:
        raise Invalid("jobs", "this is a scenario, not a fleet file; run it with `dispatcher simulate`")
    entry: dict[str, Any] = validated(_FLEET, value)
    return entry


class _FleetSoFar:
    def __init__(self) -> None:
        self._clusters: dict[str, ClusterSpec] = {}
        self._queues: dict[str, QueueSpec] = {}
        self._flavors: dict[str, Flavor] = {}
        self._channels: dict[str, Channel] = {}
        self._classes: dict[str, int] = {}
        self._half_life: float | None = None
        self._admin_groups: tuple[str, ...] | None = None
        self._nodes: dict[str, tuple[Node, ...]] = {}
        self._node_count = 0
        self._lists: set[str] = set()

    def add(self, entry: dict[str, Any]) -> None:
        groups = [cluster.pop("nodes", ()) for cluster in entry.get("clusters", ())]
        part = Fleet(
            clusters=tuple(ClusterSpec(**cluster) for cluster in entry.get("clusters", ())),
            queues=entry.get("queues", ()),
            priority_classes=entry.get("priority_classes", {}),
            usage_half_life=entry.get("usage_half_life"),
            flavors=entry.get("flavors", ()),
            channels=entry.get("channels", ()),
            admin_groups=entry.get("admin_groups"),
        )
        check_fleet(part)
        self._lists |= LISTS & entry.keys()
        for index, (cluster, nodes) in enumerate(zip(part.clusters, groups, strict=True)):
            _put(self._clusters, cluster.name, cluster, f"clusters[{index}].name")
            self._nodes[cluster.name] = self._expanded(f"clusters[{index}].nodes", nodes)
        for index, queue in enumerate(part.queues):
            _put(self._queues, queue.name, queue, f"queues[{index}].name")
        for index, flavor in enumerate(part.flavors):
            _put(self._flavors, flavor.name, flavor, f"flavors[{index}].name")
        for index, channel in enumerate(part.channels):
            _put(self._channels, channel.name, channel, f"channels[{index}].name")
        for name, priority in part.priority_classes.items():
            _put(self._classes, name, priority, f"priorityClasses.{name}")
        if part.usage_half_life is not None:
            if self._half_life is not None:
                raise Invalid("usageHalfLife", "is in an earlier document too; keep one")
            self._half_life = part.usage_half_life
        if part.admin_groups is not None:
            if self._admin_groups is not None:
                raise Invalid("adminGroups", "is in an earlier document too; keep one")
            self._admin_groups = part.admin_groups

    def add_manifest(self, manifest: object) -> Iterable[Invalid]:
        """Adds a Volcano Queue, and returns a warning for each of its fields that is ignored."""
        body = Field(parse_json(json_text(manifest)))
        if queue := read_queue(body):
            _put(self._queues, queue.name, queue, "metadata.name")
        return queue_warnings(body)

    def whole(self) -> Fleet:
        return Fleet(
            clusters=tuple(self._clusters.values()),
            queues=tuple(self._queues.values()),
            priority_classes=self._classes,
            usage_half_life=self._half_life,
            nodes=self._nodes,
            lists=frozenset(self._lists),
            flavors=tuple(self._flavors.values()),
            channels=tuple(self._channels.values()),
            admin_groups=self._admin_groups,
        )

    def _expanded(self, field: str, groups: Iterable[dict[str, Any]]) -> tuple[Node, ...]:
        nodes: dict[str, Node] = {}
        for index, group in enumerate(groups):
            try:
                for node in self._group(group):
                    if nodes.setdefault(node.name, node) is not node:
                        raise Invalid("name", f"makes a second node {quoted(node.name)}; choose another name")
            except Invalid as fault:
                raise fault.within(f"{field}[{index}]") from None
        return tuple(nodes.values())

    def _group(self, group: dict[str, Any]) -> list[Node]:
        name, count = group["name"], group.get("count", 1)
        check_range("count", count, 0, MAX_NODES)
        self._node_count += count
        if self._node_count > MAX_NODES:
            raise Invalid("count", f"brings the file over its limit of {MAX_NODES:,} nodes; list fewer")
        allocatable = Resources({PODS: DEFAULT_PODS_PER_NODE, **group["resources"]})
        used, labels = Resources(group.get("used")), group.get("labels", {})
        taints = group.get("taints", ())
        names = [f"{name}-{number}" for number in range(count)] if "count" in group else [name]
        # The nodes differ only in name, so checking the last, whose name is longest, covers them all.
        check_node(
            Node(
                name=names[-1] if names else name,
                allocatable=allocatable,
                used=used,
                labels=labels,
                taints=taints,
            )
        )
        return [
            Node(name=each, allocatable=allocatable, used=used, labels=labels, taints=taints)
            for each in names
        ]


def _put(entries: dict[str, Any], name: str, entry: object, field: str) -> None:
    if name in entries:
        raise Invalid(field, f"{quoted(name)} is in an earlier document too; keep one")
    entries[name] = entry
