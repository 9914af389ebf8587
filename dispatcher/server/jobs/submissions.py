"""Submits jobs. A submission is accepted whole or not at all, and only once for each key.

The jobs are given to the engine here, and the caller is answered once `leader/commit_loop.py` has
committed them.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Protocol
from weakref import WeakValueDictionary

from dispatcher.api.errors import LimitReached
from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.api.views import JobSummary
from dispatcher.model import limits
from dispatcher.model.changes import Changes
from dispatcher.model.checks import check_text, quoted
from dispatcher.model.errors import Conflict
from dispatcher.model.specs import Backend, JobSpec
from dispatcher.model.states import Reason
from dispatcher.server.auth.access import Caller
from dispatcher.server.files.uploads import Uploads
from dispatcher.server.jobs.intake import Prepared, checked_entries, new_jobs, prepare_specs, read_specs
from dispatcher.server.jobs.linking import Targets, changing_with, link, resolved_targets
from dispatcher.server.jobs.reasons import with_current_reasons
from dispatcher.server.leader.job_faults import JobFaults
from dispatcher.server.leader.leader import Leader
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.runtime.shielding import run_shielded
from dispatcher.store.queries.jobs import jobs_in
from dispatcher.store.queries.loading import cluster_backends
from dispatcher.store.queries.submission_keys import SubmissionKey, content_digest, find_key

MAX_KEY_BYTES = 256
_MAX_WARNINGS = 20
_OUR_PREFIX = "DISPATCHER_"
# A job that itself calls the dispatcher needs these, and no agent sets them.
_CLIENT_SETTINGS = {_OUR_PREFIX + name for name in ("ADDRESS", "TOKEN", "CA", "INSECURE", "HOME")}
_FEW_JOBS = 100  # Accepting more than this is bulk work, and waits for its turn.
_CYCLE_WAIT_SECONDS = 0.1  # how long the answer waits for the cycle, for each spec
_LONGEST_CYCLE_WAIT = 0.5


@dataclass(frozen=True, slots=True)
class SubmissionResult:
    jobs: list[JobSummary]
    warnings: list[str]


class JobWithReason(Protocol):
    """What warnings need to know of a job after its first cycle, whether real or a dry run."""

    @property
    def name(self) -> str: ...
    @property
    def reason(self) -> str | None: ...
    @property
    def message(self) -> str: ...


class Submissions:
    def __init__(self, leader: Leader, uploads: Uploads) -> None:
        self._uploads = uploads
        self._leader = leader
        self._key_locks: WeakValueDictionary[tuple[str, str], asyncio.Lock] = WeakValueDictionary()

    async def submit(self, caller: Caller, request: pb.SubmitJobsRequest) -> SubmissionResult:
        specs, digest = await read_request(request)
        behind = self._leader.loop.behind
        if request.key:
            # Shielded, so that if the caller hangs up the key stays locked until its commit, and a retry
            # finds it.
            seqs = await run_shielded(self._submit_once(caller, specs, key=request.key, digest=digest))
        else:
            seqs = await self.submit_specs(caller, specs)
        # Wait for the jobs' first cycle, unless a long cycle is already under way.
        if not behind:
            await self._leader.loop.cycle_finished(min(_CYCLE_WAIT_SECONDS * len(specs), _LONGEST_CYCLE_WAIT))
        jobs = await with_current_reasons(self._leader, await self._leader.storage.read(jobs_in, seqs))
        for queue in {job.queue for job in jobs}:
            # The key may have been used by an earlier token of the same name, which had other queues.
            caller.check_queue(queue)
        return SubmissionResult(jobs, await warnings_for(self._leader, specs, jobs))

    async def _submit_once(self, caller: Caller, specs: list[JobSpec], *, key: str, digest: str) -> range:
        async with self._key_locks.setdefault((caller.owner, key), asyncio.Lock()):
            earlier = await earlier_submission(self._leader, caller, key=key, digest=digest)
            return earlier or await self.submit_specs(caller, specs, key=key, digest=digest)

    async def submit_specs(
        self, caller: Caller, given: list[JobSpec], *, key: str = "", digest: str = ""
    ) -> range:
        """Returns the jobs' sequence numbers. The key is stored unchecked, so it must be new."""
        specs = await prepare_specs(self._leader, caller, given)
        async with self._uploads.for_submission(caller, [each.spec for each in specs]):
            return await self._commit(caller, specs, key=key, digest=digest)

    async def _commit(self, caller: Caller, specs: list[Prepared], *, key: str, digest: str) -> range:
        many = sum(each.spec.job_count for each in specs) > _FEW_JOBS
        async with (
            resolved_targets(self._leader, caller, [each.spec for each in specs]) as targets,
            changing_with(self._leader, targets.stored, many=many) as state,
        ):
            seqs = _accept(state, self._leader.job_faults, caller, specs, targets, self._leader.clock.now())
            if key:
                state.batch.keys.append(SubmissionKey(owner=caller.owner, key=key, digest=digest, seqs=seqs))
        await self._leader.committed()
        return seqs


async def read_request(request: pb.SubmitJobsRequest) -> tuple[list[JobSpec], str]:
    """Returns the specs as sent and their digest. It parses on a thread, so that other calls go on."""

    def read() -> tuple[list[JobSpec], str]:
        specs = read_specs(request.jobs)
        return specs, content_digest(specs) if request.key else ""

    check_text("key", request.key, MAX_KEY_BYTES)
    return await asyncio.to_thread(read)


async def earlier_submission(leader: Leader, caller: Caller, *, key: str, digest: str) -> range | None:
    """The sequence numbers of the jobs that were submitted with this key, or None if it is new."""
    earlier = await leader.storage.read(find_key, caller.owner, key)
    if earlier and earlier.digest != digest:
        raise Conflict(f"the key {quoted(key)} was used for other jobs; give these a key of their own")
    return earlier.seqs if earlier else None


async def warnings_for(leader: Leader, specs: Sequence[JobSpec], jobs: Sequence[JobWithReason]) -> list[str]:
    named = any(spec.clusters or spec.prefer_clusters for spec in specs)
    unfit = any(job.reason == Reason.NEVER_FITS for job in jobs)
    clusters = await leader.storage.read(cluster_backends) if named or unfit else {}
    pause = leader.pause
    awaiting_recovery = pause and pause.reason is Reason.AWAITING_RECOVERY
    warnings = [f"no job will start for now: {pause.message}"] if pause and awaiting_recovery else []
    if len(jobs) != sum(spec.job_count for spec in specs):
        return [*warnings, "this key was used before, and some of its jobs have finished and been pruned"]
    firsts = accumulate((spec.job_count for spec in specs), initial=0)
    await leader.pacer.map(
        lambda spec: warnings.extend(_warnings_about(spec, jobs[next(firsts)], clusters)), specs
    )
    if len(warnings) > _MAX_WARNINGS:
        warnings[_MAX_WARNINGS:] = [f"and {len(warnings) - _MAX_WARNINGS:,} more warnings"]
    return warnings


def _accept(
    state: LeaderState,
    faults: JobFaults,
    caller: Caller,
    specs: Sequence[Prepared],
    targets: Targets,
    now: float,
) -> range:
    """Gives the jobs to the engine, and returns their sequence numbers."""
    entries = checked_entries(state, caller, specs)
    seqs = range(entries[0].seqs.start, entries[-1].seqs.stop)
    check_waiting_limit(state, len(seqs), now)
    state.live_jobs_bound += len(seqs)
    jobs, aside = new_jobs(entries, caller, now), Changes()
    faults.screen(jobs, aside, now)
    state.engine.submit(jobs, now, link([entry.spec for entry in entries], jobs, targets))
    state.batch.changes.decisions += aside.decisions
    state.batch.entries += entries
    state.last_seq = seqs[-1]
    return seqs


def check_waiting_limit(state: LeaderState, jobs: int, now: float) -> None:
    # Counting the waiting jobs is too slow for every call, so it is done only when the bound is too high.
    if state.live_jobs_bound + jobs > limits.MAX_WAITING_JOBS:
        roots = [queue for queue in state.engine.queues(now) if not queue.spec.parent]
        waiting = sum(queue.waiting for queue in roots)
        if waiting + jobs > limits.MAX_WAITING_JOBS:
            raise LimitReached(
                f"{waiting:,} jobs are waiting, and the limit is {limits.MAX_WAITING_JOBS:,}; "
                "submit these when some have started, or cancel others"
            )
        state.live_jobs_bound = waiting + sum(queue.running for queue in roots)


def _warnings_about(spec: JobSpec, job: JobWithReason, clusters: Mapping[str, str | None]) -> Iterator[str]:
    name = spec.name if spec.is_sweep else job.name
    if job.reason == Reason.HELD:
        yield f"{name} does not run for now: {job.message}"
    if job.reason == Reason.DEPENDENCY_FAILED:
        yield f"{name} is cancelled at once: {job.message}"
    variables = chain(*(pods.env for pods in spec.pod_sets), spec.matrix.names if spec.matrix else ())
    for variable in sorted({each for each in variables if each.startswith(_OUR_PREFIX)} - _CLIENT_SETTINGS):
        yield (
            f"{name} sets {variable}, but the dispatcher sets such variables itself and overrides yours; "
            "to run one copy of a sweep again, use `dispatcher rerun`"
        )
    if job.reason == Reason.NEVER_FITS:
        yield f"{name} can never fit as things stand: {job.message}"
        if Backend.KUBERNETES not in clusters.values() and (cause := spec.why_kubernetes()):
            yield f"{name} needs a Kubernetes cluster: {cause}"
    for cluster in dict.fromkeys(spec.clusters + spec.prefer_clusters):
        if cluster not in clusters:
            yield f"{name} names the cluster {cluster!r}, which is not known; see `dispatcher clusters`"
    for pods in spec.pod_sets:
        if not (pods.command or pods.image or pods.template or spec.manifests):
            yield f"{name} has neither a command nor an image in {pods.name!r}, so no cluster can run it"
