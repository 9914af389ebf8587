"""The JSON that the database holds for the model's records. Every later release must be able to read it.

Submissions and terms are recognised by a digest of this text, so equal values must give equal text in
every release. A field that is added to the model needs no change here. It is written after the older
fields, and only if it differs from its default, which leaves the text of older values as it was. In
return, its name, its default and its place among the fields can never change once it is released.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from dispatcher.model.contact import Contact
from dispatcher.model.fields import RecordField, Seconds, container_of, is_enum, record_fields
from dispatcher.model.fleet import ClusterSpec, QueueSpec, Settings
from dispatcher.model.jobs import AvoidedNode, Pod
from dispatcher.model.machines import Machine, Parts
from dispatcher.model.node_records import NodeRecord
from dispatcher.model.nodes import NodeFilter, Requirement, Taint, Toleration
from dispatcher.model.resources import Amounts, Capability, Resources
from dispatcher.model.specs import Gang, GangSet, JobSpec, PodSet, Shape, Terms
from dispatcher.store.schema.codecs import Codec, Document, StoredField, list_of, map_of, or_null

_Record = TypeVar("_Record")

# The fields of the first release, in their stored order. They follow an older rule: each is left out if
# it is empty or None, whatever its default. Never add to this table, and never change it.
_FIRST_RELEASE: dict[object, str] = {
    Taint: "key value effect",
    Toleration: "key value effect",
    Requirement: "key operator values on_name",
    NodeFilter: "selector affinity tolerations",
    PodSet: "name count min priority requests filter image command env template",
    JobSpec: (
        "name queue priority pod_sets min_available clusters prefer_clusters same_domain time_limit grace "
        "preemptible retries requeue_after_lost copies namespace labels working_directory manifests "
        "priority_class needs"
    ),
    Shape: "requests filter",
    GangSet: "name shape count min priority",
    Gang: "sets min_pods clusters prefer_clusters same_domain backend needs",
    Terms: "gang time_limit grace preemptible retries requeue_after_lost",
    Pod: "serial set index rank node booked_at state stop_at exit_code log message",
    QueueSpec: (
        "name parent weight guarantee capability min_runtime reclaim_freely_for max_priority max_time_limit "
        "allow_non_preemptible namespaces service_accounts kinds privileged"
    ),
    ClusterSpec: "name cost start_timeout",
    Settings: "usage_half_life priority_classes",
}
_FIRST_RELEASE_KEYS = {"filter": "nodes"}  # Every other key is the field's name in camel case.

_NUMBER = Codec[float](dump=float, load=float)
_FLAT_MAP = Codec[Mapping[str, Any]](
    dump=lambda entries: dict(sorted(entries.items())), load=dict, omitted={}
)
_CODECS: dict[object, Codec[Any]] = {
    str: Codec(dump=str, load=str, omitted=""),
    int: Codec(dump=int, load=int),
    bool: Codec(dump=bool, load=bool),
    float: _NUMBER,
    Seconds: _NUMBER,
    Resources: Codec(dump=lambda amounts: dict(amounts.items()), load=Resources),
    Amounts: _FLAT_MAP,
    Capability: _FLAT_MAP,
    Mapping[str, int]: _FLAT_MAP,
    Mapping[str, str]: _FLAT_MAP,
    tuple[str, ...]: Codec(dump=list, load=tuple, omitted=()),
    frozenset[str]: Codec(dump=sorted, load=frozenset, omitted=frozenset()),
    tuple[tuple[str, str], ...]: Codec(dump=dict, load=lambda stored: tuple(stored.items()), omitted=()),
}


def document_for(record: Callable[..., _Record]) -> Document[_Record]:
    fields = {field.name: field for field in record_fields(record)}
    first = [_first_release_field(fields.pop(name)) for name in _FIRST_RELEASE.get(record, "").split()]
    return Document(record, [*first, *map(_later_field, fields.values())])


def _first_release_field(field: RecordField) -> StoredField:
    codec = _codec(field.type)
    return StoredField(
        attribute=field.name,
        key=_FIRST_RELEASE_KEYS.get(field.name, field.key),
        codec=replace(codec, omitted=None) if field.optional else codec,
    )


def _later_field(field: RecordField) -> StoredField:
    codec = or_null(_codec(field.type)) if field.optional else _codec(field.type)
    if not field.required:
        codec = replace(codec, omitted=field.default)
    return StoredField(attribute=field.name, key=field.key, codec=codec)


def _codec(annotation: Any) -> Codec[Any]:
    if annotation in _CODECS:
        return _CODECS[annotation]
    container, item = container_of(annotation)
    if container is tuple:
        return list_of(_codec(item))
    if container is Mapping:
        return map_of(_codec(item))
    if is_enum(annotation):
        return Codec(dump=str, load=annotation)
    nested = document_for(annotation)
    return Codec(dump=nested.dump, load=nested.load)


JOB_SPEC = document_for(JobSpec)
TERMS = document_for(Terms)
POD = document_for(Pod)
AVOIDED_NODES = list_of(_codec(AvoidedNode))
NODE_RECORD = document_for(NodeRecord)
TAINT = document_for(Taint)
QUEUE_SPEC = document_for(QueueSpec)
CLUSTER_SPEC = document_for(ClusterSpec)
CONTACT = document_for(Contact)
MACHINES = map_of(_codec(Machine))
PARTS = document_for(Parts)
SETTINGS = document_for(Settings)
