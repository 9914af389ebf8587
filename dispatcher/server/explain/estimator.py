"""Runs copies of the engine on a thread of their own, so that looking ahead holds up nothing."""

from __future__ import annotations

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from dispatcher.model.changes import Changes
from dispatcher.model.explanations import Estimate, Remedy
from dispatcher.model.wording import duration_text
from dispatcher.scheduling.explain.job_names import Naming
from dispatcher.scheduling.explain.remedy_checks import tried
from dispatcher.scheduling.explain.snapshot import Snapshot, is_large
from dispatcher.scheduling.explain.start_estimates import StartEstimator, no_estimate
from dispatcher.scheduling.structures.stepping import Work
from dispatcher.server.leader.commit_loop import Leader

WAIT_SECONDS = 0.25  # for an estimate, or for trials of remedies
_SLICE_SECONDS = 0.02  # then another caller's work has its turn
_MOST_SECONDS = 10  # of processor time for one outlook
_KEPT_SECONDS = 60

_Result = TypeVar("_Result")


@dataclass(slots=True)
class _Shared:
    outlook: StartEstimator
    cost: float = 0  # in seconds of processor time
    is_outdated: bool = False
    onward: asyncio.Task[None] | None = None

    @property
    def is_dear(self) -> bool:
        """On a busy fleet, one that was begun again after every change would never get anywhere."""
        return self.cost > WAIT_SECONDS or bool(self.onward and not self.onward.done())


class Estimator:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._thread = ThreadPoolExecutor(1, "foresight")
        self._slice_ends = math.inf
        self._shared: _Shared | None = None
        self._expiry: asyncio.TimerHandle | None = None
        leader.on_commit.append(self._on_commit)
        leader.on_reset.append(lambda _: self._forget())

    def pause(self) -> bool:
        """For work that is given to `run`."""
        return time.monotonic() > self._slice_ends

    async def run(self, work: Work[_Result], payer: _Shared | None = None) -> _Result:
        def advance() -> list[_Result]:
            began, self._slice_ends = time.thread_time(), time.monotonic() + _SLICE_SECONDS
            try:
                while not self.pause():
                    next(work)
            except StopIteration as end:
                return [end.value]
            finally:
                if payer:
                    payer.cost += time.thread_time() - began
            return []

        while not (ended := await asyncio.wrap_future(self._thread.submit(advance))):
            pass
        return ended[0]

    async def try_out(self, remedies: list[Remedy], job_id: str, snapshot: Snapshot, naming: Naming) -> None:
        """Replaces each remedy for which there is time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                for index, remedy in enumerate(remedies):
                    remedies[index] = await self.run(tried(remedy, job_id, snapshot, naming, self.pause))

    async def estimate(self, job_id: str, naming: Naming) -> Estimate:
        now = self._leader.clock.now()
        with self._leader.reading() as state:
            large = is_large(state.engine.state)
        if large and self._leader.far_behind and self._shared is None:
            # A copy would spend its time on the same work, and slow the engine.
            return no_estimate("the dispatcher is busy starting jobs; ask again in a minute")
        shared = self._outlook(now)
        age = now - shared.outlook.taken_at if shared.is_outdated else 0

        def is_spent() -> bool:
            return shared.cost > _MOST_SECONDS

        def is_needless() -> bool:
            return is_spent() or self._shared is not shared or not self._leader.healthy

        found = None
        if not large or shared.outlook.has_reached(job_id) or (shared.onward and shared.onward.done()):
            with suppress(TimeoutError):
                async with asyncio.timeout(WAIT_SECONDS):
                    found = await self.run(shared.outlook.estimate(job_id, naming, now, is_spent), shared)
        if found is None:
            if shared.onward is None:
                shared.onward = asyncio.create_task(self.run(shared.outlook.onward(is_needless), shared))
            return no_estimate("it is still being worked out; ask again in a few seconds")
        if age:
            return replace(found, message=f"{found.message} (as things stood {duration_text(age)} ago)")
        return found

    def _outlook(self, now: float) -> _Shared:
        if self._shared is None or (self._shared.is_outdated and not self._shared.is_dear):
            self._forget()
            with self._leader.reading() as state:
                self._shared = _Shared(StartEstimator(Snapshot(state.engine.state, now), self.pause))
            self._expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget)
        return self._shared

    def _forget(self) -> None:
        self._shared = None
        if self._expiry:
            self._expiry.cancel()

    def _on_commit(self, changes: Changes) -> None:
        if self._shared and (changes.jobs or changes.attempts or changes.nodes or changes.decisions):
            self._shared.is_outdated = True
