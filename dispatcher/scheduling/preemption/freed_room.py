"""A cluster's room as victims are chosen, at a cost that follows the victims and not the cluster's size."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from dispatcher.model.jobs import Attempt, Pod
from dispatcher.scheduling.placement.gang_placer import GangPlacer
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.structures.arrays import Ints, Mask

_MOST_COUNTED = 8  # Only this many of a gang's shapes are counted, the hardest first.


class FreedRoom:
    """Keeps count of the pods of each shape that fit, and asks the placer only when there are enough."""

    def __init__(self, table: NodeTable, placer: GangPlacer, room: Ints, open_nodes: Mask) -> None:
        self._table, self._placer, self._open = table, placer, open_nodes
        self._room = room.copy()
        self._changed: dict[int, list[int]] = {}  # the nodes whose room `_room` does not show yet
        self._uncounted: dict[int, list[int]] = {}  # the room that those nodes had when they were counted
        self._requests: dict[tuple[str, str], list[int]] = {}  # by attempt and pod set
        self._counted = placer.shapes[:_MOST_COUNTED]
        usable = self.usable
        self._surplus = [int(each.view.fit_count(usable).sum()) - each.pods for each in self._counted]
        # Shapes compete for room, so for several the totals are counted too.
        self._is_totalled = placer.usable_nodes() & open_nodes if len(placer.shapes) > 1 else None
        if self._is_totalled is not None:
            asked = sum(each.view.vector.astype(object) * each.pods for each in placer.shapes)
            self._spare: list[int] = (usable[:, self._is_totalled].sum(axis=1) - asked).tolist()

    @property
    def everywhere(self) -> Ints:
        """Each node's room, which may be negative."""
        if self._changed:
            self._room[:, list(self._changed)] = np.array(list(self._changed.values())).T
            self._changed = {}
        return self._room

    @property
    def usable(self) -> Ints:
        room: Ints = np.maximum(self.everywhere, 0) * self._open
        return room

    def on(self, node: int) -> list[int]:
        return self._changed.get(node) or self._room[:, node].tolist()

    def free(self, attempt: Attempt, pods: Iterable[Pod], sign: int) -> list[int]:
        """Frees the pods' room, or takes it back if `sign` is -1. Returns their nodes."""
        nodes = []
        for pod in pods:
            if (node := self._table.position.get(pod.node)) is not None:
                before, request = self.on(node), self._request(attempt, pod.set)
                self._uncounted.setdefault(node, before)
                self._changed[node] = list(map(int.__add__ if sign > 0 else int.__sub__, before, request))
                nodes.append(node)
        return nodes

    def fits(self, hardest: int | None = None) -> bool:
        """See `GangPlacer.fits`."""
        self._count()
        is_whole = hardest in (None, len(self._placer.shapes))
        if min(self._surplus[:hardest]) < 0 or (
            is_whole and self._is_totalled is not None and min(self._spare) < 0
        ):
            return False
        return self._placer.fits(self.usable, hardest)

    def _count(self) -> None:
        for node, before in self._uncounted.items():
            after = self.on(node)
            if after == before or not self._open[node]:
                continue
            for index, each in enumerate(self._counted):
                if each.view.allowed[node]:
                    self._surplus[index] += _fit(after, each.view.asked) - _fit(before, each.view.asked)
            if self._is_totalled is not None and self._is_totalled[node]:
                self._spare = [
                    n + max(0, a) - max(0, b) for n, a, b in zip(self._spare, after, before, strict=True)
                ]
        self._uncounted.clear()

    def _request(self, attempt: Attempt, pod_set: str) -> list[int]:
        if (attempt.id, pod_set) not in self._requests:
            requests = next(pods.shape.requests for pods in attempt.terms.gang.sets if pods.name == pod_set)
            self._requests[attempt.id, pod_set] = [requests[name] for name in self._table.resources]
        return self._requests[attempt.id, pod_set]


def _fit(room: list[int], asked: list[tuple[int, int]]) -> int:
    return max(0, min([room[row] // amount for row, amount in asked]))
