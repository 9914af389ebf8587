"""Keeps what each queue deserves up to date, as demand and allocations change.

Most changes leave the fair-share level alone, and touch only the queue's own row. When a level moves, a few
siblings are divided one by one, and many as arrays, with all parents of one depth together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from dispatcher.model.resources import Amounts
from dispatcher.scheduling.quota import fair_share, fair_share_arrays
from dispatcher.scheduling.quota.key_columns import MOST, KeyColumns
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_columns import QueueColumns
from dispatcher.scheduling.structures.arrays import Ints

FEW_SIBLINGS = 48  # Up to this many are divided more quickly one by one than as arrays.
FEW_PARENTS = 4
_FEW_RERANKED = 8

_ParentsByKey = defaultdict[str, set[int]]


class Deserved:
    """Writes the `KeyColumns` of the queues."""

    def __init__(self, table: QueueColumns) -> None:
        # For `QueueOrder`: the queues whose share may have changed, and how often too many did to list them.
        self.reranked: set[Queue] = set()
        self.all_reranked = 0
        self._table = table
        self._by_key = table.by_key
        self._to_split: _ParentsByKey = defaultdict(set)  # the parents whose level may have moved
        self._to_round: _ParentsByKey = defaultdict(set)  # those whose odd units may go to other children
        self._to_split_next: _ParentsByKey = defaultdict(set)  # one depth further down

    def refresh(self, root: Queue, amounts: Amounts, changed: list[tuple[Queue, Amounts]]) -> None:
        """Hands `amounts` down from the root.

        `changed` lists the queues whose accounts have changed, deepest first, each with its earlier demand.
        """
        if amounts is not root.demand:
            for key, amount in _differences(root.demand, amounts):
                self._give(root, key, self._by_key[key], min(amount, MOST - 1))
            root.demand = dict(amounts)
        depth = 0
        while changed or self._to_split_next:
            depth += 1
            self._to_split, self._to_split_next = self._to_split_next, self._to_split
            while changed and changed[-1][0].depth == depth:
                self._copy_accounts(*changed.pop())
            while self._to_split:
                key, parents = self._to_split.popitem()
                self._divide(key, parents.union(self._to_round.pop(key, ())), split=True)
            while self._to_round:
                self._divide(*self._to_round.popitem(), split=False)
        self._by_key.version += 1
        self._table.accounts_changed()

    def _copy_accounts(self, queue: Queue, demand_before: Amounts) -> None:
        assert queue.parent
        row, parent = queue.number, queue.parent.number
        if queue.demand is not demand_before:
            for key, amount in _differences(demand_before, queue.demand):
                self._set_demand(queue, key, amount)
        self.reranked.add(queue)
        allocated = dict(queue.allocated)
        if allocated == queue.in_columns:
            return
        for key, amount in _differences(queue.in_columns, allocated):
            columns = self._by_key[key]
            if columns.scarce.item(parent) and columns.remainder.item(row):
                whole = columns.whole.item(row)
                if (columns.allocated.item(row) > whole) != (amount > whole):
                    self._to_round[key].add(parent)
            columns.allocated[row] = amount
        queue.in_columns = allocated

    def _set_demand(self, queue: Queue, key: str, demand: int) -> None:
        assert queue.parent
        columns, row, parent = self._by_key[key], queue.number, queue.parent.number
        if columns.scarce.item(parent):
            if not _leaves_level_alone(columns, row, demand):
                self._to_split[key].add(parent)
        elif queue.parent.asked.get(key, 0) > columns.deserved.item(parent):
            self._to_split[key].add(parent)
        else:
            self._give(queue, key, columns, demand)
        columns.demand[row] = demand
        if not demand:
            self._give(queue, key, columns, 0)

    def _give(self, queue: Queue, key: str, columns: KeyColumns, amount: int) -> None:
        row = queue.number
        if columns.deserved.item(row) != amount:
            columns.deserved[row] = amount
            if queue.children and (columns.scarce.item(row) or queue.asked.get(key, 0) > amount):
                self._to_split_next[key].add(row)

    def _divide(self, key: str, parents: set[int], *, split: bool) -> None:
        """Divides what the parents deserve among their children. Without `split`, it only rounds anew."""
        columns, table = self._by_key[key], self._table
        if len(parents) > FEW_PARENTS:
            numbers = np.sort(np.fromiter(parents, np.int64, len(parents)))
            if self._divide_many(key, numbers, _asking(columns, table.children_of_all(numbers)), split=split):
                return
        for parent in parents:
            rows = _asking(columns, table.children_of(parent))
            if len(rows) <= FEW_SIBLINGS or not self._divide_many(key, parent, rows, split=split):
                self._divide_few(key, parent, rows, split=split)

    def _divide_few(self, key: str, parent: int, rows: Ints, *, split: bool) -> None:
        columns = self._by_key[key]
        amount = columns.deserved.item(parent)
        guarantees, demands, allocated, before, whole, remainders, _ = columns.block.take(rows, 1).tolist()
        if split:
            weights = self._table.exact_weight[rows].tolist()
            whole, remainders = fair_share.split(amount, weights, guarantees, demands)
            if remainders and max(remainders) >= MOST:  # Only their order matters.
                places = {remainder: place for place, remainder in enumerate(sorted({0, *remainders}))}
                remainders = [places[remainder] for remainder in remainders]
            columns.whole[rows], columns.remainder[rows] = whole, remainders
            columns.scarce[parent] = whole != demands
        parts = fair_share.round_up(amount, whole, remainders, allocated)
        if parts != before:
            for row, part, old in zip(rows.tolist(), parts, before, strict=True):
                if part != old:
                    self._give(queue := self._table.item(row), key, columns, part)
                    self.reranked.add(queue)

    def _divide_many(self, key: str, parents: Ints | int, rows: Ints, *, split: bool) -> bool:
        """Returns false, with nothing done, if the figures are too large for arrays."""
        columns, table = self._by_key[key], self._table
        families = fair_share_arrays.Families(table.parent[rows])
        amounts = columns.deserved[families.parents]
        if split:
            weights, guarantees = table.exact_weight[rows], columns.guarantee[rows]
            if not fair_share_arrays.can_split(weights, guarantees):
                return False
            demands = columns.demand[rows]
            whole, remainders = fair_share_arrays.split(families, amounts, weights, guarantees, demands)
            columns.whole[rows], columns.remainder[rows] = whole, remainders
            columns.scarce[parents] = 0
            columns.scarce[families.parents] = np.logical_or.reduceat(whole < demands, families.starts)
        else:
            whole, remainders = columns.whole[rows], columns.remainder[rows]
        parts = fair_share_arrays.round_up(families, amounts, whole, remainders, columns.allocated[rows])
        moved = rows[parts != columns.deserved[rows]]
        columns.deserved[rows] = parts
        if len(below := table.with_children(moved)):
            self._to_split_next[key].update(below.tolist())
        holders = moved[columns.allocated[moved] > 0]  # The share of any other queue stays as it is.
        if len(holders) > _FEW_RERANKED:
            self.all_reranked += 1
        else:
            self.reranked.update(map(table.item, holders.tolist()))
        return True


def _leaves_level_alone(columns: KeyColumns, row: int, demand: int) -> bool:
    """Whether a queue's demand limits neither its part nor its guarantee, before or after it changes."""
    least = min(demand, columns.demand.item(row))
    return bool(least > columns.whole.item(row) and least >= columns.guarantee.item(row))


def _asking(columns: KeyColumns, rows: Ints) -> Ints:
    asking: Ints = rows[columns.demand[rows].nonzero()]
    return asking


def _differences(old: Mapping[str, int], new: Mapping[str, int]) -> Iterable[tuple[str, int]]:
    """Returns each key whose amount differs, with its new amount."""
    differences = [(key, n if n < MOST else MOST) for key, n in new.items() if old.get(key) != n]
    if not old.keys() <= new.keys():
        differences += [(key, 0) for key in old if key not in new]
    return differences
