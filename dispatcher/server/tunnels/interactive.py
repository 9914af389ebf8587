"""Ends an interactive job when its command ends or its client has gone, so that its room is not wasted."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from dispatcher.api.errors import Unavailable
from dispatcher.model import tunnels
from dispatcher.model.changes import Changes
from dispatcher.model.decisions import SYSTEM
from dispatcher.model.errors import Conflict
from dispatcher.model.features import is_interactive
from dispatcher.model.jobs import Job
from dispatcher.server.leader.leader import Leader

_CHECKS_IN_PATIENCE = 10


class InteractiveJobs:
    """Who attends a job is not stored. After a restart, each client has the whole time to come back."""

    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        # A job has two calls if its client has come back before the first one's end was noticed.
        self._attended: Counter[str] = Counter()
        self._running: set[str] = set()
        self._unattended_since: dict[str, float] = {}  # in the event loop's time, by the job's id
        self._reloaded = True
        leader.on_commit.append(self._on_commit)
        leader.on_reset.append(self._on_reset)

    @contextmanager
    def attend(self, job_id: str) -> Iterator[None]:
        with self._leader.reading() as state:
            job = state.engine.job(job_id)
        if job and not is_interactive(job.terms):
            raise Conflict(f"the job {job_id} is not interactive, so its command needs no client")
        self._attended[job_id] += 1
        self._unattended_since.pop(job_id, None)
        try:
            yield
        finally:
            self._attended -= Counter([job_id])
            self._note([job] if job else [])

    @contextmanager
    def running_command(self, job_id: str, actor: str) -> Iterator[None]:
        """Leaving the block cancels the job, unless the command's exit code has ended it."""
        if job_id in self._running:
            raise Conflict(f"the job {job_id} runs its command already; use `dispatcher exec` for another")
        self._running.add(job_id)
        try:
            yield
        finally:
            self._running.remove(job_id)
            self.end(job_id, None, actor)

    def end(self, job_id: str, exit_code: int | None, actor: str) -> None:
        """None means that the command was cut off. If this cannot be committed, the job is ended later."""
        with suppress(Unavailable), self._leader.changing() as state:
            if state.engine.job(job_id):
                state.engine.end_interactive(job_id, exit_code, actor, self._leader.clock.now())

    async def keep_ending_unattended(self) -> NoReturn:
        while True:
            with suppress(Unavailable):
                await self._end_unattended()
            await asyncio.sleep(tunnels.UNATTENDED_SECONDS / _CHECKS_IN_PATIENCE)

    async def _end_unattended(self) -> None:
        with self._leader.reading() as state:
            engine = state.engine
        if self._reloaded:
            self._reloaded = False
            self._unattended_since.clear()
            await self._leader.pacer.map(lambda job: self._note([job]), list(engine.state.jobs.values()))
        cutoff = asyncio.get_running_loop().time() - tunnels.UNATTENDED_SECONDS

        def end_if_due(job_id: str) -> None:
            if self._unattended_since.get(job_id, cutoff) < cutoff:
                del self._unattended_since[job_id]
                self.end(job_id, None, SYSTEM)

        await self._leader.pacer.map(end_if_due, list(self._unattended_since))

    def _note(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if is_interactive(job.terms) and job.id not in self._attended:
                if job.state.final:
                    self._unattended_since.pop(job.id, None)
                else:
                    self._unattended_since.setdefault(job.id, asyncio.get_running_loop().time())

    def _on_commit(self, changes: Changes) -> None:
        self._note(changes.jobs.values())

    def _on_reset(self, refusal: Exception) -> None:
        self._reloaded = True
