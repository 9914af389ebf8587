"""Submits, follows and cancels jobs for the workloads that agents find in their clusters."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from weakref import WeakValueDictionary

from dispatcher.api.errors import Forbidden
from dispatcher.formats.manifests.adopted import adopted_spec, origin_of, queue_label
from dispatcher.formats.parsing.raw import parse_json
from dispatcher.model.adoption import AdoptedJob, Origin, RoleCounts
from dispatcher.model.aliases import adopting_queues
from dispatcher.model.changes import Changes
from dispatcher.model.checks import check_long_name, quoted
from dispatcher.model.errors import Invalid, NotFound
from dispatcher.model.job_checks import check_job_text
from dispatcher.model.owners import namespace_owner
from dispatcher.model.specs import JobSpec
from dispatcher.server.auth.access import namespace_caller
from dispatcher.server.jobs.submissions import Submissions
from dispatcher.server.jobs.watches import Watches
from dispatcher.server.leader.catalog import Catalog
from dispatcher.server.leader.copy_counts import CopyCounts
from dispatcher.server.leader.leader import Leader
from dispatcher.store.queries.adoptions import adopted_job, live_adopted_jobs


class Adoptions:
    def __init__(self, leader: Leader, submissions: Submissions, copy_counts: CopyCounts) -> None:
        self._copy_counts = copy_counts
        self._leader = leader
        self._submissions = submissions
        self._watches = Watches(leader)
        self._followers: list[Callable[[str, Origin], None]] = []
        self._locks: WeakValueDictionary[Origin, asyncio.Lock] = WeakValueDictionary()
        self._queues_changed = asyncio.Event()
        self._queues: tuple[Catalog | None, dict[str, str]] = None, {}
        leader.on_commit.append(self._on_commit)

    async def queues(self) -> AsyncIterator[dict[str, str]]:
        """Yields the adopting queues, now and whenever they change."""
        sent = None
        while True:
            changed = self._queues_changed
            if (queues := self._adopting_queues()) != sent:
                yield (sent := queues)
            await changed.wait()

    async def jobs(self, cluster: str) -> AsyncGenerator[tuple[list[AdoptedJob], bool], None]:
        """Yields the jobs from a cluster as they change, and whether all the live ones have been yielded."""
        origins: dict[str, Origin] = {}
        counts: dict[str, tuple[RoleCounts, ...]] = {}  # These outlast a job, until its ending is yielded.
        with self._watches.open(()) as watch:

            def refresh(job_id: str) -> None:
                if job_id in origins:
                    counts[job_id] = self._copy_counts.of_live_jobs.get(job_id) or counts.get(job_id, ())
                    watch.add(job_id)

            def follow(job_id: str, origin: Origin) -> None:
                if origin.cluster == cluster:
                    origins[job_id] = origin
                    refresh(job_id)

            self._copy_counts.on_change.append(refresh)
            self._followers.append(follow)  # This comes first, so that no job slips in after the query.
            try:
                for job_id, origin in (await self._leader.storage.read(live_adopted_jobs, cluster)).items():
                    follow(job_id, origin)
                yield [], watch.caught_up
                async for page in watch.pages(endless=True):
                    jobs = [
                        AdoptedJob(
                            origin=origins[job.id],
                            id=job.id,
                            state=job.state,
                            reason=job.reason or "",
                            message=job.message,
                            cluster=job.cluster or "",
                            counts=counts[job.id],
                        )
                        for job in page
                    ]
                    for job in jobs:
                        if not watch.follows(job.id):
                            del origins[job.id], counts[job.id]
                    yield jobs, watch.caught_up
            finally:
                self._followers.remove(follow)
                self._copy_counts.on_change.remove(refresh)

    async def adopt(self, origin: Origin, manifest: str) -> str:
        """Returns the id of the object's one job. The caller must shield it, or a retry could overtake it."""
        _check_origin(origin)
        read = self._leader.storage.read
        async with self._locks.setdefault(origin, asyncio.Lock()):
            if not (job_id := await read(adopted_job, origin)) and manifest:
                spec = await asyncio.to_thread(_job_for, origin, manifest, self._adopting_queues())
                caller = namespace_caller(origin.namespace, spec.queue)
                try:
                    await self._submissions.submit_specs(caller, [spec], key=origin.key)
                except Invalid as fault:
                    raise Invalid(fault.field.removeprefix("jobs[0]").lstrip("."), fault.problem) from None
                job_id = await read(adopted_job, origin)
        if not job_id:
            raise NotFound(f"the dispatcher has no job for {origin.title}")
        for follow in self._followers:
            follow(job_id, origin)
        return job_id

    async def cancel(self, origin: Origin) -> None:
        _check_origin(origin)
        job_id = await self._leader.storage.read(adopted_job, origin)
        with self._leader.changing() as state:
            if job_id and state.engine.job(job_id):
                actor, why = namespace_owner(origin.namespace), f"{origin.title} was deleted"
                state.engine.cancel(job_id, actor, self._leader.clock.now(), why)
        await self._leader.committed()

    def _adopting_queues(self) -> dict[str, str]:
        with self._leader.reading():  # After a fault, the catalog may lack a commit that seemed to fail.
            catalog = self._leader.catalog
        if self._queues[0] is not catalog:
            self._queues = catalog, adopting_queues(catalog.queues.values())
        return self._queues[1]

    def _on_commit(self, changes: Changes) -> None:
        if changes.queues:
            self._queues_changed.set()
            self._queues_changed = asyncio.Event()


def _check_origin(origin: Origin) -> None:
    for field in ("kind", "namespace", "name", "uid", *(["group"] if origin.group else [])):
        check_long_name(f"origin.{field}", getattr(origin, field))


def _job_for(origin: Origin, manifest: str, queues: dict[str, str]) -> JobSpec:
    check_job_text(len(manifest))
    obj = parse_json(manifest)
    if origin_of(origin.cluster, obj) != origin:
        raise Invalid("manifest", "is not the object that `origin` names")
    label = queue_label(obj)
    if (queue := queues.get(f"{origin.namespace}/{label}")) is None:
        raise Forbidden(
            f"no queue {quoted(label)} adopts from the namespace {origin.namespace}; "
            "ask an admin to set `adopt: true` there, and to list the namespace"
        )
    return adopted_spec(origin, obj, queue)
