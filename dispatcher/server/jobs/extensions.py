"""Lengthens jobs' time limits, once for each key. It reads from their specs what the engine cannot know."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.api.values import read_duration
from dispatcher.api.views import JobResult
from dispatcher.formats.manifests.plan import native_template, plan
from dispatcher.formats.parsing.raw import Field
from dispatcher.model.checks import check_duration, check_text
from dispatcher.model.errors import Conflict
from dispatcher.model.specs import Backend, JobSpec
from dispatcher.model.states import AttemptState
from dispatcher.model.wording import duration_text
from dispatcher.scheduling import Engine
from dispatcher.scheduling.actions.extend import Extension
from dispatcher.server.auth.access import Caller
from dispatcher.server.jobs.changes import change_jobs
from dispatcher.server.leader.leader import Leader
from dispatcher.store.queries.assignments import jobs_to_run, read_spec
from dispatcher.store.queries.audit import changed_by_request

_MAX_KEY_BYTES = 256
_JOBS_IN_PART = 50  # Fewer than for other changes, since each running job may take a forecast.


class _Deadlines(NamedTuple):
    """The `activeDeadlineSeconds` in a job's spec."""

    of_objects: bool = False
    fixed_kind: str = ""  # The kind of an object whose deadline cannot change once it exists.
    of_pods: float = math.inf  # The shortest in a job file's templates, whose pods last as long as the job.


class Extensions:
    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._key_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def extend(self, caller: Caller, request: pb.ExtendJobsRequest) -> list[JobResult]:
        seconds = read_duration(request, "by", 0)
        check_duration("by", seconds, zero=False)
        check_text("key", request.key, _MAX_KEY_BYTES)
        if not request.key:
            return await self._extend(caller, request.selection, seconds, None, set())
        key = f"{caller.owner} {request.key}"
        async with self._key_locks.setdefault(key, asyncio.Lock()):
            await self._leader.committed()  # A commit of an earlier call may have only seemed to fail.
            done = await self._leader.storage.read(changed_by_request, key)
            return await self._extend(caller, request.selection, seconds, key, done)

    async def _extend(
        self, caller: Caller, selection: pb.Selection, seconds: float, key: str | None, done: set[str]
    ) -> list[JobResult]:
        deadlines: dict[str, _Deadlines] = {}

        async def prepare(ids: Sequence[str]) -> None:
            with self._leader.reading() as state:
                jobs = filter(None, map(state.engine.job, ids))
                on_kubernetes = [job.id for job in jobs if job.terms.gang.backend is Backend.KUBERNETES]
            if on_kubernetes:
                deadlines.update(await self._leader.storage.read(_read_deadlines, on_kubernetes))

        def change(engine: Engine, job_id: str, actor: str, now: float) -> None:
            if job_id not in done:
                own = deadlines.get(job_id, _Deadlines())
                _check_deadlines(engine, job_id, own, seconds)
                engine.extend(job_id, Extension(seconds, actor, key, own.of_objects), now)

        return await change_jobs(self._leader, caller, selection, change, None, prepare, _JOBS_IN_PART)


def _check_deadlines(engine: Engine, job_id: str, deadlines: _Deadlines, seconds: float) -> None:
    job, allocation = engine.job(job_id), engine.state.allocation_of.get(job_id)
    if job is None or job.terms.time_limit is None:
        return
    if deadlines.of_pods < job.terms.time_limit + seconds:
        raise Conflict(
            f"job {job_id} has a pod template whose activeDeadlineSeconds would still end it after "
            f"{duration_text(deadlines.of_pods)}; submit it again with only a timeLimit"
        )
    started = allocation and allocation.attempt.state in (AttemptState.STARTING, AttemptState.RUNNING)
    if started and deadlines.fixed_kind:
        raise Conflict(
            f"job {job_id} has started, and Kubernetes does not let a {deadlines.fixed_kind}'s "
            "activeDeadlineSeconds grow; next time use the annotation multicluster-dispatcher/time-limit"
        )


def _read_deadlines(connection: Connection, ids: Sequence[str]) -> dict[str, _Deadlines]:
    jobs = jobs_to_run(connection, ids)
    by_spec = {
        spec_id: _deadlines_of(spec)
        for spec_id, small in {job.spec_id: job.spec for job in jobs.values()}.items()
        if (spec := small or read_spec(connection, spec_id))
    }
    return {job_id: by_spec[job.spec_id] for job_id, job in jobs.items() if job.spec_id in by_spec}


def _deadlines_of(spec: JobSpec) -> _Deadlines:
    if spec.manifests:
        kinds = [each.kind for each in plan(spec).objects if each.kind and each.deadlines()]
        return _Deadlines(bool(kinds), next((kind.name for kind in kinds if kind.fixed_deadline), ""))
    templates = (Field(native_template(pods)) for pods in spec.pod_sets if pods.template)
    given = (template.at("spec.activeDeadlineSeconds").value for template in templates)
    return _Deadlines(of_pods=min((each for each in given if type(each) is int), default=math.inf))
