"""Divides one resource among sibling queues, in whole units. `fair_share_arrays.py` does so for many."""

from __future__ import annotations

from collections.abc import Sequence


def split(
    amount: int, weights: Sequence[int], guarantees: Sequence[int], demands: Sequence[int]
) -> tuple[list[int], list[int]]:
    """Returns the weighted max-min fair parts of `amount` rounded down, and the remainders of that rounding.

    Each sibling gets its weight times a common level, but at least its guarantee and at most its demand. The
    level is the exact fraction `left / total`. In each round it puts some parts below their limits and some
    above. The side with the larger total gap is fixed at its limits, which is safe because the level can then
    only move further from those.
    """
    low: Sequence[int] = list(map(min, guarantees, demands))
    high = demands
    if sum(low) >= amount:
        # The guarantees alone take everything, so they are scaled down in proportion.
        weights, low, high = guarantees, [0] * len(low), low
    parts, remainders = list(low), [0] * len(low)
    unsettled = [index for index, part in enumerate(parts) if part < high[index]]
    left = amount - sum(parts) + sum([parts[index] for index in unsettled])
    while unsettled:
        total = sum([weights[index] for index in unsettled])
        under, over, gaps = [], [], 0
        for index in unsettled:
            part = weights[index] * left
            if (gap := low[index] * total - part) > 0:
                under.append(index)
                gaps += gap
            elif (gap := part - high[index] * total) > 0:
                over.append(index)
                gaps -= gap
        if not under and not over:
            for index in unsettled:
                parts[index], remainders[index] = divmod(weights[index] * left, total)
            break
        fixed, limits = (under, low) if gaps > 0 else (over, high)
        for index in fixed:
            parts[index] = limits[index]
            left -= limits[index]
        unsettled = list(set(unsettled).difference(fixed))
    return parts, remainders


def round_up(amount: int, whole: list[int], remainders: Sequence[int], allocated: Sequence[int]) -> list[int]:
    """Hands out the units that rounding down has left, by largest remainder and then in the siblings' order.

    Queues that already hold such a unit come first, so that rounding never causes an eviction.
    """
    parts = whole.copy()
    in_turn = sorted([(allocated[i] <= whole[i], -rest, i) for i, rest in enumerate(remainders) if rest])
    for _, _, index in in_turn[: amount - sum(whole)]:
        parts[index] += 1
    return parts
