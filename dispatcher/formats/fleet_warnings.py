"""Finds the parts of a fleet that are valid, but do not match the nodes or the flavors that exist."""

from __future__ import annotations

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import product

from dispatcher.formats.parsing.quantities import LIKELY_MEANT
from dispatcher.model.checks import quoted
from dispatcher.model.flavors import GPU_PRODUCT_LABEL, NO_FLAVOR, Flavor, flavor_of, merged_flavors
from dispatcher.model.fleet import ClusterSpec, Fleet, QueueSpec
from dispatcher.model.nodes import Node
from dispatcher.model.resources import CPU, MEMORY

_GPU_MODEL_LABELS = (
    GPU_PRODUCT_LABEL,
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
    "k8s.amazonaws.com/accelerator",
    "amd.com/gpu.product-name",
)
_MODEL_NUMBER = re.compile(r"[a-z]*[0-9][a-z0-9]*")
_MOST_WARNINGS = 20
_NAMES_SHOWN = 5


def mismatch_warnings(
    fleet: Fleet, nodes: Mapping[str, Sequence[Node]], known_flavors: Sequence[Flavor] = ()
) -> list[str]:
    """`nodes` has the nodes that each known cluster has reported, and `known_flavors` were applied before."""
    hardware = _Hardware(
        merged_flavors(known_flavors, fleet.flavors),
        {**nodes, **{each.name: with_pools(nodes.get(each.name, ()), each) for each in fleet.clusters}},
    )
    warnings = [
        *_adoption_warnings(fleet.queues),
        *hardware.model_warnings(),
        *(warning for cluster in fleet.clusters for warning in hardware.pool_warnings(cluster)),
        *(warning for flavor in fleet.flavors for warning in hardware.flavor_warnings(flavor)),
        *(warning for queue in fleet.queues for warning in hardware.queue_warnings(queue)),
    ]
    if len(warnings) > _MOST_WARNINGS:
        warnings[_MOST_WARNINGS:] = [f"and {len(warnings) - _MOST_WARNINGS:,} more warnings"]
    return warnings


def with_pools(nodes: Sequence[Node], cluster: ClusterSpec) -> Sequence[Node]:
    """Adds one node of each pool, since a pool may have none at the moment."""
    return [*nodes, *(pool.node(pool.name) for pool in cluster.pools)] if cluster.pools else nodes


def _adoption_warnings(queues: Sequence[QueueSpec]) -> Iterator[str]:
    parents = {queue.parent for queue in queues}
    for queue in queues:
        if queue.adopt and queue.name in parents:
            yield f"the queue {queue.name} takes no jobs, so it adopts nothing; set `adopt` on those below it"


class _Hardware:
    def __init__(self, flavors: Sequence[Flavor], nodes: Mapping[str, Sequence[Node]]) -> None:
        self._flavors = {flavor.name: flavor for flavor in flavors}
        self._nodes = nodes
        self._by_flavor: dict[str, list[Node]] = defaultdict(list)
        for cluster, reported in nodes.items():
            for node in reported:
                self._by_flavor[flavor_of(flavors, cluster, node)].append(node)
        self._offered_by = {
            flavor: {resource for node in found for resource in node.allocatable}
            for flavor, found in self._by_flavor.items()
        }
        self._offered: set[str] = set().union(*self._offered_by.values())

    def model_warnings(self) -> Iterator[str]:
        models: dict[str, set[str]] = defaultdict(set)
        for node in self._by_flavor.get(NO_FLAVOR, ()):
            if label := next((label for label in _GPU_MODEL_LABELS if node.labels.get(label)), None):
                models[label].add(node.labels[label])
        names = {name for values in models.values() for name in values}
        # Each label spells a model in its own way, so across labels only the model numbers are compared.
        if any(len(values) > 1 for values in models.values()) or len(set(map(_model_number, names))) > 1:
            yield (
                f"nodes with several GPU models have no flavor ({_some(map(quoted, names))}), so shares and "
                f"guarantees count them all alike; add `flavors` that select by {' or '.join(sorted(models))}"
            )

    def pool_warnings(self, cluster: ClusterSpec) -> Iterator[str]:
        for pool, resource in product(cluster.pools, (CPU, MEMORY)):
            if resource in self._offered and resource not in pool.resources:
                yield (
                    f"the pool {pool.name} of {cluster.name} lists no {resource}, so pods that request "
                    f"any cannot get its nodes; add {resource} to its `resources`"
                )

    def flavor_warnings(self, flavor: Flavor) -> Iterator[str]:
        for cluster in flavor.clusters:
            if cluster not in self._nodes:
                yield (
                    f"the flavor {flavor.name} names the cluster {quoted(cluster)}, which is not known"
                    f"{_near(cluster, self._nodes)}"
                )
        clusters = flavor.clusters or self._nodes.keys()
        nodes = [(cluster, node) for cluster in clusters for node in self._nodes.get(cluster, ())]
        if flavor.name in self._by_flavor or not nodes:
            return
        flavors = self._flavors.values()
        if earlier := {flavor_of(flavors, *each) for each in nodes if flavor.matches(*each)}:
            cause = f": those that match it have the earlier flavor {_some(earlier)}; list it first"
        else:
            cause = self._unreported(clusters) + _unmatched(flavor, [node for _, node in nodes])
        yield f"no node has the flavor {flavor.name}{cause}"

    def queue_warnings(self, queue: QueueSpec) -> Iterator[str]:
        limits = {
            "guarantee": queue.guarantee,
            "capability": queue.capability,
            "perUser.capability": queue.per_user.capability,
        }
        for field, amounts in limits.items():
            yield from self._resource_warnings(queue, field, amounts)
        for field, quotas in (("flavors", queue.flavors), ("perUser.flavors", queue.per_user.flavors)):
            for name, quota in quotas.items():
                if name not in self._flavors:
                    cure = _near(name, self._flavors) or "; add it to the fleet's `flavors`"
                    yield f"the queue {queue.name} lists the unknown flavor {quoted(name)} in {field}{cure}"
                    continue
                yield from self._resource_warnings(queue, f"{field}.{name}.guarantee", quota.guarantee, name)
                yield from self._resource_warnings(
                    queue, f"{field}.{name}.capability", quota.capability, name
                )

    def _resource_warnings(
        self, queue: QueueSpec, field: str, resources: Iterable[str], flavor: str | None = None
    ) -> Iterator[str]:
        offered = self._offered if flavor is None else self._offered_by.get(flavor, set())
        for resource in resources:
            if offered and resource not in offered:
                yield (
                    f"the queue {queue.name} has {quoted(resource)} in its {field}, but no node "
                    f"{'of that flavor ' if flavor else ''}offers that{self._unreported(self._nodes)}"
                    f"{_near(resource, offered, LIKELY_MEANT.get(resource.lower(), ''))}"
                )

    def _unreported(self, clusters: Iterable[str]) -> str:
        names = [cluster for cluster in clusters if not self._nodes.get(cluster)]
        return f" so far (no nodes are known yet for {_some(names)})" if names else ""


def _unmatched(flavor: Flavor, nodes: Sequence[Node]) -> str:
    """Names the first part of the flavor's selector that no node has."""
    for key, value in flavor.node_selector.items():
        values = {node.labels[key] for node in nodes if key in node.labels}
        if not values:
            keys = {key for node in nodes for key in node.labels}
            return f": none has the label {quoted(key)}{_near(key, keys)}"
        if value not in values:
            return f": their label {quoted(key)} is {_some(map(quoted, values))}, never {quoted(value)}"
    return ""


def _model_number(name: str) -> str:
    """Such as `a100`, for both `NVIDIA-A100-SXM4-40GB` and `nvidia-tesla-a100`."""
    found = _MODEL_NUMBER.search(name.lower())
    return found[0] if found else name.lower()


def _near(word: str, known: Collection[str], likely: str = "") -> str:
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches((likely or word).lower(), by_lower_case, n=1, cutoff=0.7)
    return f"; did you mean {quoted(by_lower_case[nearest[0]])}?" if nearest else ""


def _some(names: Iterable[str]) -> str:
    ordered = sorted(names)
    return ", ".join(ordered[:_NAMES_SHOWN]) + (" and more" if len(ordered) > _NAMES_SHOWN else "")
