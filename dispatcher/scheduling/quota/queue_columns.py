"""The queues' accounts and settings as columns, indexed by `Queue.number`."""

from __future__ import annotations

import numpy as np

from dispatcher.scheduling.quota.queue_tree import Queue, QueueTree
from dispatcher.scheduling.structures.arrays import Ints
from dispatcher.scheduling.structures.column_store import (
    AmountColumns,
    ColumnStore,
    bool_column,
    float_column,
)


class QueueColumns(ColumnStore[Queue | None]):
    """One row for each queue.

    Get it from `EngineState.queue_columns`, which rebuilds it if the tree changes.
    """

    capped = bool_column()  # The queue, or one above it, has a capability.
    guaranteed = bool_column()  # The queue, or one above it, has a guarantee.
    min_runtime = float_column()
    reclaim_freely_for = float_column()

    def __init__(self, tree: QueueTree) -> None:
        super().__init__()
        self.tree_version = tree.version
        self.headroom = AmountColumns(self)  # deserved less allocated
        self.surplus = AmountColumns(self)  # allocated less deserved
        self.guarantee_left = AmountColumns(self)  # the headroom that is within the guarantee too
        self._tree = tree
        self._branches: dict[Queue, Ints] = {}
        queues = {queue.number: queue for queue in tree}
        for number in range(tree.numbers):
            self.add(queues.get(number))
        depth = max(len(queue.lineage) for queue in queues.values())
        self._lineages: Ints = np.zeros((depth, tree.numbers), np.int64)
        for number, queue in queues.items():
            self._lineages[:, number] = [above.number for above in (queue.lineage * depth)[:depth]]
            self.capped[number] = any(above.spec.capability for above in queue.lineage)
            self.guaranteed[number] = any(above.guarantee for above in queue.lineage)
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

    def spare(self, resource: str) -> Ints:
        """Returns what each queue holds above its deserved, or zero if it is not above it."""
        spare: Ints = np.maximum(self.surplus[resource], 0)
        return spare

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
        self.headroom.put(queue.number, headroom)
        self.surplus.put(queue.number, surplus)
        if queue.guarantee:
            left = {
                name: min(n - allocated[name], headroom.get(name, 0)) for name, n in queue.guarantee.items()
            }
            self.guarantee_left.put(queue.number, left)
