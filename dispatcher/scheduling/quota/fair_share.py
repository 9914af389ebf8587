"""Divides one resource among sibling queues, in whole units."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Sibling(NamedTuple):
    """One queue's figures for the resource that is being divided."""

    weight: int
    guarantee: int
    demand: int
    allocated: int = 0


class FairShareSplit:
    """A weighted max-min fair split of `amount`, whose result is `parts`.

    Each sibling gets its weight times a common level, but at least its guarantee and at most its demand. The
    parts add up to `amount`, or to the demands if those are less. Under a backlog most changes leave the
    level alone, so `absorb` can apply them without splitting again.
    """

    def __init__(self, amount: int, siblings: Sequence[Sibling]) -> None:
        self.amount = amount
        self._siblings = list(siblings)
        floors = [min(sibling.guarantee, sibling.demand) for sibling in siblings]
        if sum(floors) >= amount:
            # The guarantees alone take everything, so they are scaled down in proportion.
            bands = [
                _Band(weight=s.guarantee, low=0, high=floor)
                for s, floor in zip(siblings, floors, strict=True)
            ]
        else:
            bands = [
                _Band(weight=s.weight, low=floor, high=s.demand)
                for s, floor in zip(siblings, floors, strict=True)
            ]
        self._whole, remainders = _fill(amount, bands)
        self._rounded_down = [index for index, remainder in enumerate(remainders) if remainder]
        self._rounded_down.sort(key=lambda index: -remainders[index])
        self._round()

    def absorb(self, index: int, new: Sibling) -> bool:
        """Applies one sibling's new demand or allocation.

        Returns false if the change may move the level. The caller must then make a new split.
        """
        old, whole = self._siblings[index], self._whole[index]
        if new.demand != old.demand and min(new.demand, old.demand) <= max(whole, new.guarantee - 1):
            return False
        self._siblings[index] = new
        if (old.allocated > whole) != (new.allocated > whole):
            self._round()
        return True

    def _round(self) -> None:
        """Hands out the units left by rounding down.

        Queues that already hold such a unit come first, so that rounding never causes an eviction.
        """
        parts, siblings = self._whole.copy(), self._siblings
        in_turn = sorted(self._rounded_down, key=lambda index: siblings[index].allocated <= parts[index])
        for index in in_turn[: self.amount - sum(parts)]:
            parts[index] += 1
        self.parts = parts


class _Band(NamedTuple):
    """A sibling's weight, and the least and the most that it may get."""

    weight: int
    low: int
    high: int


def _fill(amount: int, bands: list[_Band]) -> tuple[list[int], list[int]]:
    """Returns each band's part rounded down, and the remainders of that rounding.

    The level is the exact fraction `left / weights`. In each round it puts some parts below their bands and
    some above. The side with the larger total gap is fixed at its limits, which is safe because the level can
    then only move further from those bands.
    """
    parts, remainders = [band.low for band in bands], [0] * len(bands)
    unsettled = {index: band for index, band in enumerate(bands) if band.low < band.high}
    left = amount - sum(band.low for band in bands if band.low == band.high)
    while unsettled:
        weights = sum(band.weight for band in unsettled.values())
        under = {i: gap for i, b in unsettled.items() if (gap := b.low * weights - b.weight * left) > 0}
        over = {i: gap for i, b in unsettled.items() if (gap := b.weight * left - b.high * weights) > 0}
        if not under and not over:
            for index, band in unsettled.items():
                parts[index], remainders[index] = divmod(band.weight * left, weights)
            break
        raised = sum(under.values()) > sum(over.values())
        for index in under if raised else over:
            band = unsettled.pop(index)
            parts[index] = band.low if raised else band.high
            left -= parts[index]
    return parts, remainders
