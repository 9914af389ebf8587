"""Job specs, to and from protobuf. Reading fills in defaults; `check_job` judges the result.

A call may carry many thousands, and touching an empty repeated field costs as much as a full one.
So both directions visit only the fields that are set.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from dispatcher.api.nodes import term_from_proto, term_to_proto, toleration_from_proto, toleration_to_proto
from dispatcher.api.v1 import types_pb2 as pb
from dispatcher.api.values import (
    EnumMap,
    duration_to_proto,
    read_duration,
    read_each,
    read_map,
    read_resources,
)
from dispatcher.model.nodes import NodeFilter
from dispatcher.model.specs import DEFAULT_GRACE, DEFAULT_SET_NAME, Backend, JobSpec, PodSet

BACKENDS: EnumMap[Backend, pb.Backend.ValueType] = EnumMap(Backend, pb.Backend, "BACKEND_")

_ANY_NODE = NodeFilter()
_DURATIONS = ("time_limit", "grace", "requeue_after_lost")
_READERS: dict[str, Callable[[Any], object]] = {
    # Iterating a repeated field without the slice ends in a costly exception.
    **dict.fromkeys(("clusters", "prefer_clusters", "manifests", "command"), lambda items: tuple(items[:])),
    **dict.fromkeys(("labels", "env", "node_selector"), read_map),
    "requests": read_resources,
}


def spec_to_proto(spec: JobSpec) -> pb.JobSpec:
    return pb.JobSpec(
        name=spec.name,
        pod_sets=[_pod_set_to_proto(pods) for pods in spec.pod_sets],
        queue=spec.queue,
        priority=spec.priority,
        min_available=spec.min_available,
        clusters=spec.clusters or None,
        prefer_clusters=spec.prefer_clusters or None,
        same_domain=spec.same_domain,
        time_limit=duration_to_proto(spec.time_limit),
        grace=None if spec.grace == DEFAULT_GRACE else duration_to_proto(spec.grace),
        preemptible=spec.preemptible,
        retries=spec.retries,
        requeue_after_lost=duration_to_proto(spec.requeue_after_lost),
        copies=spec.copies,
        namespace=spec.namespace,
        labels=spec.labels or None,
        working_directory=spec.working_directory,
        manifests=spec.manifests or None,
        priority_class=spec.priority_class,
    )


def spec_from_proto(spec: pb.JobSpec) -> JobSpec:
    values = _read_fields(spec)
    for name in _DURATIONS:
        if name in values:
            values[name] = read_duration(spec, name)
    values["pod_sets"] = tuple(read_each("podSets", spec.pod_sets[:], _pod_set_from_proto))
    return JobSpec(values.pop("name", ""), **values)


def _pod_set_to_proto(pods: PodSet) -> pb.PodSet:
    return pb.PodSet(
        name=pods.name,
        count=pods.count,
        min=pods.min,
        priority=pods.priority,
        requests=dict(pods.requests.items()),
        node_selector=dict(pods.filter.selector) or None,
        node_affinity=[term_to_proto(term) for term in pods.filter.affinity] or None,
        tolerations=[toleration_to_proto(toleration) for toleration in pods.filter.tolerations] or None,
        image=pods.image,
        command=pods.command,
        env=pods.env or None,
        template=pods.template,
    )


def _pod_set_from_proto(pods: pb.PodSet) -> PodSet:
    values = _read_fields(pods)
    selector = values.pop("node_selector", {})
    affinity, tolerations = values.pop("node_affinity", ()), values.pop("tolerations", ())
    rules = _ANY_NODE
    if selector or affinity or tolerations:
        rules = NodeFilter(
            tuple(selector.items()),
            tuple(read_each("nodeAffinity", affinity, term_from_proto)),
            tuple(read_each("tolerations", tolerations, toleration_from_proto)),
        )
    return PodSet(values.pop("name", DEFAULT_SET_NAME), filter=rules, **values)


def _read_fields(message: Message) -> dict[str, Any]:
    """The fields that are set. They have the model's names, so those left out take the model's defaults."""
    values = {}
    for field, value in message.ListFields():
        name = field.name
        values[name] = _READERS[name](value) if name in _READERS else value
    return values
