"""Whose turn it is: down the tree by lowest share, usage and name, then by place in the leaf."""

from __future__ import annotations

import heapq
from collections import defaultdict
from typing import Generic, TypeVar

from dispatcher.scheduling.queues import Queue, QueueTree

Item = TypeVar("Item")


class Order(Generic[Item]):
    def __init__(self, tree: QueueTree, now: float) -> None:
        self._tree = tree
        self._now = now
        self._has_begun = False
        self._items: defaultdict[Queue, list[tuple[tuple[int, int], Item]]] = defaultdict(list)
        self._busy: defaultdict[Queue | None, set[Queue]] = defaultdict(set)  # children that have items
        self._standings: dict[Queue, tuple[float, float, str]] = {}

    def __bool__(self) -> bool:
        return bool(self._items)

    @property
    def leaves(self) -> int:
        return len(self._items)

    def push(self, leaf: Queue, place: tuple[int, int], item: Item) -> None:
        """`place` is distinct within the leaf."""
        if not self._has_begun:  # shares are worked out once, and only if anything waits
            self._has_begun = True
            self._tree.refresh_shares()
        heapq.heappush(self._items[leaf], (place, item))
        for queue in leaf.lineage:
            self._busy[queue.parent].add(queue)

    def pop(self) -> Item:
        leaf = self._tree.root
        while leaf.children:
            busy = self._busy[leaf]
            leaf = min(busy, key=self._standing) if len(busy) > 1 else next(iter(busy))
        _, item = heapq.heappop(self._items[leaf])
        if not self._items[leaf]:
            del self._items[leaf]
            for queue in leaf.lineage:
                self._busy[queue.parent].remove(queue)
                if self._busy[queue.parent]:
                    break
        return item

    def charged(self, leaf: Queue) -> None:
        """The leaf's allocation has changed."""
        for queue in leaf.lineage:
            self._standings.pop(queue, None)

    def _standing(self, queue: Queue) -> tuple[float, float, str]:
        standing = self._standings.get(queue)
        if standing is None:
            standing = self._standings[queue] = queue.share, self._tree.usage(queue, self._now), queue.name
        return standing
