"""Finds cheap evictions that together free what is lacking, on one node or under one capability."""

from __future__ import annotations

from collections.abc import Callable, Container

from dispatcher.model.resources import NOTHING, Amounts
from dispatcher.scheduling.plan.evictions import EvictionUnit, PlannedEviction
from dispatcher.scheduling.preemption.victim_set import VictimSet

Measure = Callable[[PlannedEviction], Amounts]  # what an eviction frees where room is lacking


def cover(
    victim_set: VictimSet, lacking: dict[str, int], units: list[EvictionUnit], measure: Measure
) -> list[PlannedEviction]:
    """Returns cheap evictions that free what is lacking, without taking them, or an empty list."""
    if not lacking:
        return []
    offers = []
    for eviction in filter(None, map(victim_set.preview, units)):
        freed = measure(eviction)
        if useful := sum(min(freed.get(name, 0), amount) / amount for name, amount in lacking.items()):
            offers.append((useful, eviction_cost(eviction, useful), eviction.unit))
    # The cheapest victims may use up what their queue can lose, so the most useful are tried next.
    for key in (lambda offer: offer[1], lambda offer: (-offer[0], offer[1])):
        if chosen := _first_that_cover(
            victim_set, lacking, [unit for *_, unit in sorted(offers, key=key)], measure
        ):
            return chosen
    return []


def _first_that_cover(
    victim_set: VictimSet, lacking: dict[str, int], units: list[EvictionUnit], measure: Measure
) -> list[PlannedEviction]:
    left = dict(lacking)
    before, frees = len(victim_set.evictions), {}
    for unit in units:
        eviction = victim_set.take(unit, on_trial=True)
        freed = frees[unit] = measure(eviction) if eviction else NOTHING
        if eviction and not any(freed.get(name, 0) for name, amount in left.items() if amount > 0):
            victim_set.give_back(len(victim_set.evictions) - 1)
            continue
        left = {name: amount - freed.get(name, 0) for name, amount in left.items()}
        if max(left.values()) <= 0:
            break
    chosen = victim_set.evictions[before:]
    victim_set.give_back(before)
    if max(left.values()) > 0:
        return []
    needed = {eviction.unit: eviction for eviction in chosen}
    for eviction in chosen[-2::-1]:
        without = {name: amount + frees[eviction.unit].get(name, 0) for name, amount in left.items()}
        if may_be_spared(eviction, needed) and max(without.values()) <= 0:
            del needed[eviction.unit]
            left = without
    return list(needed.values())


def eviction_cost(eviction: PlannedEviction, useful: float = 1) -> tuple[bool, int, float, int, int, int]:
    """Returns a sort key, cheapest first. Ties go to the latest job, and to its least important pod."""
    preemptee, pod = eviction.unit.preemptee, eviction.pods[0]
    return (
        eviction.whole,
        preemptee.order,
        eviction.work / useful,
        -preemptee.allocation.job.seq,
        preemptee.set_priorities[pod.set],
        -pod.serial,
    )


def may_be_spared(eviction: PlannedEviction, taken: Container[EvictionUnit]) -> bool:
    """False for a single pod of a job that is evicted as a whole anyway."""
    return eviction.whole or EvictionUnit(eviction.unit.preemptee, None) not in taken
