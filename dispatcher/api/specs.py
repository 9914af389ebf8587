"""Job specs, to and from protobuf. Reading fills in defaults, and `check_job` validates the result."""

from __future__ import annotations

from dispatcher.api.messages import Conversion, MessageMap
from dispatcher.api.nodes import TOLERATIONS, term_from_proto, term_to_proto
from dispatcher.api.v1 import types_pb2 as pb
from dispatcher.api.values import EnumMap, duration_from_proto, duration_to_proto, read_each, read_map
from dispatcher.model.nodes import NodeFilter
from dispatcher.model.specs import DEFAULT_GRACE, DEFAULT_SET_NAME, Backend, JobSpec, PodSet

BACKENDS: EnumMap[Backend, pb.Backend.ValueType] = EnumMap(Backend, pb.Backend)

_ANY_NODE = NodeFilter()

# The message has three fields in place of the model's `filter`.
_POD_SETS = MessageMap(
    PodSet, pb.PodSet, unpaired=("filter", "node_selector", "node_affinity", "tolerations")
)


def _pod_set_to_proto(pods: PodSet) -> pb.PodSet:
    rules = pods.filter
    if not (rules.selector or rules.affinity or rules.tolerations):
        return _POD_SETS.to_proto(pods)
    return _POD_SETS.to_proto(
        pods,
        node_selector=dict(rules.selector),
        node_affinity=list(map(term_to_proto, rules.affinity)),
        tolerations=list(map(TOLERATIONS.to_proto, rules.tolerations)),
    )


def _pod_set_from_proto(pods: pb.PodSet) -> PodSet:
    values = _POD_SETS.read_fields(pods)
    selector = values.pop("node_selector", {})
    affinity, tolerations = values.pop("node_affinity", ()), values.pop("tolerations", ())
    rules = _ANY_NODE
    if selector or affinity or tolerations:
        rules = NodeFilter(
            selector=tuple(read_map(selector).items()),
            affinity=tuple(read_each("nodeAffinity", affinity, term_from_proto)),
            tolerations=tuple(read_each("tolerations", tolerations, TOLERATIONS.from_proto)),
        )
    return PodSet(values.pop("name") or DEFAULT_SET_NAME, filter=rules, **values)


_SPECS = MessageMap(
    JobSpec,
    pb.JobSpec,
    unpaired=("needs",),  # The server works these out, so no client sends them.
    conversions={
        "pod_sets": Conversion(
            write=lambda sets: list(map(_pod_set_to_proto, sets)),
            read=lambda sets: tuple(read_each("podSets", sets[:], _pod_set_from_proto)),
        ),
        # Nearly every job has the default grace, and leaving it out saves building a Duration.
        "grace": Conversion(
            write=lambda grace: None if grace == DEFAULT_GRACE else duration_to_proto(grace),
            read=lambda grace: duration_from_proto(grace, "grace"),
        ),
    },
)


def spec_to_proto(spec: JobSpec) -> pb.JobSpec:
    return _SPECS.to_proto(spec)


def spec_from_proto(spec: pb.JobSpec) -> JobSpec:
    return _SPECS.from_proto(spec)
