"""One walk through the waiting groups: queue by queue in the order, and in each by place."""

from __future__ import annotations

from collections.abc import Iterable

from dispatcher.scheduling.order import Order
from dispatcher.scheduling.queues import Queue
from dispatcher.scheduling.sieve import Sieve
from dispatcher.scheduling.state import State
from dispatcher.scheduling.waiting import Group, Place

_END: Place = (2**62, 0)


class Turns:
    """Each group has one turn, and another whenever its first job starts. A pause loses nothing."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._reached: dict[Queue, Place] = {}
        self._reservers: dict[Queue, list[Group]] = {}  # to reserve again, last first
        self._order = Order(state.tree, state.now, ())

    def resume(self, reservers: Iterable[Group]) -> None:
        """Anything may have happened since the last turn."""
        self._order = Order(self._state.tree, self._state.now, self._state.waiting.lines)
        self._reservers = {}
        self.recall(reservers)

    def recall(self, reservers: Iterable[Group]) -> None:
        for group in reservers:
            if group.listed_at:
                recalled = self._reservers.setdefault(group.queue, [])
                recalled.append(group)
                recalled.sort(key=lambda group: group.place, reverse=True)
                self._order.add(group.queue)

    def next(self, sieve: Sieve | None) -> tuple[Group, bool] | None:
        """A group, and whether it only reserves again. Those that the sieve holds back are passed over."""
        while self._order and not (sieve and sieve.is_spent and not self._reservers):
            leaf = self._order.first()
            if recalled := self._reservers.pop(leaf, None):
                self._reservers.update({leaf: recalled[:-1]} if len(recalled) > 1 else {})
                return recalled[-1], True
            line, reached = self._state.waiting.lines.get(leaf), self._reached.get(leaf)
            if line and (group := sieve.next_in(leaf, reached) if sieve else line.after(reached)):
                self._reached[leaf] = group.place
                return group, False
            self._reached[leaf] = _END
            self._order.drop(leaf)
        return None
