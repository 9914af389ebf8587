"""Nodes, and the rules for which of them a pod may use, to and from protobuf."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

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
        labels=_read_labels(node.labels),
        taints=tuple(read_each("taints", node.taints[:], _TAINTS.from_proto)),
        usable=not node.unusable,
    )


def _read_labels(labels: Mapping[str, str]) -> Mapping[str, str]:
    """Nodes have most of their labels in common, and sharing them saves memory in a large fleet."""
    texts = [text for key in sorted(labels) for text in (key, labels[key])]
    # The labels have not been validated yet, so long ones are kept out of the caches.
    return _shared_labels(*map(_shared_text, texts)) if len("".join(texts)) < 8_000 else read_map(labels)


@lru_cache(maxsize=4096)
def _shared_text(text: str) -> str:
    return text


@lru_cache(maxsize=256)
def _shared_labels(*texts: str) -> Mapping[str, str]:
    return dict(zip(texts[::2], texts[1::2], strict=True))


def term_to_proto(term: tuple[Requirement, ...]) -> pb.AffinityTerm:
    return pb.AffinityTerm(requirements=map(_REQUIREMENTS.to_proto, term))


def term_from_proto(term: pb.AffinityTerm) -> tuple[Requirement, ...]:
    return tuple(read_each("requirements", term.requirements, _REQUIREMENTS.from_proto))
