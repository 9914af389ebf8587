"""The time as the engine is told it."""

from __future__ import annotations

import time


class Clock:
    """Follows the system's clock forwards. When that is set back, this one runs on from where it was."""

    def __init__(self) -> None:
        self._offset = float("-inf")

    def now(self) -> float:
        wall, steady = time.time(), time.monotonic()
        self._offset = max(self._offset, wall - steady)
        return steady + self._offset
