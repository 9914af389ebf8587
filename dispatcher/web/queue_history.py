"""Each queue's allocated and deserved amounts over time, kept in a fixed amount of memory."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from dispatcher.api.errors import Unavailable
from dispatcher.model.fleet import QueueStatus
from dispatcher.server.leader.leader import Leader

SPANS = {"15m": 900, "3h": 10_800, "1d": 86_400, "7d": 604_800}
POINTS = 180  # in each span; a point is the mean of its samples
SAMPLE_SECONDS = min(SPANS.values()) / POINTS
MAX_SERIES = 4_000  # a series is one resource of one queue; this many take 23 MB

_Key = tuple[str, str]  # a queue and a resource


class Series(NamedTuple):
    """Each value holds from its time until the next. NaN means that nothing was sampled."""

    times: list[float]
    allocated: list[float]
    deserved: list[float]


class _Ring:
    """A ring buffer of one span's points, for every series."""

    def __init__(self, span: float) -> None:
        self.step = span / POINTS
        self.steps = np.full(POINTS, -1)  # for each slot, the number of its step since 1970
        self.samples = np.zeros(POINTS)
        # The system allocates these zeros only as they are written to.
        self.sums = np.zeros((MAX_SERIES, 2, POINTS), np.float32)

    def add(self, now: float, values: np.ndarray) -> None:
        step = int(now // self.step)
        place = step % POINTS
        if self.steps[place] != step:
            self.steps[place], self.samples[place], self.sums[: len(values), :, place] = step, 0, 0
        self.samples[place] += 1
        self.sums[: len(values), :, place] += values

    def series(self, row: int | None, *, since: float, now: float) -> Series:
        last = int(now // self.step)
        steps = np.arange(max(last - POINTS + 1, int(since // self.step)), last + 1)
        if len(steps) > 1 and self.steps[last % POINTS] != last:  # the last step has no sample yet
            steps = steps[:-1]
        places = steps % POINTS
        sums = np.zeros((2, len(steps))) if row is None else self.sums[row][:, places]
        means = sums / np.where(self.steps[places] == steps, self.samples[places], np.nan)
        return Series(
            times=np.maximum(steps * self.step, since).tolist(),
            allocated=means[0].tolist(),
            deserved=means[1].tolist(),
        )


class QueueHistory:
    def __init__(self, now: float) -> None:
        self.since = now
        self._rings = {name: _Ring(span) for name, span in SPANS.items()}
        self._rows: dict[_Key, int] = {}
        self._unused = list(reversed(range(MAX_SERIES)))

    def add(self, now: float, queues: Sequence[QueueStatus]) -> None:
        self.since = min(self.since, now)  # The clock may have been set back.
        names = {queue.spec.name for queue in queues}
        for key in [key for key in self._rows if key[0] not in names]:
            self._forget(key)
        values = np.zeros((MAX_SERIES, 2))
        for queue in queues:
            for resource in {*queue.allocated, *queue.deserved}:
                key = (queue.spec.name, resource)
                if key not in self._rows and self._unused:
                    self._rows[key] = self._unused.pop()
                if key in self._rows:
                    values[self._rows[key]] = queue.allocated[resource], queue.deserved[resource]
        used = max(self._rows.values(), default=-1) + 1
        for ring in self._rings.values():
            ring.add(now, values[:used])

    def series(self, queue: str, resource: str, span: str, now: float) -> Series | None:
        """Returns None if the series is not kept, because there are already MAX_SERIES others."""
        row = self._rows.get((queue, resource))
        if row is None and not self._unused:
            return None
        return self._rings[span].series(row, since=self.since, now=now)

    def _forget(self, key: _Key) -> None:
        row = self._rows.pop(key)
        self._unused.append(row)
        for ring in self._rings.values():
            ring.sums[row] = 0


async def keep_sampling(leader: Leader, history: QueueHistory) -> None:
    while True:
        with suppress(Unavailable), leader.reading() as state:
            now = leader.clock.now()
            history.add(now, state.engine.queues(now))
        # Sample in the middle of each of the shortest steps, so that timing drift skips none.
        await asyncio.sleep(SAMPLE_SECONDS - (leader.clock.now() - SAMPLE_SECONDS / 2) % SAMPLE_SECONDS)
