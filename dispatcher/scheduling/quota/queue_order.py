"""The order in which queues take turns. At each level of the tree, the lowest `queue_rank` goes first."""

from __future__ import annotations

import heapq
from array import array
from collections.abc import Collection
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dispatcher.scheduling.quota.charges import counts_in_share
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_columns import QueueColumns
from dispatcher.scheduling.quota.queue_tree import QueueTree
from dispatcher.scheduling.structures.arrays import Floats, Ints, smallest

QueueRank = tuple[float, float, str, Queue]

FEW_RANKED = 40  # Up to this many siblings are all ranked. Of more, arrays pick those that come first.
_FIRST_PICKED = 8
_EXACT_FLOATS = 2**53
_NUMBER = attrgetter("number")


def queue_rank(tree: QueueTree, queue: Queue, now: float) -> QueueRank:
    """Returns the key that orders sibling queues: lowest share, then lowest usage, then name."""
    return queue.share, tree.usage(queue, now), queue.name, queue


class _Front(NamedTuple):
    """The children of one parent that come first. Outdated entries are dropped when they reach the top."""

    heap: list[QueueRank]
    last: QueueRank | None  # Every child that is not in the heap comes after this. None if all are in it.
    picked: int


class QueueOrder:
    """The leaf queues that have a job to try, ordered as their shares change.

    Queues are ranked only as their turn comes near. It is valid until the tree's shape or usage changes.
    """

    def __init__(self, tree: QueueTree, now: float, leaves: Collection[Queue]) -> None:
        self._tree = tree
        self._now = now
        self._fronts: dict[Queue | None, _Front] = {}
        self._ranks: dict[Queue, QueueRank] = {}  # the current entry of each queue that is in a heap
        self._usage: dict[Queue, Floats] = {}  # of each parent's children
        self._all_reranked = -1
        self.leaves = len(leaves)
        # For each `Queue.number`, how many leaves at or below that queue have a job to try.
        self._busy = _count_leaves(tree.columns, leaves)
        if self.leaves:  # Shares are refreshed only if some job waits.
            tree.refresh_shares()

    def __bool__(self) -> bool:
        return bool(self.leaves)

    def first(self) -> Queue:
        """Returns the leaf whose turn is next."""
        tree, ranks = self._tree, self._ranks
        tree.refresh_shares()
        reranked = tree.deserved.reranked
        if self._all_reranked != tree.deserved.all_reranked:
            self._all_reranked = tree.deserved.all_reranked
            self._fronts.clear()
            reranked.clear()
        while reranked:
            if self._busy[(queue := reranked.pop()).number]:
                self._rank(queue)
        queue = tree.root
        while queue.children:
            heap, last, picked = self._fronts.get(queue) or self._pick(queue, _FIRST_PICKED)
            while heap and ranks.get(heap[0][-1]) is not heap[0]:
                heapq.heappop(heap)
            if not heap or (last and heap[0] > last):
                heap = self._pick(queue, 4 * picked).heap
            queue = heap[0][-1]
        return queue

    def add(self, leaf: Queue) -> None:
        if not self._busy[leaf.number]:
            self.leaves += 1
            for queue in leaf.lineage:
                self._busy[queue.number] += 1
                self._rank(queue)

    def drop(self, leaf: Queue) -> None:
        self.leaves -= 1
        for queue in leaf.lineage:
            self._busy[queue.number] -= 1
            if not self._busy[queue.number]:
                self._ranks.pop(queue, None)

    def _rank(self, queue: Queue) -> None:
        if front := self._fronts.get(queue.parent):
            rank = self._ranks[queue] = queue_rank(self._tree, queue, self._now)
            heapq.heappush(front.heap, rank)

    def _pick(self, parent: Queue, count: int) -> _Front:
        """Ranks at least the first `count` of the parent's children that have a job to try."""
        tree, now, busy = self._tree, self._now, self._busy
        if len(parent.children) <= FEW_RANKED:
            queues, has_all = [child for child in parent.children if busy[child.number]], True
        else:
            rows, has_all = self._first_rows(parent, count)
            queues = list(map(tree.columns.item, rows.tolist()))
        ranks = {queue: queue_rank(tree, queue, now) for queue in queues}
        self._ranks.update(ranks)
        heap = sorted(ranks.values())
        front = self._fronts[parent] = _Front(heap, None if has_all else heap[-1], count)
        return front

    def _first_rows(self, parent: Queue, count: int) -> tuple[Ints, bool]:
        """Returns the numbers of the children to rank, and whether those are all that have a job to try."""
        tree, children = self._tree, self._tree.columns.children_of(parent.number)
        busy = np.frombuffer(self._busy, np.int64)[children].nonzero()[0]
        rows = children[busy]
        if len(rows) <= max(2 * count, FEW_RANKED):
            return rows, True
        if parent not in self._usage:
            self._usage[parent] = tree.usages(children, self._now)
        # NumPy orders complex numbers by their real part, and then by their imaginary part.
        keys = np.empty(len(rows), np.complex128)
        keys.real, keys.imag = _shares(tree, rows), self._usage[parent][busy]
        return rows[smallest(keys, count)], False


def _count_leaves(table: QueueColumns, leaves: Collection[Queue]) -> array[int]:
    counts = array("q", [0]) * len(table.items)
    if len(leaves) <= FEW_RANKED:
        for leaf in leaves:
            for queue in leaf.lineage:
                counts[queue.number] += 1
        return counts
    view, numbers = np.frombuffer(counts, np.int64), np.fromiter(map(_NUMBER, leaves), np.int64, len(leaves))
    while len(numbers):
        view += np.bincount(numbers, minlength=len(view))
        numbers = table.parent[numbers]
        numbers = numbers[numbers.nonzero()]
    return counts


def _shares(tree: QueueTree, rows: Ints) -> Floats:
    """Returns `Queue.share` for each row."""
    shares, inexact = np.zeros(len(rows)), []
    with np.errstate(divide="ignore", invalid="ignore"):
        for key, total in tree.root.allocated.items():
            if counts_in_share(key):
                columns = tree.columns.by_key[key]
                allocated, deserved = columns.allocated[rows], columns.deserved[rows]
                np.fmax(shares, allocated / deserved, out=shares)
                if max(total, columns.deserved[0]) > _EXACT_FLOATS:
                    inexact += (np.maximum(allocated, deserved) > _EXACT_FLOATS).nonzero()[0].tolist()
    for index in inexact:
        shares[index] = tree.columns.item(rows[index]).share
    return shares
