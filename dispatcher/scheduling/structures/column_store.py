"""A table with a row for each object and a NumPy array for each column, so that one call can query all rows.

A subclass declares its columns as class attributes, such as `priority = int_column()`.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterator, Mapping
from typing import Any, Generic, Self, SupportsIndex, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from dispatcher.scheduling.structures.arrays import Ints

Item = TypeVar("Item")
Scalar = TypeVar("Scalar", bound=np.generic)

_FIRST_SIZE = 16


class Column(Generic[Scalar]):
    """A column's declaration. Read from a table, it gives a writable view of the rows in use."""

    def __init__(self, dtype: type[Scalar], default: float) -> None:
        self.dtype = dtype
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, table: None, owner: type) -> Self: ...
    @overload
    def __get__(self, table: ColumnStore[Any], owner: type) -> NDArray[Scalar]: ...
    def __get__(self, table: ColumnStore[Any] | None, owner: type) -> Self | NDArray[Scalar]:
        if table is None:
            return self
        # The table keeps the view as an attribute, which hides this descriptor until its rows change.
        view = vars(table)[self._name] = table.values(self)
        table.viewed.append(self._name)
        return view


def int_column(default: int = 0) -> Column[np.int64]:
    return Column(np.int64, default)


def float_column(default: float = 0) -> Column[np.float64]:
    return Column(np.float64, default)


def bool_column() -> Column[np.bool_]:
    return Column(np.bool_, False)


class ColumnStore(Generic[Item]):
    """An item keeps its row until it is removed. A freed row keeps its old values until they are written."""

    def __init__(self) -> None:
        self.items: list[Item | None] = []
        self.arrays: dict[Column[Any], NDArray[Any]] = {}
        self.viewed: list[str] = []
        self._size = _FIRST_SIZE
        self._free: list[int] = []  # This is a heap, so that the lowest free row is used first.
        for column in vars(type(self)).values():
            if isinstance(column, Column):
                self.reset(column)

    def reset(self, column: Column[Any], *, width: int | None = None) -> None:
        """Fills the column with its default. With a `width`, each row holds that many values."""
        shape = (self._size,) if width is None else (self._size, width)
        self.arrays[column] = np.full(shape, column.default, column.dtype)
        self._drop_views()

    def values(self, column: Column[Scalar]) -> NDArray[Scalar]:
        return self.arrays[column][: len(self.items)]

    def item(self, row: SupportsIndex) -> Item:
        item = self.items[row]
        assert item is not None
        return item

    def add(self, item: Item) -> int:
        if self._free and self._free[0] < len(self.items):
            row = heapq.heappop(self._free)
            self.items[row] = item
            return row
        self._free.clear()
        if len(self.items) == self._size:
            self._size *= 2
            for column, array in self.arrays.items():
                self.arrays[column] = np.concatenate([array, np.full_like(array, column.default)])
        self.items.append(item)
        self._drop_views()
        return len(self.items) - 1

    def remove(self, row: int) -> None:
        self.items[row] = None
        heapq.heappush(self._free, row)
        while self.items and self.items[-1] is None:
            self.items.pop()
            self._drop_views()

    def _drop_views(self) -> None:
        while self.viewed:
            del vars(self)[self.viewed.pop()]


class AmountColumns:
    """Amounts of resources in a table. A resource gets its column when some row first has any of it."""

    def __init__(self, table: ColumnStore[Any]) -> None:
        self._table = table
        self._columns: dict[str, Column[np.int64]] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __getitem__(self, resource: str) -> Ints:
        table, column = self._table, self._columns.get(resource)
        return table.arrays[column][: len(table.items)] if column else np.zeros(len(table.items), np.int64)

    def put(self, row: int, amounts: Mapping[str, int]) -> None:
        arrays = self._table.arrays
        for column in self._columns.values():
            arrays[column][row] = 0
        for resource, amount in amounts.items():
            if resource not in self._columns:
                self._columns[resource] = int_column()
                self._table.reset(self._columns[resource])
            arrays[self._columns[resource]][row] = amount
