"""A sweep's matrix, which gives each copy its own variables. It is never expanded as a whole."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class MatrixAxis:
    """One variable, and the values that it takes."""

    name: str
    values: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class MatrixRow:
    """The variables of one copy."""

    values: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Matrix:
    """Either every combination of the `axes`, of which the last changes fastest, or the listed `rows`."""

    axes: tuple[MatrixAxis, ...] = ()
    rows: tuple[MatrixRow, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(len(axis.values) for axis in self.axes) if self.axes else len(self.rows)

    @property
    def names(self) -> list[str]:
        """The names of its variables."""
        of_rows = {name for row in self.rows for name in row.values}
        return [axis.name for axis in self.axes] + sorted(of_rows)

    def values_of(self, copy: int) -> Mapping[str, str]:
        if not self.axes:
            return self.rows[copy].values
        values = []
        for axis in reversed(self.axes):
            copy, index = divmod(copy, len(axis.values))
            values.append((axis.name, axis.values[index]))
        return dict(reversed(values))
