"""One cluster's booked pods as arrays."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dispatcher.scheduling.placement.booking import Booking
from dispatcher.scheduling.structures.arrays import Floats, Ints, Mask
from dispatcher.scheduling.structures.splice import Splice

_MOST_PENDING = 1000  # Applying more updates than this in one step would keep a reader waiting.


class PodRows(NamedTuple):
    """Each array has an entry for every pod. Pods are ordered by allocation, and then by node."""

    allocations: Ints  # rows of the `AllocationTable`
    nodes: Ints
    amounts: Ints  # resources x pods
    staying: Mask  # false for a pod that was told to stop
    since: Floats  # when the pod was booked or, if it was told to stop, when its grace ends


class _Update(NamedTuple):
    booking: Booking
    grace: float | None


class PodTable:
    """A cluster's booked pods.

    Updates are collected, and applied in one step when the arrays are next read.
    """

    def __init__(self, resources: int) -> None:
        self._rows = PodRows(
            allocations=np.zeros(0, np.int64),
            nodes=np.zeros(0, np.int64),
            amounts=np.zeros((resources, 0), np.int64),
            staying=np.zeros(0, np.bool_),
            since=np.zeros(0),
        )
        self._pending: dict[int, _Update | None] = {}

    def update(self, allocation_row: int, booking: Booking | None, *, grace: float | None) -> None:
        """Replaces an allocation's pods. `grace` is None if they are stuck, and so have no known end."""
        self._pending[allocation_row] = _Update(booking, grace) if booking and booking.pods else None
        if len(self._pending) >= _MOST_PENDING:
            self.rows()

    def follow(self, splice: Splice) -> None:
        """Call it just before the node table is spliced."""
        rows = self.rows()
        self._rows = rows._replace(nodes=splice.moved(rows.nodes))

    def rows(self) -> PodRows:
        if self._pending:
            old, pending, self._pending = self._rows, self._pending, {}
            untouched = np.ones(max(*pending, old.allocations.max(initial=0)) + 1, np.bool_)
            untouched[list(pending)] = False
            stays = untouched.take(old.allocations)
            parts = [old if stays.all() else PodRows(*(array.compress(stays, axis=-1) for array in old))]
            if updates := {row: update for row, update in pending.items() if update}:
                parts.append(_rows_for(updates))
            self._rows = PodRows(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))
        return self._rows


def _rows_for(updates: dict[int, _Update]) -> PodRows:
    bookings = [update.booking for update in updates.values()]
    since = [
        pod.booked_at if pod.stop_at is None or grace is None else pod.stop_at + grace
        for booking, grace in updates.values()
        for pod in booking.pods
    ]
    rows = PodRows(
        allocations=np.array(list(updates)).repeat([len(booking.pods) for booking in bookings]),
        nodes=np.concatenate([booking.nodes for booking in bookings]),
        amounts=np.concatenate([booking.amounts for booking in bookings], axis=1),
        staying=np.concatenate([booking.staying for booking in bookings]),
        since=np.array(since),
    )
    order = np.lexsort((rows.nodes, rows.allocations))
    return PodRows._make(array.take(order, axis=-1) for array in rows)
