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
        self._items: defaultdict[Queue, list[tuple[tuple[int, int], Item]]] = defaultdict(list)
        # For each parent, the standing of its children that have items.
        self._standings: defaultdict[Queue | None, dict[Queue, tuple[float, float, str]]] = defaultdict(dict)

    def __bool__(self) -> bool:
        return bool(self._items)

    @property
    def leaves(self) -> int:
        return len(self._items)

    def push(self, leaf: Queue, place: tuple[int, int], item: Item) -> None:
        """`place` is distinct within the leaf."""
        heapq.heappush(self._items[leaf], (place, item))
        for queue in leaf.lineage:
            if queue not in self._standings[queue.parent]:
                self._stand(queue)

    def pop(self) -> Item:
        leaf = self._tree.root
        while leaf.children:
            standings = self._standings[leaf]
            leaf = min(standings, key=standings.__getitem__)
        _, item = heapq.heappop(self._items[leaf])
        if not self._items[leaf]:
            del self._items[leaf]
            for queue in leaf.lineage:
                del self._standings[queue.parent][queue]
                if self._standings[queue.parent]:
                    break
        return item

    def charged(self, leaf: Queue) -> None:
        """The leaf's allocation has changed."""
        for queue in leaf.lineage:
            if queue in self._standings[queue.parent]:
                self._stand(queue)

    def _stand(self, queue: Queue) -> None:
        self._standings[queue.parent][queue] = queue.share, self._tree.usage(queue, self._now), queue.name
