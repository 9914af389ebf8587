"""The client for asyncio."""

# ruff: noqa: ASYNC109 (unlike `asyncio.timeout`, `timeout` raises an error that says how the jobs stand)

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Self

import grpc

from dispatcher.api.connection import Endpoint, find_endpoints
from dispatcher.api.views import JobDetails, JobSummary, Scope, TokenSummary
from dispatcher.client import calls, submitting
from dispatcher.client.calls import Call, FleetSource, JobRef, JobRefs, Labels, Pages, Result, Time
from dispatcher.client.files import FilePath
from dispatcher.client.results import Applied, Changed, Submission
from dispatcher.client.retrying import CALL_SECONDS, Retry, Routes
from dispatcher.client.submitting import JobSources
from dispatcher.client.watching import Watch
from dispatcher.model.decisions import Decision
from dispatcher.model.fleet import ClusterStatus, QueueStatus, Recovery


class AsyncClient:
    """`Client` for asyncio, with the same methods. Use it on one event loop."""

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        token: str | None = None,
        *,
        ca: FilePath | None = None,
        insecure: bool | None = None,
        retry_for: float = 10,
    ) -> None:
        self._routes = Routes(find_endpoints(address, token, ca, insecure), Endpoint.async_channel)
        self._retry_for = retry_for

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        for channel in self._routes.take_channels():
            await channel.close()

    async def submit(
        self, *jobs: JobSources, queue: str | None = None, priority: int | None = None, key: str | None = None
    ) -> Submission:
        return await self._send(await asyncio.to_thread(submitting.submit, jobs, queue, priority, key))

    async def get(self, job: JobRef) -> JobDetails:
        return await self._send(calls.get(job))

    async def jobs(
        self,
        *,
        queue: str | None = None,
        state: str | Iterable[str] = (),
        labels: Labels = None,
        include_finished: bool = False,
        limit: int | None = None,
    ) -> list[JobSummary]:
        return await self._gather(calls.jobs(queue, state, labels, include_finished, limit))

    def watch(
        self, *jobs: JobRefs, labels: Labels = None, timeout: float | None = None
    ) -> AsyncIterator[JobSummary]:
        return self._follow(self._watch(jobs, labels, timeout))

    async def wait(
        self, *jobs: JobRefs, labels: Labels = None, timeout: float | None = None
    ) -> list[JobSummary]:
        watch = self._watch(jobs, labels, timeout)
        async for _ in self._follow(watch):
            pass
        return watch.jobs

    async def cancel(self, *jobs: JobRefs, labels: Labels = None, check: bool = True) -> Changed:
        return await self._send(calls.cancel(jobs, labels, check))

    async def hold(self, *jobs: JobRefs, labels: Labels = None, check: bool = True) -> Changed:
        return await self._send(calls.hold(jobs, labels, check))

    async def release(self, *jobs: JobRefs, labels: Labels = None, check: bool = True) -> Changed:
        return await self._send(calls.release(jobs, labels, check))

    async def set_priority(
        self, *jobs: JobRefs | int, priority: int | None = None, labels: Labels = None, check: bool = True
    ) -> Changed:
        return await self._send(calls.set_priority(jobs, priority, labels, check))

    async def queues(self) -> list[QueueStatus]:
        return await self._send(calls.queues())

    async def clusters(self) -> list[ClusterStatus]:
        return await self._send(calls.clusters())

    async def apply(self, fleet: FleetSource) -> Applied:
        return await self._send(await asyncio.to_thread(calls.apply, fleet))

    async def delete_queue(self, name: str) -> None:
        await self._send(calls.delete_queue(name))

    async def delete_cluster(self, name: str) -> None:
        await self._send(calls.delete_cluster(name))

    async def cordon(self, cluster: str) -> None:
        await self._send(calls.cordon(cluster))

    async def uncordon(self, cluster: str) -> None:
        await self._send(calls.uncordon(cluster))

    async def drain(self, cluster: str, *, deadline: float | None = None) -> None:
        await self._send(calls.drain(cluster, deadline))

    async def recover(self) -> Recovery:
        return await self._send(calls.recover())

    async def audit(
        self,
        *,
        job: JobRef | None = None,
        queue: str | None = None,
        cluster: str | None = None,
        since: Time = None,
        until: Time = None,
        limit: int | None = None,
    ) -> list[Decision]:
        return await self._gather(calls.audit(job, queue, cluster, since, until, limit))

    async def create_token(self, name: str, scope: Scope) -> str:
        return await self._send(calls.create_token(name, scope))

    async def tokens(self) -> list[TokenSummary]:
        return await self._send(calls.tokens())

    async def revoke_token(self, name: str) -> None:
        await self._send(calls.revoke_token(name))

    async def _send(self, call: Call[Result]) -> Result:
        if call.foregone is not None:
            return call.foregone
        retry = Retry(self._routes, self._retry_for)
        while True:
            try:
                send = call.on(retry.channel)
                return call.read(
                    await send(call.request, metadata=retry.endpoint.metadata(), timeout=CALL_SECONDS)
                )
            except grpc.RpcError as error:
                await asyncio.sleep(retry.pause_after(error, call.reword))

    async def _gather(self, pages: Pages[Result]) -> list[Result]:
        while not pages.done:
            await self._send(pages.call)
        return pages.items

    def _watch(self, jobs: Sequence[JobRefs], labels: Labels, timeout: float | None) -> Watch:
        return Watch(calls.selection(jobs, labels), timeout, Retry(self._routes, self._retry_for))

    async def _follow(self, watch: Watch) -> AsyncIterator[JobSummary]:
        while not watch.done:
            stream = watch.open()
            try:
                async for message in stream:
                    for job in watch.read(message):
                        yield job
                    watch.check_time()
            except grpc.RpcError as error:
                await asyncio.sleep(watch.pause_after(error))
            finally:
                stream.cancel()
