"""Nodes, and the rules for which of them a pod may use. They mean the same as in Kubernetes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from dispatcher.model.resources import CPU, GPU_CLASSES, MEMORY, NOTHING, Resources

DEFAULT_PODS_PER_NODE = 110
HOSTNAME_LABEL = "kubernetes.io/hostname"
NodeId = tuple[str, str]  # The names of a cluster and of one of its nodes.
# Before a resource's name, these make the labels of a node whose devices DRA claims can get, and of one
# where nothing else can. Pods with such claims select the first label.
BY_CLAIM, ONLY_BY_CLAIM = "claims.", "only-claims."
CLAIM_LABELS = frozenset(BY_CLAIM + resource for resource in GPU_CLASSES.values())
# By resource, the label with which a local agent says how it holds pods to their requests.
ENFORCEMENT_LABELS = {resource: f"multicluster-dispatcher/{resource}-limit" for resource in (CPU, MEMORY)}
# Before a GPU's index, this makes the label that has the number of shares as which a local node offers it.
SHARES_LABEL = "multicluster-dispatcher/shares-of-gpu-"


class Effect(StrEnum):
    NO_SCHEDULE = "NoSchedule"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    NO_EXECUTE = "NoExecute"


class Operator(StrEnum):
    IN = "In"
    NOT_IN = "NotIn"
    EXISTS = "Exists"
    DOES_NOT_EXIST = "DoesNotExist"
    GREATER = "Gt"
    LESS = "Lt"


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str = ""
    effect: Effect = Effect.NO_SCHEDULE
    # A pod that requests the resource named by the key tolerates the taint without saying so. That is how a
    # cluster with the admission plugin ExtendedResourceToleration treats it.
    unless_requested: bool = False


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    allocatable: Resources  # This includes the resource `pods`.
    # What other owners' pods use. The dispatcher's own pods are never counted here.
    used: Resources = NOTHING
    labels: Mapping[str, str] = field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    # False while the node is not ready or is cordoned. It then keeps its pods and gets no more.
    usable: bool = True

    @property
    def gpu_shares(self) -> dict[str, int]:
        """By index, the number of shares of each GPU that a local node offers as shares."""
        return {
            label.removeprefix(SHARES_LABEL): int(value)
            for label, value in self.labels.items()
            if label.startswith(SHARES_LABEL) and re.fullmatch(r"[0-9]{1,9}", value)
        }


@dataclass(frozen=True, slots=True)
class Toleration:
    key: str = ""  # Empty matches every key.
    value: str | None = None  # None matches every value, as the operator `Exists` does.
    effect: Effect | None = None  # None matches every effect.

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in (None, taint.effect)
        )


@dataclass(frozen=True, slots=True)
class Requirement:
    """One expression of a required node affinity, on a label or on the node's name."""

    key: str
    operator: Operator
    values: tuple[str, ...] = ()
    on_name: bool = False

    def matches(self, node: Node) -> bool:
        value = node.name if self.on_name else node.labels.get(self.key)
        match self.operator:
            case Operator.IN:
                return value in self.values
            case Operator.NOT_IN:
                return value not in self.values
            case Operator.EXISTS:
                return value is not None
            case Operator.DOES_NOT_EXIST:
                return value is None
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        excess = int(value) - int(self.values[0])
        return excess > 0 if self.operator is Operator.GREATER else excess < 0


_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


@dataclass(frozen=True, slots=True)
class NodeFilter:
    selector: tuple[tuple[str, str], ...] = ()  # Pairs of label and value, sorted by label.
    # A node must meet all the requirements of any one term.
    affinity: tuple[tuple[Requirement, ...], ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    # The volume claims that the pod mounts, named as among a cluster's offers. `admits` does not check them,
    # since only the cluster knows where their volumes are.
    volumes: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()  # The extended resources that the pod requests. See `Shape.node_filter`.

    def admits(self, node: Node) -> bool:
        return (
            all(node.labels.get(key) == value for key, value in self.selector)
            and self._affinity_holds(node)
            and all(t.effect is Effect.PREFER_NO_SCHEDULE or self.tolerates(t) for t in node.taints)
            and not (self.devices and self._lacks_a_claim(node))
        )

    def tolerates(self, taint: Taint) -> bool:
        return (taint.unless_requested and taint.key in self.devices) or any(
            toleration.tolerates(taint) for toleration in self.tolerations
        )

    def _lacks_a_claim(self, node: Node) -> bool:
        return any(
            ONLY_BY_CLAIM + name in node.labels and BY_CLAIM + name not in dict(self.selector)
            for name in self.devices
        )

    def _affinity_holds(self, node: Node) -> bool:
        # An empty term matches no node.
        return not self.affinity or any(term and all(r.matches(node) for r in term) for term in self.affinity)
