"""Nodes, and the rules for which of them a pod may use, to and from protobuf."""

from __future__ import annotations

from dispatcher.api.messages import MessageMap
from dispatcher.api.v1 import types_pb2 as pb
from dispatcher.api.values import read_each, read_map, read_resources
from dispatcher.model.nodes import Node, Requirement, Taint, Toleration

TOLERATIONS = MessageMap(Toleration, pb.Toleration)
_TAINTS = MessageMap(Taint, pb.Taint)
_REQUIREMENTS = MessageMap(Requirement, pb.Requirement)


def node_to_proto(node: Node) -> pb.Node:
    return pb.Node(
        name=node.name,
        allocatable=dict(node.allocatable.items()),
        used=dict(node.used.items()),
        labels=node.labels,
        taints=list(map(_TAINTS.to_proto, node.taints)),
        unusable=not node.usable,
    )


def node_from_proto(node: pb.Node) -> Node:
    return Node(
        name=node.name,
        allocatable=read_resources(node.allocatable),
        used=read_resources(node.used),
        labels=read_map(node.labels),
        taints=tuple(read_each("taints", node.taints[:], _TAINTS.from_proto)),
        usable=not node.unusable,
    )


def term_to_proto(term: tuple[Requirement, ...]) -> pb.AffinityTerm:
    return pb.AffinityTerm(requirements=map(_REQUIREMENTS.to_proto, term))


def term_from_proto(term: pb.AffinityTerm) -> tuple[Requirement, ...]:
    return tuple(read_each("requirements", term.requirements, _REQUIREMENTS.from_proto))
