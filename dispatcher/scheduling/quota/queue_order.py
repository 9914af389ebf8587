"""The order in which queues take turns. At each level of the tree, the lowest `queue_rank` goes first."""

from __future__ import annotations

import heapq
from collections.abc import Iterable

from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_tree import QueueTree

QueueRank = tuple[float, float, str, Queue]


def queue_rank(tree: QueueTree, queue: Queue, now: float) -> QueueRank:
    """Returns the key that orders sibling queues: lowest share, then lowest usage, then name."""
    return queue.share, tree.usage(queue, now), queue.name, queue


class QueueOrder:
    """The leaf queues that have a job to try, ordered as their shares change."""

    def __init__(self, tree: QueueTree, now: float, leaves: Iterable[Queue]) -> None:
        self._tree = tree
        self._now = now
        # For each parent, the current rank of each child that has a job to try.
        self._busy: dict[Queue | None, dict[Queue, QueueRank]] = {}
        # Outdated entries are dropped when they reach the top of a heap.
        self._heaps: dict[Queue | None, list[QueueRank]] = {}
        self.leaves = 0
        for leaf in leaves:
            if not self.leaves:  # Shares are refreshed only if some job waits.
                tree.refresh_shares()
                tree.reranked.clear()
            self.add(leaf)

    def __bool__(self) -> bool:
        return bool(self.leaves)

    def first(self) -> Queue:
        """Returns the leaf whose turn is next."""
        tree = self._tree
        tree.refresh_shares()
        while tree.reranked:
            queue = tree.reranked.pop()
            if queue in self._busy.get(queue.parent, ()):
                self._rank(queue)
        queue = tree.root
        while queue.children:
            heap, busy = self._heaps[queue], self._busy[queue]
            while busy.get(heap[0][-1]) != heap[0]:
                heapq.heappop(heap)
            queue = heap[0][-1]
        return queue

    def add(self, leaf: Queue) -> None:
        for queue in leaf.lineage:
            if queue in self._busy.setdefault(queue.parent, {}):
                break
            self.leaves += queue is leaf
            self._rank(queue)

    def drop(self, leaf: Queue) -> None:
        self.leaves -= 1
        for queue in leaf.lineage:
            del self._busy[queue.parent][queue]
            if self._busy[queue.parent]:
                break

    def _rank(self, queue: Queue) -> None:
        rank = queue_rank(self._tree, queue, self._now)
        self._busy[queue.parent][queue] = rank
        heapq.heappush(self._heaps.setdefault(queue.parent, []), rank)
