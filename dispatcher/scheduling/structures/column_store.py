"""Facts about many objects, kept in arrays so that one NumPy call can ask about them all."""

from __future__ import annotations

import heapq
from collections.abc import Mapping
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Item = TypeVar("Item")
Column: TypeAlias = NDArray[Any]

_FIRST_SIZE = 16


class Columns(Generic[Item]):
    """An item keeps its row for as long as it is there. A row that is not in use holds what it last held."""

    def __init__(self, **blanks: Any) -> None:
        self.items: list[Item | None] = []
        self._blanks: dict[str, Any] = {}
        self._arrays: dict[str, Column] = {}
        self._amounts: dict[str, dict[str, Column]] = {}  # by account and resource
        self._size = _FIRST_SIZE
        self._free: list[int] = []  # a heap, so that the rows in use stay few and low
        self.define(**blanks)

    def define(self, **blanks: Any) -> None:
        """Starts each column afresh. Its blank gives its type, and may be an array."""
        for name, blank in blanks.items():
            self._blanks[name] = blank
            self._arrays[name] = self._filled(blank)

    def __getitem__(self, name: str) -> Column:
        return self._arrays[name][: len(self.items)]

    def item(self, row: int) -> Item:
        item = self.items[row]
        assert item is not None
        return item

    def amounts(self, account: str, resource: str) -> Column:
        array = self._amounts.get(account, {}).get(resource)
        return np.zeros(len(self.items), np.int64) if array is None else array[: len(self.items)]

    def resources(self, account: str) -> list[str]:
        return list(self._amounts.get(account, ()))

    def add(self, item: Item) -> int:
        if self._free and self._free[0] < len(self.items):
            row = heapq.heappop(self._free)
            self.items[row] = item
            return row
        self._free.clear()
        if len(self.items) == self._size:
            self._grow()
        self.items.append(item)
        return len(self.items) - 1

    def remove(self, row: int) -> None:
        self.items[row] = None
        heapq.heappush(self._free, row)
        while self.items and self.items[-1] is None:
            self.items.pop()

    def put(self, row: int, **values: Any) -> None:
        arrays = self._arrays
        for name, value in values.items():
            arrays[name][row] = value

    def put_amounts(self, row: int, account: str, amounts: Mapping[str, int]) -> None:
        arrays = self._amounts.setdefault(account, {})
        for array in arrays.values():
            array[row] = 0
        for resource, amount in amounts.items():
            if resource not in arrays:
                arrays[resource] = self._filled(0)
            arrays[resource][row] = amount

    def _filled(self, blank: Any) -> Column:
        return np.full((self._size, *np.shape(blank)), blank)

    def _grow(self) -> None:
        for name, array in self._arrays.items():
            self._arrays[name] = np.concatenate([array, self._filled(self._blanks[name])])
        for arrays in self._amounts.values():
            for resource, array in arrays.items():
                arrays[resource] = np.concatenate([array, self._filled(0)])
        self._size *= 2
