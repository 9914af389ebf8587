"""A cluster's nodes together with all those that its pools could add."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from dispatcher.model.nodes import Node
from dispatcher.model.pools import Pool
from dispatcher.model.resources import NOTHING
from dispatcher.scheduling.placement.node_scoring import NodeScorer
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.structures.arrays import Ints


class GrownTable:
    """Each pool has `max` future nodes here, however many of its nodes are there.

    Nothing is booked in this table. It says which nodes a pod may use, and a caller says what room they have.
    """

    def __init__(
        self,
        cluster: str,
        present: NodeTable,
        pools: Sequence[Pool],
        new_table: Callable[[Iterable[Node]], NodeTable],
    ) -> None:
        self.name = f"{cluster}/grown"  # What is cached for it is kept apart from what is for the cluster.
        names = {pool.name: list(map(pool.future_node, range(pool.max))) for pool in pools}
        future = [pool.node(name) for pool in pools for name in names[pool.name]]
        self._set(new_table([*map(_idle, present.nodes), *future]))
        position = self.table.position
        # The positions of each pool's future nodes, in the order of their numbers, and of the present nodes.
        self.future = {pool: np.array([position[n] for n in some], np.int64) for pool, some in names.items()}
        self.present = np.array([position[node.name] for node in present.nodes], np.int64)
        self._rows = np.array([self.table.resources.index(name) for name in present.resources], np.int64)

    def follow(self, name: str, node: Node | None) -> bool:
        """Puts or removes one present node. Returns false if the table must be built anew instead."""
        idle = node and _idle(node)
        if (splice := self.table.splice_for(name, idle)) is None:
            return False
        self._set(self.table.spliced(splice, idle))
        self.future = {pool: splice.moved(positions) for pool, positions in self.future.items()}
        is_present = np.ones(len(self.table), np.bool_)
        for positions in self.future.values():
            is_present[positions] = False
        self.present = is_present.nonzero()[0]
        return True

    def room(self, present: Ints, future: Mapping[str, Ints]) -> Ints:
        """Returns the room of the `present` nodes, with those future nodes of each pool idle."""
        room = np.zeros_like(self.table.allocatable)
        room[np.ix_(self._rows, self.present)] = present
        for positions in future.values():
            room[:, positions] = self.table.allocatable[:, positions]
        return room

    def on_present(self, amounts: Ints) -> Ints:
        """Returns the part of a matrix that is about the present nodes, as their own table lays it out."""
        return amounts[np.ix_(self._rows, self.present)]

    def _set(self, table: NodeTable) -> None:
        self.table = table
        self.scorer = NodeScorer(table.resources, table.allocatable, table.label_groups())


def _idle(node: Node) -> Node:
    return replace(node, used=NOTHING, usable=True)
