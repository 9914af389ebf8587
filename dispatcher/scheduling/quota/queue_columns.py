"""The queues' accounts and settings as columns, indexed by `Queue.number`."""

from __future__ import annotations

import numpy as np

from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_tree import QueueTree
from dispatcher.scheduling.structures.arrays import Ints, Mask
from dispatcher.scheduling.structures.column_store import (
    AmountColumns,
    ColumnStore,
    bool_column,
    float_column,
    int_column,
)


class QueueColumns(ColumnStore[Queue | None]):
    """One row for each queue.

    Get it from `EngineState.queue_columns`, which rebuilds it if the tree changes.
    """

    capped = bool_column()  # The queue, or one above it, has a capability.
    parent = int_column()  # `Queue.number`
    depth = int_column()
    weight = float_column(1)
    min_runtime = float_column()
    reclaim_freely_for = float_column()

    def __init__(self, tree: QueueTree) -> None:
        super().__init__()
        self.tree_version = tree.version
        self.allocated = AmountColumns(self)
        self.headroom = AmountColumns(self)  # deserved less allocated
        self.surplus = AmountColumns(self)  # allocated less deserved
        self.guarantee_left = AmountColumns(self)  # the headroom that is within the guarantee too
        self.covering = AmountColumns(self)  # 1 for each key of a guarantee that the queue is wholly within
        self._tree = tree
        self._branches: dict[Queue, Ints] = {}
        queues = {queue.number: queue for queue in tree}
        for number in range(tree.numbers):
            self.add(queues.get(number))
        depth = max(len(queue.lineage) for queue in queues.values())
        self._lineages: Ints = np.zeros((depth, tree.numbers), np.int64)
        for number, queue in queues.items():
            self._lineages[:, number] = [above.number for above in (queue.lineage * depth)[:depth]]
            self.capped[number] = any(above.capability for above in queue.lineage)
            self.parent[number] = queue.parent.number if queue.parent else 0
            self.depth[number] = len(queue.lineage)
            self.weight[number] = queue.weight
            self.min_runtime[number] = queue.min_runtime
            self.reclaim_freely_for[number] = queue.reclaim_freely_for
        tree.rebalanced = set(queues.values())

    def refresh(self) -> None:
        """Copies the accounts of the queues that have changed since the last call."""
        self._tree.refresh_shares()
        while self._tree.rebalanced:
            self._copy_accounts(self._tree.rebalanced.pop())

    def most_in_lineage(self, values: Ints) -> Ints:
        """For each queue, the largest value among itself and the queues above it."""
        most: Ints = values[self._lineages].max(axis=0)
        return most

    def all_up_to(self, holds: Mask, depth: int) -> Mask:
        """For each queue, whether something holds of it and of those above it, up to that depth."""
        if len(self._lineages) == 1:
            return holds
        result: Mask = np.logical_and.reduce(holds[self._lineages] | (self.depth[self._lineages] < depth))
        return result

    def over_up_to(self, key: str, depth: int) -> Mask:
        """For each queue, whether it and those above it, up to that depth, hold more than they deserve."""
        return self.all_up_to(self.surplus[key] > 0, depth)

    def branches_below(self, parent: Queue) -> Ints:
        """Returns, for each queue, the number of the child of `parent` whose subtree holds it, or zero."""
        if parent not in self._branches:
            children = np.isin(self._lineages, [child.number for child in parent.children])
            self._branches[parent] = (self._lineages * children).max(axis=0)
        return self._branches[parent]

    def _copy_accounts(self, queue: Queue) -> None:
        deserved, allocated = queue.deserved, queue.allocated
        headroom = {name: min(n - allocated[name], 2**62) for name, n in deserved.items()}
        surplus = {name: min(n - deserved.get(name, 0), 2**62) for name, n in allocated.items()}
        self.allocated.put(queue.number, {name: min(n, 2**62) for name, n in allocated.items()})
        self.headroom.put(queue.number, headroom)
        self.surplus.put(queue.number, surplus)
        if queue.guarantee:
            left = {
                name: min(n - allocated[name], headroom.get(name, 0)) for name, n in queue.guarantee.items()
            }
            self.guarantee_left.put(queue.number, left)
            exceeded = {key.partition("@")[2] for key, amount in left.items() if amount < 0}
            self.covering.put(queue.number, {key: key.partition("@")[2] not in exceeded for key in left})
