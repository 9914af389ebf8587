"""A pod shape as arrays, and how many such pods fit in some room."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from dispatcher.model.specs import Shape
from dispatcher.scheduling.structures.arrays import Ints, Mask


@dataclass(frozen=True, slots=True, eq=False)
class ShapeView:
    """A pod shape, translated into the rows and nodes of one node table."""

    vector: Ints  # its request, by row
    asked: list[tuple[int, int]]  # each row that it requests, and how much
    allowed: Mask
    allowed_anywhere: bool
    discouraged: Mask | None  # by a PreferNoSchedule taint

    @property
    def rows(self) -> list[int]:
        return [row for row, _ in self.asked]

    def fit_count(self, room: Ints) -> Ints:
        """Returns how many such pods fit on each node. `room` must not be negative."""
        if not self.allowed_anywhere:
            return np.zeros(len(self.allowed), np.int64)
        pods: Ints = self.fit_count_anywhere(room) * self.allowed
        return pods

    def fits(self, room: Ints) -> Mask:
        """Returns the nodes where one such pod fits."""
        fits = self.allowed.copy()
        for row, amount in self.asked:
            fits &= room[row] >= amount
        return fits

    def fit_count_anywhere(self, room: Ints) -> Ints:
        """Like `fit_count`, but also counts the nodes that the pod may not use."""
        # This goes row by row, since NumPy divides by a scalar far more quickly than by an array.
        pods: Ints = reduce(np.minimum, [room[row] if n == 1 else room[row] // n for row, n in self.asked])
        return pods


def view_of(shape: Shape, resources: Sequence[str], allowed: Mask, discouraged: Mask | None) -> ShapeView:
    amounts = [shape.requests[name] for name in resources]
    asked = [(row, amount) for row, amount in enumerate(amounts) if amount]
    if len(asked) < len(shape.requests):
        allowed = np.zeros_like(allowed)
    return ShapeView(np.array(amounts, np.int64), asked, allowed, bool(allowed.any()), discouraged)
