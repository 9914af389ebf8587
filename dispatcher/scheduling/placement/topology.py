"""Chooses nodes for a pod set that keeps to a domain, has slices that each do, or prefers a domain."""

from __future__ import annotations

import numpy as np

from dispatcher.model.specs import GangSet
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.structures.arrays import Floats, Ints, Mask, taken_in_each

Closed = dict[str, Mask]  # By label, the nodes of the domains that the gang's exclusive slices have taken.
ANYWHERE = 100  # the spread of pods that share no level of their preferred domain


class SetTopology:
    """One pod set's domains on one node table. Each array numbers the nodes' domains, with zero for none."""

    def __init__(self, table: NodeTable, pods: GangSet, prefer_domain: str) -> None:
        self.domains = table.domains(pods.same_domain) if pods.same_domain else None
        self.slice_domains = table.domains(pods.slice_domain) if pods.slice_domain else None
        self.slice_size = pods.slice_size
        self.exclusive_label = pods.slice_domain if pods.exclusive_slices else ""
        self.levels = table.levels(label) if (label := pods.prefer_domain or prefer_domain) else []
        self.is_required = bool(pods.same_domain or pods.slice_domain)
        self._whole = np.ones(len(table), np.int64) if self.domains is None else self.domains

    def held(self, pods_on_node: Ints) -> int:
        """Returns the most pods that fit within the required domains."""
        nodes = pods_on_node.nonzero()[0]
        return int(self._held_in_each(self._whole[nodes], nodes, pods_on_node[nodes]).max(initial=0))

    def choose(
        self,
        nodes: Ints,
        fit: Ints,
        pods: int,
        ranks: Ints,
        costs: Floats | None,
        closed: Closed,
        *,
        with_preference: bool,
    ) -> tuple[Ints, Ints] | None:
        """Returns some of the `nodes`, on which `fit` pods fit, and how many pods each gets.

        It takes the fullest domain that will do or, if nodes have `costs`, the cheapest.
        """
        if self.exclusive_label in closed:
            fit = fit * ~closed[self.exclusive_label][nodes]
        levels = self.levels if with_preference else []
        for level in [*levels, None]:
            areas = self._whole[nodes] if level is None else within(self._whole[nodes], level[nodes])
            held = self._held_in_each(areas, nodes, fit)
            if len(enough := (held >= pods).nonzero()[0]):
                break
        else:
            return None
        wanted = np.full(len(held), pods)
        order = held if costs is None else _cost_of_each(areas, fit, costs, wanted)
        fit = fit * (areas == enough[order[enough].argmin()])
        if self.slice_domains is not None:
            groups = self.slice_domains[nodes]
            quotas = self._slice_quotas(groups, fit, pods, costs)
            if self.exclusive_label:
                used = np.isin(self.slice_domains, quotas.nonzero()[0])
                closed[self.exclusive_label] = used | closed.get(self.exclusive_label, False)
        elif levels and costs is None:
            # Pods that need several of the preferred domains take as few as they can.
            groups = levels[0][nodes]
            room = np.bincount(groups, fit).astype(np.int64)
            quotas = _first(room, np.append(1, -room[1:]), pods)
        else:
            groups, quotas = np.zeros_like(nodes), np.array([pods])
        taken = taken_in_each(groups, fit, ranks, quotas)
        return nodes[taken > 0], taken[taken > 0]

    def _held_in_each(self, areas: Ints, nodes: Ints, fit: Ints) -> Ints:
        if self.slice_domains is not None:
            places = within(areas, self.slice_domains[nodes])
            slices = self._slices_in_each(places, fit)
            area_of = np.zeros(len(slices), np.int64)
            area_of[places] = areas
            areas, fit = area_of, slices * self.slice_size
        held = np.bincount(areas, fit, 1).astype(np.int64)
        held[0] = 0
        return held

    def _slices_in_each(self, domains: Ints, fit: Ints) -> Ints:
        slices = np.bincount(domains, fit, 1).astype(np.int64) // self.slice_size
        slices[0] = 0
        return np.minimum(slices, 1) if self.exclusive_label else slices

    def _slice_quotas(self, domains: Ints, fit: Ints, pods: int, costs: Floats | None) -> Ints:
        slices = self._slices_in_each(domains, fit)
        one = np.full(len(slices), self.slice_size)
        order = np.bincount(domains, fit) if costs is None else _cost_of_each(domains, fit, costs, one)
        return _first(slices, order, pods // self.slice_size) * self.slice_size


def within(outer: Ints, inner: Ints) -> Ints:
    """Numbers the domains of the nodes that share both. A node that lacks either has none."""
    pairs = np.where((outer > 0) & (inner > 0), outer * (inner.max(initial=0) + 1) + inner, 0)
    numbers: Ints = np.unique(np.append(pairs, 0), return_inverse=True)[1][:-1]
    return numbers


def spread(levels: list[Ints], nodes: Ints) -> int:
    """Returns the first of the levels at which the nodes share a domain."""
    shared = (index for index, level in enumerate(levels) if 0 < level[nodes].min() == level[nodes].max())
    return next(shared, ANYWHERE) if levels else 0


def _first(amounts: Ints, order: Ints | Floats, total: int) -> Ints:
    """Takes the amounts in that order until they make up the total."""
    return taken_in_each(np.zeros_like(amounts), amounts, order, np.array([total]))


def _cost_of_each(domains: Ints, fit: Ints, costs: Floats, wanted: Ints) -> Floats:
    used = taken_in_each(domains, fit, costs, wanted) > 0
    return np.bincount(domains, costs * used, len(wanted)).astype(np.float64)
