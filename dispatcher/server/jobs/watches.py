"""Watches of jobs. A watch buffers only the ids that have changed, so a slow reader delays nobody."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice

from dispatcher.api.errors import LimitReached
from dispatcher.api.views import JobSummary
from dispatcher.model import limits
from dispatcher.model.changes import Changes
from dispatcher.scheduling.state.views.silence import silence_of
from dispatcher.server.jobs.reasons import is_placed, lacks_reason, with_reasons
from dispatcher.server.leader.leader import Leader
from dispatcher.server.rpc.paging import MAX_PAGE_SIZE
from dispatcher.store.queries.jobs import jobs_by_id

# The time between checks of a watch's reasons, for each waiting job in it, so that large watches check less
# often.
_SECONDS_TO_RECHECK_ONE = 50e-6


class Watch:
    def __init__(self, leader: Leader, ids: Sequence[str]) -> None:
        self._leader = leader
        self._unfinished = set(ids)
        self._changed = dict.fromkeys(ids)
        self._reasons: dict[str, str | None] = {}  # the last reason sent, for jobs whose row has none
        self._silent: dict[str, bool] = {}  # for each placed job, whether it was last sent as silent
        self._reasons_changed = False
        self._recheck_after = 0.0
        self._wake = asyncio.Event()

    @property
    def caught_up(self) -> bool:
        return not self._changed

    def follows(self, job_id: str) -> bool:
        return job_id in self._unfinished

    def add(self, job_id: str) -> None:
        """The job will be yielded as it is now, even if it was before."""
        self._unfinished.add(job_id)
        self._changed[job_id] = None
        self._wake.set()

    def on_commit(self, changes: Changes) -> None:
        fewer, more = sorted((self._unfinished, changes.jobs), key=len)
        self._changed.update(dict.fromkeys(filter(more.__contains__, fewer)))
        self._reasons_changed |= changes.reasons_changed
        if self._changed or self._reasons_changed:
            self._wake.set()

    async def pages(self, *, endless: bool = False) -> AsyncIterator[list[JobSummary]]:
        """Yields every job's current state, and each job again when it changes, until all have finished."""
        while self._unfinished or endless:
            if not self._changed:
                await self._wait()
                continue
            ids = list(islice(self._changed, MAX_PAGE_SIZE))
            for job_id in ids:
                del self._changed[job_id]
            stored = await self._leader.storage.read(jobs_by_id, [i for i in ids if i in self._unfinished])
            self._unfinished -= set(ids) - {job.id for job in stored if not job.state.final}
            shown = with_reasons(self._leader, stored)
            for row, job in zip(stored, shown, strict=True):
                self._reasons.pop(job.id, None)
                if lacks_reason(row):
                    self._reasons[job.id] = job.reason
                self._silent.pop(job.id, None)
                if is_placed(row):
                    self._silent[job.id] = job.silent_since is not None
            yield shown

    async def _wait(self) -> None:
        """Marks the jobs whose reason has changed if that check is due, or else waits for a commit."""
        loop = asyncio.get_running_loop()
        if self._reasons_changed and loop.time() >= self._recheck_after:
            self._reasons_changed = False
            waiting, placed = list(self._reasons), list(self._silent)
            starts = range(0, max(len(waiting), len(placed)), MAX_PAGE_SIZE)
            parts = (slice(start, start + MAX_PAGE_SIZE) for start in starts)
            await self._leader.pacer.map(lambda part: self._recheck(waiting[part], placed[part]), parts)
            self._recheck_after = loop.time() + (len(waiting) + len(placed)) * _SECONDS_TO_RECHECK_ONE
            return
        self._wake.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._recheck_after if self._reasons_changed else None):
                await self._wake.wait()

    def _recheck(self, waiting: Sequence[str], placed: Sequence[str]) -> None:
        pause = self._leader.pause
        with self._leader.reading() as state:
            whys = [pause[:2]] * len(waiting) if pause else state.engine.why_each(waiting)
            for job_id, (reason, _) in zip(waiting, whys, strict=True):
                # A job with no reason is about to start or end, and that commit will mark it.
                if reason not in (self._reasons[job_id], None):
                    self._changed[job_id] = None
            for job_id in placed:
                if self._silent[job_id] != (silence_of(state.engine.state, job_id) is not None):
                    self._changed[job_id] = None


class Watches:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._open: dict[Watch, None] = {}
        leader.on_commit.append(self._on_commit)

    @contextmanager
    def open(self, ids: Sequence[str]) -> Iterator[Watch]:
        if len(self._open) >= limits.MAX_WATCHERS:
            raise LimitReached(
                f"{limits.MAX_WATCHERS:,} watches are open, the limit; one watch can follow many jobs"
            )
        watch = Watch(self._leader, ids)
        self._open[watch] = None
        try:
            yield watch
        finally:
            del self._open[watch]

    def _on_commit(self, changes: Changes) -> None:
        if changes.jobs or changes.reasons_changed:
            for watch in self._open:
                watch.on_commit(changes)
