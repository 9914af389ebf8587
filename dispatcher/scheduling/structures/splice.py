"""Adds, replaces or removes one place in arrays whose last axis has an entry for each node."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dispatcher.scheduling.structures.arrays import Ints

_Item = TypeVar("_Item")
_Scalar = TypeVar("_Scalar", bound=np.generic)


class Splice(NamedTuple):
    at: int
    removes: bool
    adds: bool

    def of(self, array: NDArray[_Scalar], added: NDArray[_Scalar]) -> NDArray[_Scalar]:
        """Returns a copy. `added` has one place if the splice adds one, and otherwise none."""
        return np.concatenate([array[..., : self.at], added, array[..., self.at + self.removes :]], axis=-1)

    def of_list(self, items: list[_Item], added: list[_Item]) -> list[_Item]:
        return items[: self.at] + added + items[self.at + self.removes :]

    def moved(self, places: Ints) -> Ints:
        """Returns where those places are afterwards. None of them may be the one that is removed."""
        moved: Ints = places + (places >= self.at) * (self.adds - self.removes)
        return moved


class Numbering:
    """Numbers values from 1 in the order in which they first appear. None is always zero."""

    def __init__(self, values: Iterable[Hashable]) -> None:
        self._codes: dict[Hashable, int] = {None: 0}
        self.numbers = self._coded = self._code(values)

    def spliced(self, splice: Splice, added: Iterable[Hashable], others: dict[int, Hashable]) -> Numbering:
        """Returns a copy. `others` has the places, as they are afterwards, whose values change as well."""
        copy = Numbering(())
        copy._codes = self._codes
        coded = copy._coded = splice.of(self._coded, self._code(added))
        coded[list(others)] = self._code(others.values())
        _, first, places = np.unique(np.concatenate([[0], coded]), return_index=True, return_inverse=True)
        copy.numbers = first.argsort().argsort()[places[1:]]
        return copy

    def _code(self, values: Iterable[Hashable]) -> Ints:
        codes = self._codes
        return np.array([codes.setdefault(value, len(codes)) for value in values], np.int64)
