"""Types and helpers for the NumPy arrays that the engine works on."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Mask: TypeAlias = NDArray[np.bool_]


def add_at(matrix: Ints, nodes: Ints, amounts: Ints) -> None:
    """Adds each column of `amounts` to the matrix's column for its node. A node may be named twice."""
    if len(nodes) == 1:
        matrix[:, nodes[0]] += amounts[:, 0]
        return
    if not len(nodes):
        return
    for row in range(len(matrix)):
        np.add.at(matrix[row], nodes, amounts[row])  # NumPy is far quicker row by row than on the matrix.


def smallest(keys: NDArray[Any], count: int) -> Ints:
    """Returns the indexes of the `count` smallest keys, unsorted. Of equal keys it takes the earliest."""
    if not 0 < count < len(keys):
        return np.arange(min(count, len(keys)))
    last = np.partition(keys, count - 1)[count - 1]
    below = (keys < last).nonzero()[0]
    return np.concatenate([below, (keys == last).nonzero()[0][: count - len(below)]])


def taken_in_each(groups: Ints, amounts: Ints, order: Ints | Floats, wanted: Ints) -> Ints:
    """Returns what is taken of each amount, lowest `order` first, until each group has what it `wanted`."""
    by_group = np.lexsort((order, groups))
    groups, amounts = groups[by_group], amounts[by_group]
    earlier = amounts.cumsum() - amounts
    earlier -= earlier[groups.searchsorted(groups)]
    taken = np.empty_like(amounts)
    taken[by_group] = np.clip(wanted[groups] - earlier, 0, amounts)
    return taken
