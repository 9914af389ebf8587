"""A bounded search that places pods of several shapes, for gangs that greedy placement cannot fit.

It fills one node after another, which is known as bin completion. What makes it quick is the slack: the room
on all nodes, less what the gang asks for. Room that a node is left with comes out of the slack, so a gang
that only just fits has few ways to fill each node.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

import numpy as np

from dispatcher.scheduling.placement.shape_view import ShapeView
from dispatcher.scheduling.structures.arrays import Ints

Counts = tuple[int, ...]
Fillings = list[tuple[int, Counts]]  # nodes, each with its number of pods of every shape


class NoFit(Enum):
    """Why no placement was found."""

    NO = "does not fit"
    UNDECIDED = "the search reached its bound"


class _OutOfWork(Exception):
    pass


def search(room: Ints, views: Sequence[ShapeView], counts: Counts, work: int) -> tuple[Fillings | NoFit, int]:
    """Returns a placement or why none was found, and how much of the allowed `work` was used."""
    setup = len(views) * (20 + room.shape[1] // 4) + 2 * room.shape[1]
    if setup > work:
        return NoFit.UNDECIDED, 0
    searching = _Search(room, views, counts, work - setup)
    found = searching.run()
    return found, work - searching.work


class _Packed:
    """Packs a vector into one integer, so that Python subtracts or compares all of it in one operation.

    Each field has a spare top bit. `a` fits in `b` if `(b | guards) - a` still has all of those bits.
    """

    def __init__(self, length: int, largest: int) -> None:
        self._shifts = range(0, length * (largest.bit_length() + 1), largest.bit_length() + 1)
        self._mask = (1 << largest.bit_length()) - 1
        self.guards = self.pack([self._mask + 1] * length)

    def pack(self, values: Sequence[int]) -> int:
        return sum(map(int.__lshift__, values, self._shifts))

    def divided(self, packed: int, divisor: int) -> int:
        return self.pack([((packed >> shift) & self._mask) // divisor for shift in self._shifts])


class _NodeClass(NamedTuple):
    """Nodes that have the same room, and may hold the same pods."""

    room: int  # packed
    most: list[int]  # how many pods of each shape fit, each by itself
    # For a shape and the room left before it, its numbers of pods after which the node can still be filled.
    choices: dict[tuple[int, int], list[tuple[int, int]]]


class _Search:
    """The earlier nodes matter only through how many pods are left, so no such state is tried twice."""

    def __init__(self, room: Ints, views: Sequence[ShapeView], counts: Counts, work: int) -> None:
        self.work = work
        self._stop_at = 0
        self._counts = counts
        rows = sorted({row for view in views for row in view.rows})
        most = np.minimum([view.fit_count(room) for view in views], np.array(counts)[:, None])
        useful = np.flatnonzero(most.any(axis=0))
        # The nodes with the fewest ways to be filled come first, and equal nodes are neighbours.
        nodes = useful[np.lexsort((*most[:, useful], *room[rows][:, useful], most[:, useful].sum(axis=0)))]
        self._nodes: list[int] = nodes.tolist()
        self._pods_from_node: list[list[int]] = most[:, nodes[::-1]].cumsum(axis=1).T[::-1].tolist()
        requests = [view.vector[rows].tolist() for view in views]
        rooms = room[rows][:, nodes].T.tolist()
        offered = [sum(each) for each in zip(*rooms, strict=True)] or [0] * len(rows)
        asked = [sum(map(int.__mul__, each, counts)) for each in zip(*requests, strict=True)]
        self._has_enough = all(map(int.__le__, asked, offered))
        self._packed = packed = _Packed(len(rows), max(*offered, *asked))
        self._requests = [packed.pack(request) for request in requests]
        self._slack = packed.pack(offered) - packed.pack(asked)
        self._classes: list[_NodeClass] = []
        for index, described in enumerate(each := list(zip(rooms, most[:, nodes].T.tolist(), strict=True))):
            same = index and described == each[index - 1]
            self._classes.append(
                self._classes[-1] if same else _NodeClass(packed.pack(described[0]), described[1], {})
            )

    def run(self) -> Fillings | NoFit:
        if not self._has_enough:
            return NoFit.NO
        # The first nodes tend to use up the slack, so the first tries hold each node to a part of it.
        parts = [part for part in (len(self._nodes) // 2, len(self._nodes) // 4) if part > 1 and self._slack]
        for part in [*parts, 1]:
            self._stop_at = 0 if part == 1 else self.work // 2
            try:
                if found := self._try(self._packed.divided(self._slack, part)):
                    return found
            except _OutOfWork:
                if part == 1:
                    return NoFit.UNDECIDED
        return NoFit.NO

    def _try(self, most_waste: int) -> Fillings | None:
        """Searches the placements that leave no node with more room than `most_waste`."""
        self._most_waste = most_waste | self._packed.guards
        for node_class in self._classes:
            node_class.choices.clear()
        seen: set[tuple[int, Counts]] = set()
        path: list[Counts] = []
        stack = [(self._counts, self._fillings(0, self._counts, self._slack))]
        while stack:
            before, fillings = stack[-1]
            filling, slack = next(fillings, (None, 0))
            if filling is None:
                stack.pop()
                continue
            self._spend(3 + len(filling) // 4)
            depth = len(stack)
            path[depth - 1 :] = [filling]
            left = tuple(map(int.__sub__, before, filling))
            if not any(left):
                return list(zip(self._nodes, path, strict=False))
            if self._could_hold(depth, left) and (depth, left) not in seen:
                seen.add((depth, left))
                stack.append((left, self._fillings(depth, left, slack)))
        return None

    def _could_hold(self, depth: int, left: Counts) -> bool:
        return depth < len(self._nodes) and all(map(int.__le__, left, self._pods_from_node[depth]))

    def _fillings(self, depth: int, left: Counts, slack: int) -> Iterator[tuple[Counts, int]]:
        """Yields the node's fillings that leave no room for another pod, each with the slack after it."""
        node_class, guards, last = self._classes[depth], self._packed.guards, len(left) - 1
        # If all remaining nodes are equal, this one may as well get the first remaining pod.
        needed = next(i for i, n in enumerate(left) if n) if node_class is self._classes[-1] else -1
        filling = [0] * len(left)
        stack = [iter(self._choices(node_class, 0, node_class.room))]
        while stack:
            shape = len(stack) - 1
            for pods, room in stack[-1]:
                self.work -= 1
                if pods > left[shape] or (shape == needed and not pods):
                    continue
                filling[shape] = pods
                if shape < last:
                    stack.append(iter(self._choices(node_class, shape + 1, room)))
                    break
                after = (slack | guards) - room
                if after & guards == guards and self._is_full(node_class, filling, left, room):
                    yield tuple(filling), after ^ guards
            else:
                stack.pop()
                self._spend(0)

    def _is_full(self, node_class: _NodeClass, filling: list[int], left: Counts, room: int) -> bool:
        guards = self._packed.guards
        self.work -= 1 + len(left) // 4
        return not any(
            ((room | guards) - request) & guards == guards and pods < wanted and pods < most
            for request, pods, wanted, most in zip(
                self._requests, filling, left, node_class.most, strict=True
            )
        )

    def _choices(self, node_class: _NodeClass, shape: int, room: int) -> list[tuple[int, int]]:
        """Returns each number of the shape's pods, most first, with the room after them.

        A number is left out if the later shapes cannot then use up enough of the room.
        """
        choices = node_class.choices.get((shape, room))
        if choices is None:
            choices, guards, after = [], self._packed.guards, room
            for pods in range(node_class.most[shape] + 1):
                if self._can_fill(node_class, shape + 1, after):
                    choices.append((pods, after))
                after = (after | guards) - self._requests[shape]
                if after & guards != guards:
                    break
                after ^= guards
            self._spend(2 + pods)
            choices.reverse()
            node_class.choices[shape, room] = choices
        return choices

    def _can_fill(self, node_class: _NodeClass, shape: int, room: int) -> bool:
        guards = self._packed.guards
        return (self._most_waste - room) & guards == guards or (
            shape < len(self._counts) and bool(self._choices(node_class, shape, room))
        )

    def _spend(self, work: int) -> None:
        self.work -= work
        if self.work < self._stop_at:
            raise _OutOfWork
