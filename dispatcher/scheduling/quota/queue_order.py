"""The order in which queues take turns. At each level of the tree, the lowest `queue_rank` goes first."""

from __future__ import annotations

import heapq
from collections.abc import Iterable
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from dispatcher.scheduling.quota.charges import counts_in_share
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_tree import QueueTree
from dispatcher.scheduling.structures.arrays import Floats, Ints, smallest

QueueRank = tuple[float, float, str, Queue]

FEW_RANKED = 16  # Up to this many siblings are all ranked. Of more, arrays pick those that come first.
_FIRST_PICKED = 4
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

    def __init__(self, tree: QueueTree, now: float, leaves: Iterable[Queue]) -> None:
        self._tree = tree
        self._now = now
        self._fronts: dict[Queue | None, _Front] = {}
        self._ranks: dict[Queue, QueueRank] = {}  # the current entry of each queue that is in a heap
        self._usage: dict[Queue, Floats] = {}  # of each parent's children
        self._all_reranked = -1
        table, numbers = tree.columns, np.fromiter(map(_NUMBER, leaves), np.int64)
        self.leaves = len(numbers)
        # For each queue, how many leaves at or below it have a job to try.
        self._busy: Ints = np.zeros(len(table.items), np.int64)
        while len(numbers):
            self._busy += np.bincount(numbers, minlength=len(table.items))
            numbers = table.parent[numbers]
            numbers = numbers[numbers.nonzero()]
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
            if self._busy.item((queue := reranked.pop()).number):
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
            left = self._busy[queue.number] = self._busy.item(queue.number) - 1
            if not left:
                self._ranks.pop(queue, None)

    def _rank(self, queue: Queue) -> None:
        if front := self._fronts.get(queue.parent):
            rank = self._ranks[queue] = queue_rank(self._tree, queue, self._now)
            heapq.heappush(front.heap, rank)

    def _pick(self, parent: Queue, count: int) -> _Front:
        """Ranks at least the first `count` of the parent's children that have a job to try."""
        tree, children = self._tree, self._tree.columns.children_of(parent.number)
        busy = self._busy[children].nonzero()[0]
        rows, has_all = children[busy], len(busy) <= max(count, FEW_RANKED)
        if not has_all:
            if parent not in self._usage:
                self._usage[parent] = tree.usages(children, self._now)
            # NumPy orders complex numbers by their real part, and then by their imaginary part.
            keys = np.empty(len(rows), np.complex128)
            keys.real, keys.imag = _shares(tree, rows), self._usage[parent][busy]
            rows = rows[smallest(keys, count)]
        heap = sorted([queue_rank(tree, tree.columns.item(row), self._now) for row in rows.tolist()])
        self._ranks.update({rank[-1]: rank for rank in heap})
        front = self._fronts[parent] = _Front(heap, None if has_all else heap[-1], count)
        return front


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
