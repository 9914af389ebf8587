"""The clock that gives the engine its time."""

from __future__ import annotations

import time


class Clock:
    """Wall-clock time that never goes backwards. If the system's clock is set back, this one runs on."""

    def __init__(self) -> None:
        self._offset = float("-inf")

    def now(self) -> float:
        wall, steady = time.time(), time.monotonic()
        self._offset = max(self._offset, wall - steady)
        return steady + self._offset
