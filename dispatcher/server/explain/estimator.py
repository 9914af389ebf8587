"""Estimates when jobs will start, by running copies of the engine on a thread of their own."""

from __future__ import annotations

import asyncio
import inspect
import math
import sys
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
from dispatcher.server.leader.leader import Leader

WAIT_SECONDS = 0.25  # how long a caller waits for an estimate, or for remedies to be checked
_SLICE_SECONDS = 0.02  # after this long, another caller's work runs
_LONGEST_PAUSE = 0.2
_MAX_CPU_SECONDS = 10  # for one forward simulation
_KEPT_SECONDS = 60

_Result = TypeVar("_Result")


@dataclass(slots=True)
class _SharedEstimator:
    """One forward simulation, which answers all callers until it is outdated or expires."""

    estimator: StartEstimator
    cost: float = 0  # in seconds of processor time
    is_outdated: bool = False
    background: asyncio.Task[None] | None = None

    @property
    def is_costly(self) -> bool:
        """A costly simulation is kept even when outdated, or on a busy fleet it would never finish."""
        return self.cost > WAIT_SECONDS or bool(self.background and not self.background.done())


class Estimator:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._thread = ThreadPoolExecutor(1, "estimator")
        self._slice_ends = math.inf
        self._runs_until = 0.0
        self._shared: _SharedEstimator | None = None
        self._expiry: asyncio.TimerHandle | None = None
        leader.on_commit.append(self._on_commit)
        leader.on_reset.append(lambda _: self._forget())

    def should_yield(self) -> bool:
        """Whether the work that `run` is running has used up its time slice."""
        self._give_way()
        return time.monotonic() > self._slice_ends

    def _give_way(self, *_: object) -> None:
        """Pauses the thread for urgent calls. If they never end, it runs for a slice now and then."""
        if time.monotonic() > self._runs_until and not self._leader.pacer.wait_until_calm(_LONGEST_PAUSE):
            self._runs_until = time.monotonic() + _SLICE_SECONDS

    async def run(self, work: Work[_Result], charged_to: _SharedEstimator | None = None) -> _Result:
        """Runs the work on the thread in short slices, so that several callers' work takes turns."""

        def advance() -> list[_Result]:
            began, self._slice_ends = time.thread_time(), time.monotonic() + _SLICE_SECONDS
            try:
                if inspect.getgeneratorstate(work) == inspect.GEN_CREATED:
                    # The first step builds an engine, which takes seconds and never asks `should_yield`.
                    sys.setprofile(self._give_way)
                next(work)
                sys.setprofile(None)
                while not self.should_yield():
                    next(work)
            except StopIteration as end:
                return [end.value]
            finally:
                sys.setprofile(None)
                if charged_to:
                    charged_to.cost += time.thread_time() - began
            return []

        while not (ended := await asyncio.wrap_future(self._thread.submit(advance))):
            pass
        return ended[0]

    async def check_remedies(
        self, remedies: list[Remedy], job_id: str, snapshot: Snapshot, naming: Naming
    ) -> None:
        """Tries each remedy on a copy of the engine while time lasts, and replaces it with the result."""
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                for index, remedy in enumerate(remedies):
                    remedies[index] = await self.run(
                        tried(remedy, job_id, snapshot, naming, self.should_yield)
                    )

    async def estimate(self, job_id: str, naming: Naming) -> Estimate:
        now = self._leader.clock.now()
        with self._leader.reading() as state:
            large = is_large(state.engine.state)
        if large and self._leader.loop.far_behind and self._shared is None:
            # A copy would repeat the long cycle that is under way, and slow the real engine down.
            return no_estimate("the dispatcher is busy starting jobs; ask again in a minute")
        shared = self._shared_estimator(now)
        age = now - shared.estimator.taken_at if shared.is_outdated else 0

        def is_spent() -> bool:
            return shared.cost > _MAX_CPU_SECONDS

        def is_needless() -> bool:
            return is_spent() or self._shared is not shared or not self._leader.healthy

        found = None
        if (
            not large
            or shared.estimator.has_reached(job_id)
            or (shared.background and shared.background.done())
        ):
            with suppress(TimeoutError):
                async with asyncio.timeout(WAIT_SECONDS):
                    found = await self.run(shared.estimator.estimate(job_id, naming, now, is_spent), shared)
        if found is None:
            if shared.background is None:
                shared.background = asyncio.create_task(
                    self.run(shared.estimator.onward(is_needless), shared)
                )
            return no_estimate("it is still being worked out; ask again in a few seconds")
        if age:
            return replace(found, message=f"{found.message} (as things stood {duration_text(age)} ago)")
        return found

    def _shared_estimator(self, now: float) -> _SharedEstimator:
        if self._shared is None or (self._shared.is_outdated and not self._shared.is_costly):
            self._forget()
            with self._leader.reading() as state:
                self._shared = _SharedEstimator(
                    StartEstimator(Snapshot(state.engine.state, now), self.should_yield)
                )
            self._expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._forget)
        return self._shared

    def _forget(self) -> None:
        self._shared = None
        if self._expiry:
            self._expiry.cancel()

    def _on_commit(self, changes: Changes) -> None:
        if self._shared and (changes.jobs or changes.attempts or changes.nodes or changes.decisions):
            self._shared.is_outdated = True
