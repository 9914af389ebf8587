"""Places a gang's pods shape by shape, each on the nodes that rank best."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dispatcher.scheduling.placement.node_scoring import distinct
from dispatcher.scheduling.placement.shape_view import ShapeView
from dispatcher.scheduling.placement.topology import Closed, SetTopology
from dispatcher.scheduling.structures.arrays import Ints

Arrangement = list[tuple[Ints, Ints]]  # for each shape, its nodes and the number of pods on each
Rank = Callable[[Ints, ShapeView, Ints, Ints], Ints]  # see `NodeScorer.ranks`


@dataclass(slots=True)
class ShapePods:
    """A gang's pods of one shape, whatever their sets."""

    view: ShapeView
    pods: int
    sets: list[tuple[int, int]]  # each set's index and its number of pods
    topology: SetTopology | None = None  # If it has one, it has only one set.


@dataclass(frozen=True, slots=True)
class ByPreference:
    """A rank that goes by a number for each node, lowest for the best."""

    preference: Ints

    def __call__(self, room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
        return distinct(self.preference[nodes], nodes)


def greedy(room: Ints, shapes: list[ShapePods], rank: Rank) -> Arrangement | None:
    found: Arrangement = []
    closed: Closed = {}
    for shape_pods in shapes:
        pods_on_node = shape_pods.view.fit_count(room)
        nodes = pods_on_node.nonzero()[0]
        if not len(nodes):
            return None
        pods, fit = shape_pods.pods, pods_on_node[nodes]
        ranks = rank(room, shape_pods.view, nodes, np.minimum(fit, pods))
        if topology := shape_pods.topology:
            costs = rank.preference[nodes].astype(np.float64) if isinstance(rank, ByPreference) else None
            chosen = topology.choose(
                nodes, fit, pods, ranks, costs, closed, with_preference=rank is not by_position
            )
        else:
            chosen = _on_best(nodes, np.minimum(fit, pods), pods, ranks)
        if chosen is None:
            return None
        found.append(chosen)
        if shape_pods is not shapes[-1]:
            room = less(room, shape_pods.view, *chosen)
    return found


def _on_best(nodes: Ints, fit: Ints, wanted: int, ranks: Ints) -> tuple[Ints, Ints] | None:
    indexes = _best(ranks, wanted)
    nodes, pods = nodes[indexes], fit[indexes]
    if wanted > 1:
        total = pods.cumsum()
        if total[-1] < wanted:
            return None
        last = total.searchsorted(wanted)
        nodes, pods = nodes[: last + 1], pods[: last + 1]
        pods[last] -= total[last] - wanted
    return nodes, pods


def by_position(room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
    return nodes


def less(room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
    room = room.copy()
    room[:, nodes] -= view.vector[:, None] * pods
    return room


def taken(shapes: list[ShapePods], found: Arrangement, like: Ints) -> Ints:
    """Returns what the arrangement takes of every node."""
    amounts: Ints = np.zeros_like(like)
    for shape_pods, (nodes, pods) in zip(shapes, found, strict=True):
        amounts[:, nodes] += shape_pods.view.vector[:, None] * pods
    return amounts


def _best(ranks: Ints, most: int) -> Ints:
    """Returns the indexes of the `most` lowest ranks, in order.

    Only those are sorted, never all the nodes.
    """
    if most == 1:
        return np.array([ranks.argmin()])
    indexes = ranks.argpartition(most)[:most] if most < len(ranks) else np.arange(len(ranks))
    return indexes[ranks[indexes].argsort()]
