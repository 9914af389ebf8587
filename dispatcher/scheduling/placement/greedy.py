"""Places a gang's pods shape by shape, each on the nodes that rank best."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dispatcher.scheduling.placement.node_scoring import distinct
from dispatcher.scheduling.placement.node_table import ShapeView
from dispatcher.scheduling.structures.arrays import Ints

Arrangement = list[tuple[Ints, Ints]]  # for each shape, its nodes and the number of pods on each
Rank = Callable[[Ints, ShapeView, Ints, Ints], Ints]  # see `NodeScorer.ranks`


@dataclass(slots=True)
class ShapePods:
    """A gang's pods of one shape, whatever their sets."""

    view: ShapeView
    pods: int
    sets: list[tuple[int, int]]  # each set's index and its number of pods


def greedy(room: Ints, shapes: list[ShapePods], rank: Rank) -> Arrangement | None:
    found = []
    for shape_pods in shapes:
        pods_on_node = shape_pods.view.fit_count(room)
        nodes = pods_on_node.nonzero()[0]
        if not len(nodes):
            return None
        pods_on_node = np.minimum(pods_on_node[nodes], shape_pods.pods)
        indexes = _best(rank(room, shape_pods.view, nodes, pods_on_node), shape_pods.pods)
        nodes, pods = nodes[indexes], pods_on_node[indexes]
        if shape_pods.pods > 1:
            total = pods.cumsum()
            if total[-1] < shape_pods.pods:
                return None
            last = total.searchsorted(shape_pods.pods)
            nodes, pods = nodes[: last + 1], pods[: last + 1]
            pods[last] -= total[last] - shape_pods.pods
        found.append((nodes, pods))
        if shape_pods is not shapes[-1]:
            room = less(room, shape_pods.view, nodes, pods)
    return found


def by_position(room: Ints, view: ShapeView, nodes: Ints, pods: Ints) -> Ints:
    return nodes


def by_preference(preference: Ints) -> Rank:
    return lambda room, view, nodes, pods: distinct(preference[nodes], nodes)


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
