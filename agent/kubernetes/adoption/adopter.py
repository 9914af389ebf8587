"""Runs adoption while the agent is connected: it hears of objects and jobs, and reconciles each."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Collection
from contextlib import AsyncExitStack
from itertools import islice
from typing import TYPE_CHECKING, NoReturn

import grpc

from agent.concurrency import race
from agent.kubernetes.adoption.queues import AdoptingQueues
from agent.kubernetes.adoption.watcher import Place, Seen, Watcher
from agent.kubernetes.adoption.webhook import WebhookOptions, serving
from agent.kubernetes.adoption.workloads import Workloads
from agent.kubernetes.api.client import ApiError, Unavailable
from agent.kubernetes.cache.cluster import ClusterCache
from dispatcher.api.adoption import ADOPTED_JOBS
from dispatcher.api.connection import Endpoint
from dispatcher.api.v1 import adoption_pb2 as pb
from dispatcher.api.v1.adoption_pb2_grpc import AdoptionServiceStub
from dispatcher.model.adoption import AdoptedJob

if TYPE_CHECKING:  # This class exists only in the type stubs.
    from dispatcher.api.v1.adoption_pb2_grpc import AdoptionServiceAsyncStub

log = logging.getLogger(__name__)

_IN_ROUND = 16  # The most new objects in one round, and the most that have jobs.
_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 60.0
_RECONNECT_SECONDS = 1.0


class Adopter:
    def __init__(
        self, cluster: str, cache: ClusterCache, namespace: str, job_namespaces: Collection[str]
    ) -> None:
        self._cluster = cluster
        self._cache = cache
        self._queues = AdoptingQueues(cache.client, namespace, job_namespaces)
        self._watcher = Watcher(cache, job_namespaces, self._seen)
        self._jobs: dict[Place, dict[str, AdoptedJob]] = {}  # By UID, until their endings have been shown.
        # The places to reconcile, in order. The objects that have no job are submitted in that order.
        self._new: dict[Place, None] = {}
        self._adopted: dict[Place, None] = {}
        self._retries: dict[Place, tuple[float, asyncio.TimerHandle]] = {}  # Each has its last pause.
        self._due = asyncio.Event()
        self._connected = False

    async def open(self, webhook: WebhookOptions | None, cleanup: AsyncExitStack) -> None:
        await self._queues.load()
        if webhook:
            await cleanup.enter_async_context(serving(webhook, self._queues))
        else:
            log.warning("there is no webhook, so pods of an unheld workload may start before it is suspended")
        cleanup.callback(asyncio.create_task(self._watcher.run()).cancel)

    async def serve(self, endpoint: Endpoint) -> NoReturn:
        """Runs until it is cancelled. No failure here may end the agent's stream."""
        logged = ""
        while True:
            try:
                await self._serve(endpoint)
            except Exception as error:
                if _describe(error) != logged:
                    log.warning("cannot adopt workloads, and still trying: %s", logged := _describe(error))
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _serve(self, endpoint: Endpoint) -> None:
        has_queues, has_jobs = asyncio.Event(), asyncio.Event()
        self._connected = True
        try:
            async with endpoint.async_channel() as channel:
                stub = AdoptionServiceStub(channel)
                workloads = Workloads(self._cluster, self._cache, self._queues, stub, endpoint)
                await race(
                    self._follow_queues(stub, endpoint, has_queues),
                    self._follow_jobs(stub, endpoint, has_jobs),
                    self._keep_reconciling(workloads, has_queues, has_jobs),
                )
        finally:
            self._connected = False
            for _, timer in self._retries.values():
                timer.cancel()
            self._jobs, self._new, self._adopted, self._retries = {}, {}, {}, {}

    async def _follow_queues(
        self, stub: AdoptionServiceAsyncStub, endpoint: Endpoint, heard: asyncio.Event
    ) -> None:
        request = pb.WatchAdoptingQueuesRequest(cluster=self._cluster)
        async for answer in stub.WatchAdoptingQueues(request, metadata=endpoint.metadata()):
            self._queues.set(answer.queues)
            await self._queues.save()
            for seen in self._watcher.all():
                self._seen(seen)
            heard.set()

    async def _follow_jobs(
        self, stub: AdoptionServiceAsyncStub, endpoint: Endpoint, heard: asyncio.Event
    ) -> None:
        request = pb.WatchAdoptedJobsRequest(cluster=self._cluster)
        async for answer in stub.WatchAdoptedJobs(request, metadata=endpoint.metadata()):
            for job in map(ADOPTED_JOBS.from_proto, answer.jobs):
                origin = job.origin
                if self._queues.serves(origin.namespace):
                    place = Place((origin.group, origin.kind), origin.namespace, origin.name)
                    self._jobs.setdefault(place, {})[origin.uid] = job
                    self._mark(place)
            if answer.caught_up:
                heard.set()

    def _seen(self, seen: Seen) -> None:
        place = seen.place
        if self._connected and (
            seen.ours or place in self._jobs or self._queues.adopts(place.namespace, seen.labelled)
        ):
            self._mark(place)

    def _mark(self, place: Place) -> None:
        if place in self._jobs:
            self._new.pop(place, None)
        (self._adopted if place in self._jobs else self._new)[place] = None
        self._due.set()

    async def _keep_reconciling(self, workloads: Workloads, *awaited: asyncio.Event) -> NoReturn:
        async def in_order(places: list[Place]) -> None:
            for place in places:
                await self._reconcile(workloads, place)

        for event in awaited:
            await event.wait()
        while True:
            await self._due.wait()
            new = _take(self._new)
            adopted = [place for place in _take(self._adopted) if place not in new]
            if not (self._new or self._adopted):
                self._due.clear()
            await asyncio.gather(in_order(new), *(self._reconcile(workloads, place) for place in adopted))

    async def _reconcile(self, workloads: Workloads, place: Place) -> None:
        # The jobs are taken before the object is read, so an object that is then missing was deleted.
        jobs, done = list(self._jobs.get(place, {}).values()), False
        pause, timer = self._retries.pop(place, (0.0, None))
        if timer:
            timer.cancel()
        try:
            if resource := self._watcher.resources.get(place.kind):
                done = await workloads.reconcile(resource, place.namespace, place.name, jobs)
        except Exception as error:
            # An object that has changed or gone meanwhile is simply read again.
            if pause < _LONGEST_PAUSE and not (isinstance(error, ApiError) and error.code in (404, 409)):
                expected = isinstance(error, ApiError | Unavailable | grpc.aio.AioRpcError)
                title = f"{place.kind[1]} {place.namespace}/{place.name}"
                log.warning("%s will be tried again: %s", title, _describe(error), exc_info=not expected)
        if not done:
            pause = min(2 * pause or _FIRST_PAUSE, _LONGEST_PAUSE)
            self._retries[place] = pause, asyncio.get_running_loop().call_later(pause, self._mark, place)
        elif jobs:
            for job in jobs:
                if job.state.final:
                    del self._jobs[place][job.origin.uid]
            if not self._jobs[place]:
                del self._jobs[place]


def _take(places: dict[Place, None]) -> list[Place]:
    taken = list(islice(places, _IN_ROUND))
    for place in taken:
        del places[place]
    return taken


def _describe(error: Exception) -> str:
    if isinstance(error, grpc.aio.AioRpcError):
        too_old = error.code() is grpc.StatusCode.UNIMPLEMENTED
        return "the dispatcher needs an upgrade" if too_old else error.details() or error.code().name
    return str(error) or type(error).__name__
