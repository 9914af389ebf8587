"""A bounded search that places pods of several shapes, for gangs that greedy placement cannot fit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum

import numpy as np

from dispatcher.scheduling.placement.node_table import ShapeView
from dispatcher.scheduling.structures.arrays import Ints

MOST_STEPS = 20_000

Counts = tuple[int, ...]


class NoFit(Enum):
    """Why no placement was found."""

    NO = "does not fit"
    UNDECIDED = "the search reached its bound"


class _OutOfSteps(Exception):
    pass


def search(room: Ints, views: Sequence[ShapeView], counts: Counts) -> list[tuple[int, Counts]] | NoFit:
    """Returns nodes, each with its number of pods of every shape, or why none were found."""
    try:
        return _Search(room, views, counts).run()
    except _OutOfSteps:
        return NoFit.UNDECIDED


class _Search:
    """Goes node by node, and tries each filling of the node that leaves no room for another pod.

    The earlier nodes matter only through how many pods are left, so no such state is tried twice.
    """

    def __init__(self, room: Ints, views: Sequence[ShapeView], counts: Counts) -> None:
        pods_on_node = np.minimum([view.fit_count(room) for view in views], np.array(counts)[:, None])
        useful = np.flatnonzero(pods_on_node.any(axis=0))
        nodes = useful[np.argsort(-pods_on_node[:, useful].sum(axis=0), kind="stable")]
        self._counts = counts
        self._nodes: list[int] = nodes.tolist()
        self._requests: list[list[int]] = [view.vector.tolist() for view in views]
        self._rooms: list[list[int]] = room[:, nodes].T.tolist()
        self._pods_on_node: list[list[int]] = pods_on_node[:, nodes].T.tolist()
        self._pods_from_node: list[list[int]] = pods_on_node[:, nodes[::-1]].cumsum(axis=1).T[::-1].tolist()
        self._steps = 0

    def run(self) -> list[tuple[int, Counts]] | NoFit:
        if not self._nodes:
            return NoFit.NO
        seen: set[tuple[int, Counts]] = set()
        path: list[Counts] = []
        stack = [(self._counts, self._fillings(0, self._counts))]
        while stack:
            before, fillings = stack[-1]
            filling = next(fillings, None)
            if filling is None:
                stack.pop()
                continue
            depth = len(stack)
            path[depth - 1 :] = [filling]
            left = tuple(wanted - placed for wanted, placed in zip(before, filling, strict=True))
            if not any(left):
                return list(zip(self._nodes, path, strict=False))
            if self._could_hold(depth, left) and (depth, left) not in seen:
                seen.add((depth, left))
                stack.append((left, self._fillings(depth, left)))
        return NoFit.NO

    def _could_hold(self, depth: int, left: Counts) -> bool:
        return depth < len(self._nodes) and all(map(int.__le__, left, self._pods_from_node[depth]))

    def _fillings(self, depth: int, left: Counts) -> Iterator[Counts]:
        most = list(map(min, left, self._pods_on_node[depth]))
        for filling, room in self._fill(self._rooms[depth], most, 0):
            if not any(n < most[shape] and self._fit(room, shape) for shape, n in enumerate(filling)):
                yield filling

    def _fill(self, room: list[int], most: list[int], shape: int) -> Iterator[tuple[Counts, list[int]]]:
        if shape == len(most):
            yield (), room
            return
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise _OutOfSteps
        top = min(most[shape], self._fit(room, shape))
        for pods in range(top, top - 1 if shape == len(most) - 1 else -1, -1):
            less = [free - pods * asked for free, asked in zip(room, self._requests[shape], strict=True)]
            for rest, rest_room in self._fill(less, most, shape + 1):
                yield (pods, *rest), rest_room

    def _fit(self, room: list[int], shape: int) -> int:
        return min(free // asked for free, asked in zip(room, self._requests[shape], strict=True) if asked)
