"""Whose turn it is: down the tree by lowest share, then usage, then name."""

from __future__ import annotations

import heapq
from collections.abc import Iterable

from dispatcher.scheduling.quota.queue_tree import Queue, QueueTree

QueueRank = tuple[float, float, str, Queue]


class QueueOrder:
    """The leaves that have something to try."""

    def __init__(self, tree: QueueTree, now: float, leaves: Iterable[Queue]) -> None:
        self._tree = tree
        self._now = now
        self._busy: dict[Queue | None, dict[Queue, QueueRank]] = {}  # by parent
        self._heaps: dict[Queue | None, list[QueueRank]] = {}  # outdated entries go when they surface
        self.leaves = 0
        for leaf in leaves:
            if not self.leaves:  # shares are worked out only if anything waits
                tree.refresh_shares()
                tree.reranked.clear()
            self.add(leaf)

    def __bool__(self) -> bool:
        return bool(self.leaves)

    def first(self) -> Queue:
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
        rank = queue.share, self._tree.usage(queue, self._now), queue.name, queue
        self._busy[queue.parent][queue] = rank
        heapq.heappush(self._heaps.setdefault(queue.parent, []), rank)
