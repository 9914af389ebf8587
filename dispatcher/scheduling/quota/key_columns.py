"""Every queue's figures for each key of `charges.py`, as arrays that are indexed by `Queue.number`."""

from __future__ import annotations

import numpy as np

from dispatcher.scheduling.structures.arrays import Ints

MOST = 2**62  # A larger amount counts as this one in the shares.


class KeyColumns:
    """The figures for one key, as of the last `QueueTree.refresh_shares`. The arrays have spare rows."""

    def __init__(self, size: int) -> None:
        self._use(np.zeros((7, size), np.int64))

    def grow(self, size: int) -> None:
        self._use(np.pad(self.block, ((0, 0), (0, size - self.block.shape[1]))))

    def _use(self, block: Ints) -> None:
        self.block: Ints = block
        self.guarantee: Ints = block[0]
        self.demand: Ints = block[1]
        self.allocated: Ints = block[2]
        self.deserved: Ints = block[3]
        self.whole: Ints = block[4]  # deserved, rounded down
        self.remainder: Ints = block[5]  # of that rounding
        # It is 1 if the queue's children ask for more than it deserves. Only then are the two above kept.
        self.scarce: Ints = block[6]


class ColumnsByKey(dict[str, KeyColumns]):
    """A key gets its columns when it is first looked up."""

    def __init__(self) -> None:
        super().__init__()
        self.size = 16
        self.version = 0  # It goes up when what any queue deserves may have changed.

    def __missing__(self, key: str) -> KeyColumns:
        columns = self[key] = KeyColumns(self.size)
        return columns

    def make_room(self, row: int) -> None:
        if row >= self.size:
            self.size = 2 * row
            for columns in self.values():
                columns.grow(self.size)
