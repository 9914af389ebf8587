"""The clock that gives the engine its time."""

from __future__ import annotations

import time


class Clock:
    """Wall-clock time that runs evenly. It follows a jump of the system's clock only at `adopt_system_time`.

    A jump back would break the engine, and a wrong jump forward would end every job that has a time limit.
    """

    def __init__(self) -> None:
        self.adopt_system_time()

    def now(self) -> float:
        return _steady() + self._offset

    def skew(self) -> float:
        """Returns how many seconds the system's clock is ahead of this one."""
        return time.time() - self.now()

    def adopt_system_time(self) -> None:
        """The time may go backwards, so no engine may outlive this call."""
        self._offset = time.time() - _steady()


def _steady() -> float:
    """Unlike `time.monotonic`, this also counts the time for which the machine was asleep."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
