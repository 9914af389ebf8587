"""The queues' accounts and settings as columns, indexed by `Queue.number`."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property

import numpy as np

from dispatcher.scheduling.quota.key_columns import MOST, ColumnsByKey, KeyColumns
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.structures.arrays import Ints, Mask
from dispatcher.scheduling.structures.column_store import ColumnStore, bool_column, float_column, int_column

_MOST_BRANCHES = 64  # `branches_below` remembers its results for this many parents.


class DerivedAmounts:
    """A column for each key, which is worked out when it is first read after a change. Do not write to it."""

    def __init__(self, keys: Collection[str], derive: Callable[[str], Ints]) -> None:
        self.known: dict[str, Ints] = {}
        self._keys = keys
        self._derive = derive

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __getitem__(self, key: str) -> Ints:
        column = self.known.get(key)
        if column is None:
            column = self.known[key] = self._derive(key)
        return column


class QueueColumns(ColumnStore[Queue]):
    """One row for each queue, and row zero for the root.

    Get it from `EngineState.queue_columns`, which brings the accounts up to date.
    """

    capped = bool_column()  # The queue, or one above it, has a capability.
    parent = int_column()  # `Queue.number`
    depth = int_column()
    weight = float_column(1)
    exact_weight = int_column(1)
    min_runtime = float_column()
    reclaim_freely_for = float_column()
    # The next three are the fields of `Queue.usage`.
    usage_value = float_column()
    usage_at = float_column()
    usage_rate = float_column()
    usage_weight = float_column(1)  # the weight as the spec gives it
    idle = bool_column()  # It is the leaf of a person who has no live job.

    def __init__(self) -> None:
        super().__init__()
        self.by_key = ColumnsByKey()
        self._guaranteed: dict[str, None] = {}  # the keys that any guarantee names
        self._order = array("q")  # the queues' numbers, sorted by their parent's number and then by name
        self._vacant: list[int] = []
        self._branches: dict[Queue, Ints] = {}
        self.allocated = DerivedAmounts(self.by_key, lambda key: self._of(key).allocated[: len(self.items)])
        self.headroom = DerivedAmounts(self.by_key, self._headroom)  # deserved less allocated
        self.surplus = DerivedAmounts(self.by_key, self._surplus)  # allocated less deserved
        # This is the headroom that is within the guarantee too.
        self.guarantee_left = DerivedAmounts(self._guaranteed, self._guarantee_left)
        # This is 1 for each key of a guarantee that the queue is wholly within.
        self.covering = DerivedAmounts(self._guaranteed, self._covering)

    def give_number(self, queue: Queue) -> None:
        if self._vacant:
            queue.number = self._vacant.pop()
            self.items[queue.number] = queue
        else:
            queue.number = self.add(queue)
            self.by_key.make_room(queue.number)
        self.put_usage(queue)

    def put_usage(self, queue: Queue) -> None:
        row, usage = queue.number, queue.usage
        self.usage_value[row], self.usage_at[row], self.usage_rate[row] = usage.value, usage.at, usage.rate

    def place_all(self, queues: Iterable[Queue]) -> None:
        """Copies the settings of every queue, with siblings by name, and empties the accounts."""
        self.by_key.clear()
        self._guaranteed.clear()
        queues = list(queues)
        for queue in queues:
            self._copy_settings(queue)
        numbers = np.array([queue.number for queue in queues], np.int64)
        self._order = array("q", numbers[self.parent[numbers].argsort(kind="stable")].tolist())
        self._shape_changed()

    def place(self, leaf: Queue) -> None:
        self._copy_settings(leaf)
        self._order.insert(self._position(leaf), leaf.number)
        self._shape_changed()

    def vacate(self, leaf: Queue) -> None:
        """Frees a leaf's row. The table never shrinks, since other tables' unused rows may name any row."""
        del self._order[self._position(leaf)]
        for column, values in self.arrays.items():
            values[leaf.number] = column.default
        for columns in self.by_key.values():
            columns.block[:, leaf.number] = 0
        self.items[leaf.number] = None
        self._vacant.append(leaf.number)
        self._shape_changed()

    def accounts_changed(self) -> None:
        for amounts in (self.allocated, self.headroom, self.surplus, self.guarantee_left, self.covering):
            amounts.known.clear()

    def children_of(self, parent: int) -> Ints:
        """Returns the numbers of a queue's children, by name."""
        order, starts = self._families
        return order[starts[parent] : starts[parent + 1]]

    def children_of_all(self, parents: Ints) -> Ints:
        """Returns the children of each of the parents in turn."""
        order, starts = self._families
        firsts, counts = starts[parents], starts[parents + 1] - starts[parents]
        children: Ints = order[np.arange(counts.sum()) + (firsts - counts.cumsum() + counts).repeat(counts)]
        return children

    def with_children(self, queues: Ints) -> Ints:
        starts = self._families[1]
        parents: Ints = queues[starts[queues + 1] > starts[queues]]
        return parents

    @cached_property
    def lineages(self) -> Ints:
        """Each column holds a queue and those above it, the highest of which is repeated to fill it."""
        levels = [np.arange(len(self.items))]
        for _ in range(1, self.depth.max()):
            above = self.parent[levels[-1]]
            levels.append(np.where(above, above, levels[-1]))
        return np.array(levels)

    def most_in_lineage(self, values: Ints) -> Ints:
        """For each queue, the largest value among itself and the queues above it."""
        most: Ints = values.copy() if len(self.lineages) == 1 else values[self.lineages].max(axis=0)
        return most

    def all_up_to(self, holds: Mask, depth: int) -> Mask:
        """For each queue, whether something holds of it and of those above it, up to that depth."""
        if len(self.lineages) == 1:
            return holds
        result: Mask = np.logical_and.reduce((holds | (self.depth < depth))[self.lineages])
        return result

    def over_up_to(self, key: str, depth: int) -> Mask:
        """For each queue, whether it and those above it, up to that depth, hold more than they deserve."""
        return self.all_up_to(self.surplus[key] > 0, depth)

    def branches_below(self, parent: Queue) -> Ints:
        """Returns, for each queue, the number of the child of `parent` whose subtree holds it, or zero."""
        if parent not in self._branches:
            if len(self._branches) >= _MOST_BRANCHES:
                self._branches.clear()
            self._branches[parent] = self.most_in_lineage(self.lineages[0] * (self.parent == parent.number))
        return self._branches[parent]

    @cached_property
    def _families(self) -> tuple[Ints, Ints]:
        """The queues by parent and name, and for each number where that queue's children begin."""
        order = np.array(self._order, np.int64)
        return order, np.bincount(self.parent[order] + 1, minlength=len(self.items) + 1).cumsum()

    def _position(self, queue: Queue) -> int:
        def key(number: int) -> tuple[int, str]:
            return self.parent.item(number), self.item(number).name

        return bisect_left(self._order, key(queue.number), key=key)

    def _shape_changed(self) -> None:
        for name in ("lineages", "_families"):
            vars(self).pop(name, None)
        self._branches.clear()
        self.accounts_changed()

    def _copy_settings(self, queue: Queue) -> None:
        """The queue's parent must have been copied already."""
        assert queue.parent
        row = queue.number
        self.capped[row] = bool(queue.capability) or self.capped[queue.parent.number]
        self.parent[row] = queue.parent.number
        self.depth[row] = queue.depth
        self.weight[row] = self.exact_weight[row] = queue.weight
        self.usage_weight[row] = queue.spec.weight
        self.min_runtime[row] = queue.min_runtime
        self.reclaim_freely_for[row] = queue.reclaim_freely_for
        for key, amount in queue.guarantee.items():
            self.by_key[key].guarantee[row] = min(amount, MOST)
            self._guaranteed[key] = None

    def _of(self, key: str) -> KeyColumns:
        """Returns zeros for an unknown key, and does not add it, since a reader may be iterating."""
        return self.by_key.get(key) or KeyColumns(len(self.items))

    def _headroom(self, key: str) -> Ints:
        of = self._of(key)
        return np.where(of.demand, of.deserved - of.allocated, 0)[: len(self.items)]

    def _surplus(self, key: str) -> Ints:
        of = self._of(key)
        return np.where(of.allocated, of.allocated - of.deserved, 0)[: len(self.items)]

    def _guarantee_left(self, key: str) -> Ints:
        guarantee = self._of(key).guarantee[: len(self.items)]
        return np.where(guarantee, np.minimum(guarantee - self.allocated[key], self.headroom[key]), 0)

    def _covering(self, key: str) -> Ints:
        within = self._of(key).guarantee[: len(self.items)] > 0
        for other in self._guaranteed:
            if other.partition("@")[2] == key.partition("@")[2]:
                within &= self.guarantee_left[other] >= 0
        return within.astype(np.int64)
