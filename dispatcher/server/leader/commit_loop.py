"""The leader's loop, which commits every job and every other change that the engine makes.

Each step runs a scheduling cycle and then commits all that has changed in one transaction. What arrives
during a commit goes into the next one, so commits grow with the load. A long cycle takes many steps, and goes
on while its earlier part is being committed.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from dispatcher.server.leader.committer import Committer
from dispatcher.server.leader.restore_guard import SchedulingPause
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.leader.storage import Storage
from dispatcher.server.runtime.clock import Clock
from dispatcher.server.runtime.gc_tuning import freeze_new_jobs
from dispatcher.store.batches import Batch

_CYCLE_SECONDS = 0.05  # a longer cycle is interrupted, so that calls are answered
_COMMIT_SECONDS = 0.25  # how often a long cycle's changes are committed, if no call waits for them
_FAR_BEHIND_STEPS = 10


class CommitLoop:
    def __init__(
        self,
        storage: Storage,
        clock: Clock,
        *,
        pause: Callable[[], SchedulingPause | None],
        on_commit: Callable[[Batch], None],
        on_timing: Callable[[str, float], None],
        on_error: Callable[[Exception], None],
    ) -> None:
        """`on_timing` is called with "cycle" or "commit", and when that began by the monotonic clock."""
        self.state: LeaderState | None = None  # None on a standby, and after a fault
        self.stopping = False
        self._pacer = storage.pacer
        self._clock = clock
        self._pause = pause
        self._on_commit = on_commit
        self._on_timing = on_timing
        self._on_error = on_error
        self._committer = Committer(storage, on_error)
        self._wake = asyncio.Event()
        self._cycle_done = asyncio.Event()
        self._cycle_done.set()
        self._steps_behind = 0
        self._last_pause: SchedulingPause | None = None  # as of the last step
        self._published_pause: SchedulingPause | None = None  # the last one that watches were told of

    @property
    def behind(self) -> bool:
        """Whether a cycle is under way that did not finish within one step of the loop."""
        return not self._cycle_done.is_set()

    @property
    def far_behind(self) -> bool:
        """Whether the current cycle has taken so many steps that callers should not wait for its end."""
        return self._steps_behind >= _FAR_BEHIND_STEPS

    async def cycle_finished(self, timeout_seconds: float) -> None:
        """Waits, up to the timeout, until the current cycle has finished and its last part is committed."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._cycle_done.wait(), timeout_seconds)

    def wake(self) -> None:
        self._wake.set()

    def next_commit(self) -> asyncio.Future[bool]:
        """Gives whether every change made so far has reached the database."""
        self._wake.set()
        commit = self._committer.next_commit()
        self._commit_for_callers()
        return commit

    async def run(self) -> None:
        """Schedules and commits until the state is dropped, or the loop is told to stop."""
        while self.state is not None and not self.stopping:
            try:
                await self._step(self.state)
                await self._sleep()
            except Exception as error:
                self._on_error(error)

    def drop_state(self) -> None:
        """Gives up all changes whose commit has not begun."""
        self.state = None
        self._committer.abandon_next()
        self._wake.set()

    async def writes_ended(self) -> None:
        while self._committer.busy:
            await self._committer.ended()

    async def begin_last_commit(self) -> None:
        await self.writes_ended()
        if self.state is not None:
            self._begin_commit(self.state)

    async def _step(self, state: LeaderState) -> None:
        async with self._pacer.turn():
            if state is not self.state:
                return
            self._wake.clear()
            state.frozen_jobs = freeze_new_jobs(len(state.engine.state.jobs), state.frozen_jobs)
            self._last_pause = self._pause()
            if self._last_pause or self._schedule(state):
                self._steps_behind = 0
            else:
                self._steps_behind += 1
                self._cycle_done.clear()
                self._wake.set()
        overdue = time.monotonic() > self._committer.began + _COMMIT_SECONDS
        if self._committer.awaited or overdue or not self._steps_behind:
            await self._committer.ended()  # So the engine is never more than one commit ahead of the writer.
            # A call's commit that has begun meanwhile holds this step's changes too.
            if state is self.state and not self._committer.busy:
                self._begin_commit(state)

    def _schedule(self, state: LeaderState) -> bool:
        """Runs the cycle for one step's time. Returns False if it has more to do."""
        began = time.monotonic()
        finished = state.engine.schedule(self._clock.now(), lambda: time.monotonic() > began + _CYCLE_SECONDS)
        self._on_timing("cycle", began)
        return finished

    def _commit_for_callers(self) -> None:
        """A call's commit does not wait for the next step during a long cycle, or behind other bulk work."""
        delayed = self._steps_behind or self._pacer.crowded
        if delayed and self.state and self._committer.awaited and not self._committer.busy:
            self._begin_commit(self.state)

    def _begin_commit(self, state: LeaderState) -> None:
        """Starts to write all changes since the last commit, in one transaction."""
        try:
            batch = state.take_batch()
        except Exception as error:
            self._on_error(error)
            return
        batch.changes.reasons_changed |= self._last_pause != self._published_pause
        self._published_pause = self._last_pause
        self._committer.begin(batch, partial(self._after_commit, batch, ends_cycle=not self._steps_behind))

    def _after_commit(self, batch: Batch, *, ends_cycle: bool) -> None:
        if not batch.empty:
            self._on_timing("commit", self._committer.began)
        self._on_commit(batch)
        if ends_cycle:
            self._cycle_done.set()
            if self._steps_behind:  # Another long cycle has begun since.
                self._cycle_done.clear()
        self._commit_for_callers()

    async def _sleep(self) -> None:
        # Let calls run, even between steps that had nothing to commit and so never awaited.
        await asyncio.sleep(0)
        if not self._steps_behind:
            # Events gather meanwhile, and one cycle for many costs less than one for each.
            await self._committer.ended(_CYCLE_SECONDS)
        if self.state is None or self.stopping or self._wake.is_set():
            return
        due = self._last_pause.until if self._last_pause else self.state.engine.next_wakeup()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if due is None else due - self._clock.now()):
                await self._wake.wait()
