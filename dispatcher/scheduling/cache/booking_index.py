"""Finds the bookings that a change of one node concerns, so that all others can be left alone."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Generic, TypeVar

from dispatcher.scheduling.placement.booking import Booking

_Holder = TypeVar("_Holder", bound=Hashable)


class BookingIndex(Generic[_Holder]):
    """A cluster has one only once a node has been added, removed or relabelled."""

    def __init__(
        self, position: Callable[[], Mapping[str, int]], booking_of: Callable[[_Holder], Booking | None]
    ) -> None:
        self._position = position
        self._booking_of = booking_of
        self._nodes: dict[_Holder, set[str]] = {}
        self._holders: dict[str, dict[_Holder, None]] = {}  # by node, whether or not that is there
        self._located: dict[_Holder, None] = {}  # those whose bookings hold their nodes' positions

    def on(self, node: str) -> list[_Holder]:
        return list(self._holders.get(node, ()))

    def put(self, holder: _Holder, nodes: set[str]) -> None:
        """Call it for each new booking, and with no nodes when there is none any more."""
        before = self._nodes.pop(holder, set())
        for node in before - nodes:
            del self._holders[node][holder]
            if not self._holders[node]:
                del self._holders[node]
        for node in nodes - before:
            self._holders.setdefault(node, {})[holder] = None
        if nodes:
            self._nodes[holder], self._located[holder] = nodes, None
        else:
            self._located.pop(holder, None)

    def forget_positions(self) -> None:
        """Makes each booking look its nodes up again when it is next used, since nodes have moved."""
        located, self._located = self._located, {}
        for holder in located:
            if booking := self._booking_of(holder):
                booking.forget_positions(partial(self._locate, holder))

    def _locate(self, holder: _Holder) -> Mapping[str, int]:
        if holder in self._nodes:
            self._located[holder] = None
        return self._position()
