"""Nodes, and the rules for which of them a pod may use, to and from protobuf."""

from __future__ import annotations

from dispatcher.api.v1 import types_pb2 as pb
from dispatcher.api.values import EnumMap, read_each, read_map, read_resources
from dispatcher.model.nodes import Effect, Node, Operator, Requirement, Taint, Toleration

_EFFECTS: EnumMap[Effect, pb.Effect.ValueType] = EnumMap(Effect, pb.Effect, "EFFECT_")
_OPERATORS: EnumMap[Operator, pb.Operator.ValueType] = EnumMap(Operator, pb.Operator, "OPERATOR_")


def node_to_proto(node: Node) -> pb.Node:
    return pb.Node(
        name=node.name,
        allocatable=dict(node.allocatable.items()),
        used=dict(node.used.items()),
        labels=node.labels,
        taints=[pb.Taint(key=t.key, value=t.value, effect=_EFFECTS.to_proto(t.effect)) for t in node.taints],
        unusable=not node.usable,
    )


def node_from_proto(node: pb.Node) -> Node:
    return Node(
        name=node.name,
        allocatable=read_resources(node.allocatable),
        used=read_resources(node.used),
        labels=read_map(node.labels),
        taints=tuple(read_each("taints", node.taints[:], _taint_from_proto)),
        usable=not node.unusable,
    )


def toleration_to_proto(toleration: Toleration) -> pb.Toleration:
    effect = _EFFECTS.to_proto(toleration.effect)
    return pb.Toleration(key=toleration.key, value=toleration.value, effect=effect)


def toleration_from_proto(toleration: pb.Toleration) -> Toleration:
    value = toleration.value if toleration.HasField("value") else None
    return Toleration(toleration.key, value, _EFFECTS.from_optional(toleration.effect, "effect"))


def term_to_proto(term: tuple[Requirement, ...]) -> pb.AffinityTerm:
    return pb.AffinityTerm(
        requirements=[
            pb.Requirement(
                key=r.key, operator=_OPERATORS.to_proto(r.operator), values=r.values, on_name=r.on_name
            )
            for r in term
        ]
    )


def term_from_proto(term: pb.AffinityTerm) -> tuple[Requirement, ...]:
    return tuple(read_each("requirements", term.requirements, _requirement_from_proto))


def _requirement_from_proto(requirement: pb.Requirement) -> Requirement:
    operator = _OPERATORS.from_proto(requirement.operator, "operator")
    return Requirement(requirement.key, operator, tuple(requirement.values), requirement.on_name)


def _taint_from_proto(taint: pb.Taint) -> Taint:
    return Taint(taint.key, taint.value, _EFFECTS.from_optional(taint.effect, "effect") or Effect.NO_SCHEDULE)
