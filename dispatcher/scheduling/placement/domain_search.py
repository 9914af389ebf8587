"""Tries the ways to give domains to a gang's pod sets and slices, when greedy placement has found none."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dispatcher.scheduling.placement.backtracking import NoFit
from dispatcher.scheduling.placement.greedy import Arrangement, ShapePods
from dispatcher.scheduling.placement.topology import within
from dispatcher.scheduling.structures.arrays import Ints, Mask
from dispatcher.scheduling.structures.work_budget import WorkBudget

_MOST_UNITS = 64  # For more sets and slices, no budget would last.
Solve = Callable[[list[ShapePods]], Arrangement | NoFit]  # for shapes that have no topology


class _Unit(NamedTuple):
    """Pods that must share a domain: a whole set, or one slice of it."""

    shape: int  # its index among the gang's shapes
    pods: int
    domains: Ints
    outer: Ints | None  # for a slice, the domains of which all of its set's slices must share one
    exclusive: str


def search_domains(
    room: Ints, shapes: list[ShapePods], solve: Solve, budget: WorkBudget
) -> Arrangement | NoFit:
    units = [unit for index, each in enumerate(shapes) for unit in _units(index, each)]
    if len(units) > _MOST_UNITS:
        return NoFit.UNDECIDED
    return _Search(room, shapes, units, solve, budget).extend([])


def _units(index: int, shape_pods: ShapePods) -> list[_Unit]:
    topology = shape_pods.topology
    if topology and topology.slice_domains is not None:
        outer, inner = topology.domains, topology.slice_domains
        domains = inner if outer is None else within(outer, inner)
        unit = _Unit(index, topology.slice_size, domains, outer, topology.exclusive_label)
        return [unit] * (shape_pods.pods // topology.slice_size)
    return (
        [_Unit(index, shape_pods.pods, topology.domains, None, "")]
        if topology and topology.domains is not None
        else []
    )


class _Search:
    """Holds one unit after another to a domain, and goes on only while the pods so far can be arranged."""

    def __init__(
        self, room: Ints, shapes: list[ShapePods], units: list[_Unit], solve: Solve, budget: WorkBudget
    ) -> None:
        self._room, self._shapes, self._units, self._solve, self._budget = room, shapes, units, solve, budget
        self._free = [
            index for index, each in enumerate(shapes) if not (each.topology and each.topology.is_required)
        ]
        # Unused domains that look the same are interchangeable, unless another label tells them apart.
        has_one_label = all(unit.domains is units[0].domains and unit.outer is None for unit in units)
        self._looks = np.vstack([room, *(each.view.allowed for each in shapes)]) if has_one_label else None

    def extend(self, chosen: list[Mask]) -> Arrangement | NoFit:
        """`chosen` has the nodes of each unit so far."""
        miss = NoFit.NO
        for nodes in self._candidates(chosen):
            if self._budget.is_spent:
                return NoFit.UNDECIDED
            found = self._arrange([*chosen, nodes])
            if not isinstance(found, NoFit) and len(chosen) + 1 < len(self._units):
                found = self.extend([*chosen, nodes])
            if not isinstance(found, NoFit):
                return found
            miss = found if found is NoFit.UNDECIDED else miss
        return miss

    def _candidates(self, chosen: list[Mask]) -> Iterator[Mask]:
        unit, earlier = self._units[len(chosen)], list(zip(self._units, chosen, strict=False))
        fit, lowest = self._shapes[unit.shape].view.fit_count(self._room), 1
        for other, nodes in earlier:
            if unit.exclusive and other.exclusive == unit.exclusive:
                fit = fit * ~self._whole_domain(other, nodes)
            if other is unit:  # A set's slices are alike, so only one order of their domains is tried.
                lowest = unit.domains[nodes.argmax()]
                fit = fit if unit.outer is None else fit * (unit.outer == unit.outer[nodes.argmax()])
        used, seen = np.any(chosen, axis=0), set()
        enough = (np.bincount(unit.domains, fit) >= unit.pods).nonzero()[0]
        for domain in enough[enough >= lowest].tolist():
            nodes = unit.domains == domain
            if self._looks is not None and not (nodes & used).any():
                if (looks := self._looks[:, nodes].tobytes()) in seen:
                    self._budget.charge_scans(1, len(nodes))
                    continue
                seen.add(looks)
            yield nodes

    def _whole_domain(self, unit: _Unit, nodes: Mask) -> Mask:
        topology = self._shapes[unit.shape].topology
        assert topology and topology.slice_domains is not None
        whole: Mask = topology.slice_domains == topology.slice_domains[nodes.argmax()]
        return whole

    def _arrange(self, chosen: list[Mask]) -> Arrangement | NoFit:
        owners, held = [unit.shape for unit in self._units[: len(chosen)]] + self._free, []
        for unit, nodes in zip(self._units, chosen, strict=False):
            view = self._shapes[unit.shape].view
            held.append(ShapePods(replace(view, allowed=view.allowed & nodes), unit.pods, []))
        found = self._solve(held + [replace(self._shapes[index], topology=None) for index in self._free])
        if isinstance(found, NoFit):
            return found
        pods = np.zeros((len(self._shapes), self._room.shape[1]), np.int64)
        for owner, (its_nodes, its_pods) in zip(owners, found, strict=True):
            pods[owner, its_nodes] += its_pods
        return [(each.nonzero()[0], each[each > 0]) for each in pods]
