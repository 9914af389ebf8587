"""Adds samples up for each attempt, and stores the totals once a minute, however often agents report."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

from dispatcher.api.errors import Unavailable
from dispatcher.model.measurements import PodSample, UseTotal
from dispatcher.model.resources import Resources
from dispatcher.server.leader.leader import Leader
from dispatcher.store.queries.use_totals import save_totals

_SAVE_SECONDS = 60.0
_ATTEMPTS_IN_COMMIT = 500  # Few, so that other commits can run in between.
_HOUR = 3600


class UseTotals:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        # By attempt, the totals that may still grow or are not yet stored, oldest first.
        self._recent: dict[str, tuple[UseTotal, ...]] = {}
        self._changed: set[str] = set()

    def recent(self) -> Mapping[str, Sequence[UseTotal]]:
        """Returns a copy of the totals that may be newer than their rows, which any thread may read."""
        return self._recent.copy()

    def add(self, sample: PodSample, flavor: str, requests: Resources, now: float) -> None:
        """Each hour of the clock starts a new total, so that a report on whole hours need split none."""
        totals = self._recent.get(sample.attempt, ())
        old = next((t for t in totals if t.flavor == flavor and t.ended // _HOUR == now // _HOUR), None)
        total = old or UseTotal(sample.attempt, flavor, now - sample.seconds, now, {}, {})
        used, requested = dict(total.used), dict(total.requested)
        for name, amount in sample.used().items():
            used[name] = used.get(name, 0) + amount * sample.seconds
            requested[name] = requested.get(name, 0) + requests[name] * sample.seconds
        peak = max(total.peak_memory, sample.memory or 0)
        total = replace(total, ended=now, used=used, requested=requested, peak_memory=peak)
        others = (t for t in totals if (t.flavor, t.began) != (flavor, total.began))
        self._recent[sample.attempt] = (*others, total)
        self._changed.add(sample.attempt)

    async def keep_saving(self) -> NoReturn:
        while True:
            await asyncio.sleep(_SAVE_SECONDS)
            await self.save()

    async def save(self) -> None:
        """Stores the totals that have changed, and forgets those of attempts that had no new sample."""
        self._recent = {attempt: self._recent[attempt] for attempt in sorted(self._changed)}
        changed = list(self._recent)
        with suppress(Unavailable):  # The fault is logged already, and the totals are kept for the next try.
            for start in range(0, len(changed), _ATTEMPTS_IN_COMMIT):
                part = {each: self._recent[each] for each in changed[start : start + _ATTEMPTS_IN_COMMIT]}
                totals = [total for of_attempt in part.values() for total in of_attempt]
                await self._leader.write(partial(save_totals, totals=totals))
                self._note_saved(part)

    def _note_saved(self, saved: Mapping[str, tuple[UseTotal, ...]]) -> None:
        hour = self._leader.clock.now() // _HOUR
        for attempt, totals in saved.items():
            if self._recent[attempt] is totals:
                self._changed.discard(attempt)
                self._recent[attempt] = tuple(total for total in totals if total.ended // _HOUR == hour)
