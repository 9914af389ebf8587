"""Timers by key, with at most one pending time for each key."""

from __future__ import annotations

import heapq


class TimerHeap:
    def __init__(self) -> None:
        self._times: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # Replaced entries are dropped when they reach the top.

    def set(self, key: str, time: float | None) -> None:
        if time is None:
            self._times.pop(key, None)
        elif self._times.get(key) != time:
            self._times[key] = time
            heapq.heappush(self._heap, (time, key))
            if len(self._heap) > 2 * len(self._times) + 1000:
                self._heap = sorted((time, key) for key, time in self._times.items())

    def next(self) -> float | None:
        while self._heap and self._times.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0][0] if self._heap else None

    def pop_due(self, now: float) -> str | None:
        """Removes the earliest timer and returns its key, or returns None if none is due."""
        time = self.next()
        if time is None or time > now:
            return None
        _, key = heapq.heappop(self._heap)
        del self._times[key]
        return key
