"""The division of `fair_share.py`, with the same results, for the children of many parents at once."""

from __future__ import annotations

import numpy as np

from dispatcher.scheduling.quota.key_columns import MOST
from dispatcher.scheduling.structures.arrays import Ints, Mask, smallest

_MOST_WEIGHT = 2**56  # Below this total, the error of the estimate in `_scale` fits in 64 bits.


class Families:
    """Consecutive entries of an array that are siblings. Each family has one amount to divide."""

    def __init__(self, parents: Ints) -> None:
        """`parents` holds each entry's parent, in ascending order."""
        firsts = np.ones(len(parents), np.bool_)
        np.not_equal(parents[1:], parents[:-1], out=firsts[1:])
        self.starts: Ints = firsts.nonzero()[0]
        self.parents: Ints = parents[self.starts]
        # Each entry's family. A single family is left to broadcasting, which is quicker.
        self.of: Ints = firsts.cumsum() - 1 if len(self.starts) > 1 else self.starts

    def sums(self, values: Ints) -> Ints:
        return np.add.reduceat(values, self.starts)


def can_split(weights: Ints, guarantees: Ints) -> bool:
    """Whether the figures are small enough for `split` to be exact."""
    return bool(np.maximum(weights, guarantees).sum(dtype=np.float64) < _MOST_WEIGHT)


def split(
    families: Families, amounts: Ints, weights: Ints, guarantees: Ints, demands: Ints
) -> tuple[Ints, Ints]:
    """Returns the parts rounded down, and remainders that compare within a family."""
    of, sums = families.of, families.sums
    low, high = np.minimum(guarantees, demands), demands
    if (scaled_down := sums(low) >= amounts).any():
        weights = np.where(scaled_down[of], guarantees, weights)
        low, high = low * ~scaled_down[of], np.where(scaled_down[of], low, high)
    if (plenty := sums(demands) <= amounts).any():
        plenty &= np.add.reduceat(demands, families.starts, dtype=np.float64) < 1.5 * MOST  # no overflow
        low = np.where(plenty[of], demands, low)
    unsettled: Mask = low < high
    fixed_parts = low * ~unsettled
    while True:
        weights = weights * unsettled
        left, totals = amounts - sums(fixed_parts), np.maximum(sums(weights), 1)
        parts, remainders = _scale(weights, left[of], totals[of])
        under, over = unsettled & (parts < low), parts + (remainders > 0) > high
        if not (outside := under | over).any():
            return parts + fixed_parts, remainders
        limits = low * under + high * over
        raised = sums(limits) > _scale(sums(weights * outside), left, totals)[0]
        fixed = outside & (under == raised[of])
        fixed_parts += limits * fixed
        unsettled &= ~fixed


def round_up(families: Families, amounts: Ints, whole: Ints, remainders: Ints, allocated: Ints) -> Ints:
    """Hands out the units that rounding down has left."""
    parts, left = whole.copy(), amounts - families.sums(whole)
    rounded = remainders.nonzero()[0]
    if len(rounded):
        turns = (allocated[rounded] <= whole[rounded]) * MOST - remainders[rounded]
        if len(amounts) == 1:
            parts[rounded[smallest(turns, left[0])]] += 1
        else:
            of = families.of[rounded]
            places = np.arange(len(of)) - of.searchsorted(of)
            parts[rounded[np.lexsort((turns, of))[places < left[of]]]] += 1
    return parts


def _scale(weights: Ints, left: Ints, totals: Ints) -> tuple[Ints, Ints]:
    """Returns `divmod(weights * left, totals)` exactly, although the product may exceed 64 bits.

    Floats estimate the quotient. The products then wrap around, but their small difference is right.
    """
    each, rest = np.divmod(left, totals)
    estimate = (weights * (rest / totals)).astype(np.int64)
    error = weights * rest - estimate * totals
    correction = error // totals
    return weights * each + estimate + correction, error - correction * totals
