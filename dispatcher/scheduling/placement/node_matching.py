"""Which of one cluster's nodes a pod may use, by their labels, taints, flavors and names."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property

import numpy as np

from dispatcher.model.flavors import Flavor
from dispatcher.model.nodes import ONLY_BY_CLAIM, Effect, Node, NodeFilter, Operator, Requirement
from dispatcher.model.resources import GPU_CLASSES
from dispatcher.model.volumes import nodes_of_place
from dispatcher.scheduling.placement.flavor_filter import FlavorFilter
from dispatcher.scheduling.structures.arrays import Mask
from dispatcher.scheduling.structures.splice import Splice

_MOST_CACHED = 2048  # filters
_ONLY_BY_CLAIM = frozenset(ONLY_BY_CLAIM + resource for resource in GPU_CLASSES.values())


class NodeMatching:
    """It is valid until a node is added, removed, relabelled or tainted."""

    def __init__(
        self,
        nodes: Sequence[Node],
        position: Mapping[str, int],
        cluster: str,
        node_flavors: Sequence[str],
        flavors: Sequence[Flavor],
        volume_place: Callable[[str], str],
    ) -> None:
        self._nodes = nodes
        self._position = position
        self._cluster = cluster
        self._flavor_names = np.array(node_flavors, np.str_)
        self._tolerations = {flavor.name: flavor.tolerations for flavor in flavors}
        self._volume_place = volume_place
        self._filters: dict[NodeFilter, tuple[Mask, Mask | None]] = {}
        # Only these nodes can keep out a pod that has no selector or affinity.
        self._is_tainted = np.array(
            [bool(node.taints) or not _ONLY_BY_CLAIM.isdisjoint(node.labels) for node in nodes], np.bool_
        )

    def spliced(
        self, splice: Splice, added: NodeMatching, nodes: Sequence[Node], position: Mapping[str, int]
    ) -> NodeMatching:
        """Returns a copy for the `nodes` after the splice. Only the added node is tested against filters."""
        other = copy(self)
        other._nodes, other._position, other._filters = nodes, position, {}
        other._flavor_names = splice.of(self._flavor_names, added._flavor_names)
        other._is_tainted = splice.of(self._is_tainted, added._is_tainted)
        for name in ("_tainted", "_with_label"):
            vars(other).pop(name, None)
        for node_filter, (allowed, soft) in self._filters.items():
            admits, discourages = added.masks(node_filter)
            if soft is not None or discourages is not None:
                soft = splice.of(
                    np.zeros_like(allowed) if soft is None else soft,
                    np.zeros_like(admits) if discourages is None else discourages,
                )
            other._filters[node_filter] = (
                splice.of(allowed, admits),
                soft if soft is not None and soft.any() else None,
            )
        return other

    def masks(self, node_filter: NodeFilter) -> tuple[Mask, Mask | None]:
        """Returns the nodes that the filter allows, and those with an untolerated PreferNoSchedule taint."""
        if node_filter.volumes:
            allowed, soft_taints = self.masks(replace(node_filter, volumes=()))
            for place in filter(None, map(self._volume_place, node_filter.volumes)):
                allowed = allowed & self.masks(nodes_of_place(place))[0]
            return allowed, soft_taints
        if node_filter not in self._filters:
            if len(self._filters) >= _MOST_CACHED:
                self._filters.clear()
            self._filters[node_filter] = (
                self._flavor_masks(node_filter)
                if isinstance(node_filter, FlavorFilter)
                else self._plain_masks(node_filter)
            )
        return self._filters[node_filter]

    def of_flavor(self, flavor: str) -> Mask:
        nodes: Mask = self._flavor_names == flavor
        return nodes

    def _plain_masks(self, node_filter: NodeFilter) -> tuple[Mask, Mask | None]:
        asks_each = bool(node_filter.selector or node_filter.affinity)
        allowed, discouraged = (
            np.full(len(self._nodes), not asks_each),
            np.zeros(len(self._nodes), np.bool_),
        )
        for position in self._might_match(node_filter) if asks_each else self._tainted:
            allowed[position] = node_filter.admits(self._nodes[position])
        for position in self._tainted:
            soft = (t for t in self._nodes[position].taints if t.effect is Effect.PREFER_NO_SCHEDULE)
            discouraged[position] = not all(map(node_filter.tolerates, soft))
        return allowed, discouraged if discouraged.any() else None

    def _might_match(self, node_filter: NodeFilter) -> Iterable[int]:
        """Narrows the nodes down by the values that the filter names, so that pinning a job is cheap."""

        def having(requirement: Requirement) -> Collection[int]:
            if requirement.operator is not Operator.IN:
                return range(len(self._nodes))
            if requirement.on_name:
                return [self._position[name] for name in requirement.values if name in self._position]
            return [
                n for value in requirement.values for n in self._with_label.get((requirement.key, value), ())
            ]

        lists: list[Collection[int]] = [self._with_label.get(label, ()) for label in node_filter.selector]
        if node_filter.affinity:
            lists.append(
                {n for term in node_filter.affinity for n in min(map(having, term), key=len, default=())}
            )
        return min(lists, key=len)

    @cached_property
    def _tainted(self) -> list[int]:
        positions: list[int] = self._is_tainted.nonzero()[0].tolist()
        return positions

    @cached_property
    def _with_label(self) -> dict[tuple[str, str], list[int]]:
        positions: dict[tuple[str, str], list[int]] = {}
        for position, node in enumerate(self._nodes):
            for label in node.labels.items():
                positions.setdefault(label, []).append(position)
        return positions

    def _flavor_masks(self, node_filter: FlavorFilter) -> tuple[Mask, Mask | None]:
        allowed, discouraged = np.zeros(len(self._nodes), np.bool_), np.zeros(len(self._nodes), np.bool_)
        for flavor in node_filter.flavors:
            if (nodes := self.of_flavor(flavor)).any():
                granted = self._tolerations.get(flavor, ()) if flavor in node_filter.tolerated else ()
                plain = NodeFilter(
                    selector=node_filter.selector,
                    affinity=node_filter.affinity,
                    tolerations=node_filter.tolerations + granted,
                    devices=node_filter.devices,
                )
                admits, discourages = self.masks(plain)
                allowed |= nodes & admits
                discouraged |= nodes & (False if discourages is None else discourages)
        for cluster, node in node_filter.excluded:
            if cluster == self._cluster and node in self._position:
                allowed[self._position[node]] = False
        return allowed, discouraged if discouraged.any() else None
