"""Divides one resource among sibling queues, in whole units."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Sibling(NamedTuple):
    weight: int
    guarantee: int
    demand: int
    allocated: int = 0


class FairShareSplit:
    """Each gets its weight times a common level, but at least its guarantee and at most its demand.

    The parts add up to `amount`, or to the demands if those are less. Under a backlog, most changes leave
    the level alone.
    """

    def __init__(self, amount: int, siblings: Sequence[Sibling]) -> None:
        self.amount = amount
        self._siblings = list(siblings)
        floors = [min(sibling.guarantee, sibling.demand) for sibling in siblings]
        if sum(floors) >= amount:
            bands = [_Band(c.guarantee, 0, floor) for c, floor in zip(siblings, floors, strict=True)]
        else:
            bands = [_Band(c.weight, floor, c.demand) for c, floor in zip(siblings, floors, strict=True)]
        self._whole, remainders = _fill(amount, bands)
        self._rounded_down = [index for index, remainder in enumerate(remainders) if remainder]
        self._rounded_down.sort(key=lambda index: -remainders[index])
        self._round()

    def absorb(self, index: int, new: Sibling) -> bool:
        """Takes a change of demand or allocation. False if the level may move, and it is no longer of use."""
        old, whole = self._siblings[index], self._whole[index]
        if new.demand != old.demand and min(new.demand, old.demand) <= max(whole, new.guarantee - 1):
            return False
        self._siblings[index] = new
        if (old.allocated > whole) != (new.allocated > whole):
            self._round()
        return True

    def _round(self) -> None:
        """A unit that cannot be split stays with whoever has it, so rounding never causes an eviction."""
        parts, siblings = self._whole.copy(), self._siblings
        in_turn = sorted(self._rounded_down, key=lambda index: siblings[index].allocated <= parts[index])
        for index in in_turn[: self.amount - sum(parts)]:
            parts[index] += 1
        self.parts = parts


class _Band(NamedTuple):
    weight: int
    low: int
    high: int


def _fill(amount: int, bands: list[_Band]) -> tuple[list[int], list[int]]:
    """Finds the level exactly, as `left / weights`. Returns the parts rounded down, and what was cut off.

    Each round settles those whom the level puts outside their bands on the side that is further out:
    the level can only move away from them.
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
