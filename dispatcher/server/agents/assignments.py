"""Turns committed attempts into assignments. Only their jobs' names and specs are read from the database."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from itertools import groupby

from dispatcher.model.fleet import Settings
from dispatcher.model.jobs import Attempt
from dispatcher.model.reports import Assignment
from dispatcher.model.specs import JobSpec
from dispatcher.model.states import PodState
from dispatcher.server.leader.storage import Storage
from dispatcher.store.queries.assignments import JobToRun, jobs_to_run, read_spec


class Assignments:
    """All sessions share one of these, so that a commit causes one read however many clusters it concerns."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._wanted: list[str] = []
        self._next_read: asyncio.Task[dict[str, JobToRun]] | None = None

    async def to_run(
        self, attempts: Sequence[Attempt], settings: Settings, unconfirmed: Collection[str]
    ) -> AsyncIterator[list[Assignment]]:
        """Yields them in the order of submission, in lists that each hold at most one large spec."""
        if not attempts:
            return
        jobs = await self._jobs_of(attempts)
        # A job is missing if it has finished and been pruned since the attempt's commit.
        pairs = sorted(((jobs[a.job], a) for a in attempts if a.job in jobs), key=lambda pair: pair[0].seq)
        for large_id, group in groupby(pairs, lambda pair: None if pair[0].spec else pair[0].spec_id):
            large = await self._storage.read_for_agents(read_spec, large_id) if large_id else None
            yield [
                _assignment(attempt, job, spec, settings, unconfirmed=attempt.id in unconfirmed)
                for job, attempt in group
                if (spec := job.spec or large)
            ]

    async def _jobs_of(self, attempts: Sequence[Attempt]) -> dict[str, JobToRun]:
        self._wanted += [attempt.job for attempt in attempts]
        if self._next_read is None:
            self._next_read = asyncio.create_task(self._read_wanted())
            # Every session that waits for it may end first, and asyncio would log its failure as unnoticed.
            self._next_read.add_done_callback(lambda read: read.cancelled() or read.exception())
        return await asyncio.shield(self._next_read)

    async def _read_wanted(self) -> dict[str, JobToRun]:
        ids, self._wanted, self._next_read = self._wanted, [], None
        return await self._storage.read_for_agents(jobs_to_run, ids)


def _assignment(
    attempt: Attempt, job: JobToRun, spec: JobSpec, settings: Settings, *, unconfirmed: bool
) -> Assignment:
    pods = tuple([pod for pod in attempt.pods if pod.state is not PodState.GONE])
    used = {pod.flavor for pod in pods} if settings.flavors else ()
    return Assignment(
        attempt=attempt.id,
        run=True,
        job=attempt.job,
        job_name=job.name,
        number=attempt.number,
        copy=job.seq - job.spec_id,
        spec=spec,
        pods=pods,
        tolerations={f.name: f.tolerations for f in settings.flavors if f.tolerations and f.name in used},
        # After a restore, an unconfirmed attempt may have run and ended since the backup, and its agent may
        # have forgotten it. It must not run again.
        launched=attempt.running_at is not None or unconfirmed,
    )
