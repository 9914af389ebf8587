"""Records until when this dispatcher ran, and follows a lasting change of the system's clock."""

from __future__ import annotations

import asyncio
import logging
import math
from contextlib import suppress

from sqlalchemy.exc import SQLAlchemyError

from dispatcher.api.errors import Unavailable
from dispatcher.model.errors import Refusal
from dispatcher.model.wording import duration_text
from dispatcher.server.leader.leader import Leader
from dispatcher.server.leader.restore_guard import StartupWait

log = logging.getLogger(__name__)

_IDLE_SECONDS = 60.0  # between records while no attempt is live, and so no deadline depends on them
_TOLERATED_SKEW = 2.0  # seconds
SETTLING_SECONDS = 600.0  # The system's clock is believed once it has disagreed for this long.


class Timekeeper:
    """The next leader needs the record to tell a cluster's silence from the dispatcher's own absence."""

    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._recorded_at = -math.inf
        self._skewed_since: float | None = None
        self._resets = 0  # how often the engine has been replaced
        self._resets_committed = -1
        leader.on_reset.append(self._on_reset)

    async def run(self, interval: float) -> None:
        while True:
            with suppress(Unavailable):  # this is a standby, or the fault is already logged
                await self._follow_system_clock()
                with self._leader.reading() as state:
                    busy = bool(state.engine.state.allocations)
                if busy or self._leader.clock.now() - self._recorded_at >= _IDLE_SECONDS:
                    await self.record()
            await asyncio.sleep(interval)

    async def record(self) -> None:
        """A record that fails is not tried again. An older one only makes deadlines later."""
        leader = self._leader
        with suppress(Unavailable, SQLAlchemyError):
            # A new engine has counted the clusters' silence up to the last record. That must be stored first.
            if self._resets_committed != (resets := self._resets):
                await leader.committed()
                self._resets_committed = resets
            if leader.healthy and self._resets_committed == self._resets:
                self._recorded_at = leader.clock.now()
                await leader.storage.mark_alive(self._recorded_at)

    def _on_reset(self, _: Refusal) -> None:
        self._resets += 1

    async def _follow_system_clock(self) -> None:
        leader, clock = self._leader, self._leader.clock
        skew = clock.skew()
        if abs(skew) <= _TOLERATED_SKEW:
            self._skewed_since = None
            return
        jump = f"{duration_text(abs(skew))} {'forward' if skew > 0 else 'back'}"
        if self._skewed_since is None:
            self._skewed_since = clock.now()
            wait = duration_text(SETTLING_SECONDS)
            log.warning("the system's clock has jumped %s; it is believed if it stays so for %s", jump, wait)
        if leader.standing_by:
            clock.adopt_system_time()
        elif clock.now() - self._skewed_since >= SETTLING_SECONDS:
            log.warning("following the system's clock, %s", jump)
            await self.record()
            leader.startup_wait = StartupWait(until=0)  # Its end would otherwise move with the clock.
            # The engine is built again, as after a restart.
            await leader.rewrite(lambda _: clock.adopt_system_time())
            self._recorded_at, self._skewed_since = -math.inf, None
