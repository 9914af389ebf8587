"""Turns committed attempts into assignments. Only their jobs' names and specs may have to be read."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, islice

from dispatcher.formats.sweeps import spec_of_copy
from dispatcher.model.fleet import Settings
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.machines import Peers
from dispatcher.model.reports import Assignment
from dispatcher.model.secrets import Withheld
from dispatcher.model.specs import JobSpec
from dispatcher.model.states import PodState
from dispatcher.server.auth.vault import Vault
from dispatcher.server.leader.leader import Leader
from dispatcher.store.batches import SubmittedSpec
from dispatcher.store.queries.assignments import JobToRun, jobs_to_run, read_spec

_MOST_RECENT = 10_000  # jobs; this many take about 10 MB
_RECENT_SPEC_LENGTH = 1_024  # characters


class Assignments:
    """All sessions share one of these, so that a commit causes one read however many clusters it concerns."""

    def __init__(self, leader: Leader, vault: Vault) -> None:
        self._vault = vault
        self._storage = leader.storage
        # Most jobs start soon after they are submitted, or else much later. The oldest is dropped first.
        self._recent: OrderedDict[str, JobToRun] = OrderedDict()
        leader.on_submitted.append(self._remember)
        self._wanted: list[str] = []
        self._next_read: asyncio.Task[dict[str, JobToRun]] | None = None

    async def to_run(
        self, attempts: Sequence[Attempt], settings: Settings, unconfirmed: Collection[str]
    ) -> AsyncIterator[list[Assignment]]:
        """Yields them in the order of submission, in lists that each hold at most one large spec."""
        if not attempts:
            return
        jobs = {a.job: job for a in attempts if (job := self._recent.pop(a.job, None))}
        if missing := [attempt.job for attempt in attempts if attempt.job not in jobs]:
            read = await self._read_jobs(missing)
            jobs |= {job_id: read[job_id] for job_id in missing if job_id in read}
        # A job is missing if it has finished and been pruned since the attempt's commit.
        pairs = sorted(((jobs[a.job], a) for a in attempts if a.job in jobs), key=lambda pair: pair[0].seq)
        for large_id, group in groupby(pairs, lambda pair: None if pair[0].spec else pair[0].spec_id):
            large = await self._storage.read_for_agents(read_spec, large_id) if large_id else None
            made = [
                _assignment(attempt, job, spec, settings, unconfirmed=attempt.id in unconfirmed)
                for job, attempt in group
                if (spec := job.spec or large)
            ]
            yield await self._with_secrets(made)

    async def _with_secrets(self, assignments: list[Assignment]) -> list[Assignment]:
        wanted = {a.attempt: (a.owner, a.spec.secrets) for a in assignments if a.spec and a.spec.secrets}
        if not wanted:
            return assignments
        revealed = await self._vault.reveal(set(wanted.values()))

        def given(assignment: Assignment) -> Assignment:
            if isinstance(found := revealed[wanted[assignment.attempt]], Withheld):
                return replace(assignment, withheld=found)
            return replace(assignment, secrets=found)

        return [given(each) if each.attempt in wanted else each for each in assignments]

    def _remember(self, entries: Sequence[SubmittedSpec], jobs: Mapping[str, Job]) -> None:
        specs = {
            seq: entry
            for entry in entries[:_MOST_RECENT]
            if entry.texts and len(entry.texts.spec) <= _RECENT_SPEC_LENGTH
            for seq in entry.seqs[:_MOST_RECENT]
        }
        for job in islice((job for job in jobs.values() if job.seq in specs), _MOST_RECENT):
            entry = specs[job.seq]
            copy = job.seq - entry.seqs[0] if job.links.copy is None else job.links.copy
            self._recent[job.id] = JobToRun(
                seq=job.seq, name=job.name, owner=job.owner, copy=copy, spec_id=entry.seqs[0], spec=entry.spec
            )
        while len(self._recent) > _MOST_RECENT:
            self._recent.popitem(last=False)

    async def _read_jobs(self, ids: Sequence[str]) -> dict[str, JobToRun]:
        self._wanted += ids
        if self._next_read is None:
            self._next_read = asyncio.create_task(self._read_wanted())
            # Every session that waits for it may end first, and asyncio would log its failure as unnoticed.
            self._next_read.add_done_callback(lambda read: read.cancelled() or read.exception())
        return await asyncio.shield(self._next_read)

    async def _read_wanted(self) -> dict[str, JobToRun]:
        ids, self._wanted, self._next_read = self._wanted, [], None
        return await self._storage.read_for_agents(jobs_to_run, ids)


def part_on(node: str, whole: Assignment, attempt: Attempt, *, unconfirmed: bool) -> Assignment:
    """Cuts an assignment down to the pods of one machine."""
    parts = attempt.parts
    peers = Peers(
        world_size=sum(pod.state is PodState.BOOKED for pod in whole.pods),
        address=parts.address,
        port=parts.port,
        running=attempt.running_at is not None,
    )
    return replace(
        whole,
        pods=tuple(pod for pod in whole.pods if pod.node == node),
        peers=peers if attempt.has_peers else None,
        launched=parts[node].running or unconfirmed,
    )


def _assignment(
    attempt: Attempt, job: JobToRun, spec: JobSpec, settings: Settings, *, unconfirmed: bool
) -> Assignment:
    pods = tuple([pod for pod in attempt.pods if pod.state is not PodState.GONE])
    used = {pod.flavor for pod in pods} if settings.flavors else ()
    limit, extension = attempt.terms.time_limit, 0.0
    if limit is not None and spec.time_limit is not None and limit > spec.time_limit:
        extension = limit - spec.time_limit
        spec = replace(spec, time_limit=limit)
    return Assignment(
        attempt=attempt.id,
        run=True,
        job=attempt.job,
        job_name=job.name,
        owner=job.owner,
        number=attempt.number,
        copy=job.copy,
        spec=spec_of_copy(spec, job.copy),
        extension=extension,
        pods=pods,
        tolerations={f.name: f.tolerations for f in settings.flavors if f.tolerations and f.name in used},
        # After a restore, an unconfirmed attempt may have run and ended since the backup, and its agent may
        # have forgotten it. It must not run again.
        launched=attempt.running_at is not None or unconfirmed,
    )
