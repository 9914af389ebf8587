"""Job specs, to and from protobuf. Reading fills in defaults; `check_job` judges the result.

A call may carry many thousands, and touching an empty repeated field costs as much as a full one.
So both directions visit only the fields that are set.
"""

from __future__ import annotations

from typing import Any

from google.protobuf.message import Message

from dispatcher.api.nodes import term_from_proto, term_to_proto, toleration_from_proto, toleration_to_proto
from dispatcher.api.v1 import types_pb2 as pb
from dispatcher.api.values import EnumMap, duration_to_proto, read_duration, read_each, read_map
from dispatcher.model.nodes import NodeFilter
from dispatcher.model.resources import Resources
from dispatcher.model.specs import DEFAULT_GRACE, DEFAULT_QUEUE, Backend, JobSpec, PodSet

BACKENDS: EnumMap[Backend, pb.Backend.ValueType] = EnumMap(Backend, pb.Backend, "BACKEND_")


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
    given = _given(spec)
    return JobSpec(
        name=spec.name,
        pod_sets=tuple(read_each("podSets", spec.pod_sets, _pod_set_from_proto)),
        queue=spec.queue or DEFAULT_QUEUE,
        priority=spec.priority,
        min_available=given.get("min_available"),
        clusters=tuple(given.get("clusters", ())),
        prefer_clusters=tuple(given.get("prefer_clusters", ())),
        same_domain=spec.same_domain,
        time_limit=read_duration(spec, "time_limit"),
        grace=read_duration(spec, "grace", DEFAULT_GRACE),
        preemptible=given.get("preemptible", True),
        retries=spec.retries,
        requeue_after_lost=read_duration(spec, "requeue_after_lost"),
        copies=given.get("copies"),
        namespace=spec.namespace,
        labels=read_map(given.get("labels", {})),
        working_directory=spec.working_directory,
        manifests=tuple(given.get("manifests", ())),
        priority_class=spec.priority_class,
    )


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
    given = _given(pods)
    return PodSet(
        name=pods.name,
        count=given.get("count", 1),
        min=given.get("min"),
        priority=pods.priority,
        requests=Resources(read_map(pods.requests)),
        filter=NodeFilter(
            tuple(read_map(given.get("node_selector", {})).items()),
            tuple(read_each("nodeAffinity", given.get("node_affinity", ()), term_from_proto)),
            tuple(read_each("tolerations", given.get("tolerations", ()), toleration_from_proto)),
        ),
        image=pods.image,
        command=tuple(pods.command[:]),  # iterating without the slice ends in a costly exception
        env=read_map(given.get("env", {})),
        template=pods.template,
    )


def _given(message: Message) -> dict[str, Any]:
    return {field.name: value for field, value in message.ListFields()}
