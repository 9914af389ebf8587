"""The client for asyncio."""

# ruff: noqa: ASYNC109 (unlike `asyncio.timeout`, `timeout` raises an error that says how the jobs stand)

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import TYPE_CHECKING, Self

import grpc

from dispatcher.api.connection import Endpoint, find_endpoints
from dispatcher.api.tunnels import write_frame
from dispatcher.api.views import Identity, JobDetails, JobSummary, Scope, SweepSummary, TokenSummary
from dispatcher.client import applying, submitting
from dispatcher.client.applying import FleetSource
from dispatcher.client.calls import access_calls, fleet_calls, history_calls, job_calls
from dispatcher.client.calls.base import Call, Gpu, JobRef, JobRefs, Labels, Pages, Result, Time
from dispatcher.client.executing import Execution
from dispatcher.client.files import FilePath
from dispatcher.client.logins import with_login
from dispatcher.client.reading import LogReading, log_query
from dispatcher.client.results import Applied, Changed, Download, ExecResult, FleetPreview, Submission
from dispatcher.client.retrying import Retry, Routes
from dispatcher.client.submitting import JobSources
from dispatcher.client.tunnels import Tunnels
from dispatcher.client.watching import Watch
from dispatcher.model.accounting import UsageReport
from dispatcher.model.decisions import Decision
from dispatcher.model.explanations import Explanation, SubmissionPreview
from dispatcher.model.fleet import ClusterStatus, FlavorStatus, Fleet, QueueStatus, Recovery
from dispatcher.model.logs import LogChunk
from dispatcher.model.measurements import PodUse
from dispatcher.model.node_records import NodeStatus
from dispatcher.model.secrets import SecretSummary

if TYPE_CHECKING:  # Most commands move no files, so that code is loaded only when it is used.
    from dispatcher.client.transfers import ClientTransport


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
        self._routes = Routes(
            with_login(find_endpoints(address, token, ca, insecure)), Endpoint.async_channel
        )
        self._retry_for = retry_for
        self._tunnels = Tunnels(self._routes, retry_for)  # The commands use it. It is not public.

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
        with self._transport() as transport:
            call = await asyncio.to_thread(submitting.submit, jobs, queue, priority, key, transport)
        return await self._send(call)

    async def upload(self, directory: FilePath) -> str:
        from dispatcher.client.transfers import upload

        with self._transport() as transport:
            return await asyncio.to_thread(upload, directory, transport)

    async def download(self, job: JobRef, directory: FilePath | None = None) -> Download:
        from dispatcher.client.transfers import download

        with self._transport() as transport:
            return await asyncio.to_thread(download, await self.get(job), directory, transport)

    async def preview_submit(
        self, *jobs: JobSources, queue: str | None = None, priority: int | None = None, key: str | None = None
    ) -> SubmissionPreview:
        return await self._send(await asyncio.to_thread(submitting.preview, jobs, queue, priority, key))

    async def why(self, job: JobRef) -> Explanation:
        return await self._send(job_calls.why(job))

    async def get(self, job: JobRef) -> JobDetails:
        return await self._send(job_calls.get(job))

    async def jobs(
        self,
        *,
        queue: str | None = None,
        state: str | Iterable[str] = (),
        labels: Labels = None,
        include_finished: bool = False,
        limit: int | None = None,
        user: str | None = None,
        mine: bool = False,
        since: Time = None,
        last: int | None = None,
    ) -> list[JobSummary]:
        return await self._gather(
            job_calls.jobs(
                queue, state, labels, include_finished, limit, user=user, mine=mine, since=since, last=last
            )
        )

    async def submitters(self, labels: Labels, *, include_finished: bool = False) -> list[str]:
        return await self._send(job_calls.submitters(labels, include_finished))

    def watch(
        self, *jobs: JobRefs, labels: Labels = None, mine: bool = False, timeout: float | None = None
    ) -> AsyncIterator[JobSummary]:
        return self._follow(self._watch(jobs, labels, mine, timeout))

    async def wait(
        self, *jobs: JobRefs, labels: Labels = None, mine: bool = False, timeout: float | None = None
    ) -> list[JobSummary]:
        watch = self._watch(jobs, labels, mine, timeout)
        async for _ in self._follow(watch):
            pass
        return watch.jobs

    def logs(
        self,
        job: JobRef,
        *,
        follow: bool = False,
        pod: str | None = None,
        attempt: int | None = None,
        tail: int | None = None,
        from_start: bool = False,
    ) -> AsyncIterator[LogChunk]:
        query = log_query(follow=follow, pod=pod, attempt=attempt, tail=tail, from_start=from_start)
        return self._read(LogReading(job, query, Retry(self._routes, self._retry_for)))

    async def exec(
        self, job: JobRef, command: Sequence[str], *, pod: str | None = None, input: bytes | None = None
    ) -> ExecResult:
        execution = Execution(job, command, pod, input, Retry(self._routes, self._retry_for))
        while execution.result is None:
            try:
                await self._execute(execution)
            except grpc.RpcError as error:
                await asyncio.sleep(execution.pause_after(error))
        return execution.result

    async def cancel(
        self, *jobs: JobRefs, labels: Labels = None, mine: bool = False, check: bool = True
    ) -> Changed:
        return await self._send(job_calls.cancel(jobs, labels, mine, check))

    async def hold(
        self, *jobs: JobRefs, labels: Labels = None, mine: bool = False, check: bool = True
    ) -> Changed:
        return await self._send(job_calls.hold(jobs, labels, mine, check))

    async def release(
        self, *jobs: JobRefs, labels: Labels = None, mine: bool = False, check: bool = True
    ) -> Changed:
        return await self._send(job_calls.release(jobs, labels, mine, check))

    async def rerun(
        self,
        *jobs: JobRefs,
        labels: Labels = None,
        failed: bool = False,
        mine: bool = False,
        check: bool = True,
    ) -> Changed:
        return await self._send(job_calls.rerun(jobs, labels, failed, mine, check))

    async def sweep(
        self, sweep: JobRef, *, state: str | Iterable[str] = (), limit: int | None = None
    ) -> SweepSummary:
        pages = job_calls.sweep(sweep, state, limit)
        return pages.summary(await self._gather(pages))

    async def set_priority(
        self,
        *jobs: JobRefs | int,
        priority: int | None = None,
        labels: Labels = None,
        mine: bool = False,
        check: bool = True,
    ) -> Changed:
        return await self._send(job_calls.set_priority(jobs, priority, labels, mine, check))

    async def extend(
        self,
        *jobs: JobRefs | float,
        by: float | None = None,
        labels: Labels = None,
        mine: bool = False,
        check: bool = True,
    ) -> Changed:
        return await self._send(job_calls.extend(jobs, by, labels, mine, check))

    async def queues(self) -> list[QueueStatus]:
        return await self._send(fleet_calls.queues())

    async def clusters(self) -> list[ClusterStatus]:
        return await self._send(fleet_calls.clusters())

    async def flavors(self) -> list[FlavorStatus]:
        return await self._send(fleet_calls.flavors())

    async def fleet(self) -> Fleet:
        return await self._send(applying.fleet())

    async def apply(self, fleet: FleetSource, *, prune: bool = False) -> Applied:
        return await self._send(await asyncio.to_thread(applying.apply, fleet, prune))

    async def diff(self, fleet: FleetSource, *, prune: bool = False) -> Applied:
        return await self._send(await asyncio.to_thread(applying.diff, fleet, prune))

    async def preview_apply(self, fleet: FleetSource, *, prune: bool = False) -> FleetPreview:
        return await self._send(await asyncio.to_thread(applying.preview, fleet, prune))

    async def delete_queue(self, name: str) -> None:
        await self._send(fleet_calls.delete_queue(name))

    async def delete_cluster(self, name: str, *, force: bool = False) -> None:
        """With `force`, a silent cluster's jobs are requeued. Any that still run there then run twice."""
        await self._send(fleet_calls.delete_cluster(name, force))

    async def delete_channel(self, name: str) -> None:
        await self._send(fleet_calls.delete_channel(name))

    async def delete_node(self, cluster: str, node: str, *, force: bool = False) -> None:
        """Deletes a node that has an agent of its own. `force` is as for `delete_cluster`."""
        await self._send(fleet_calls.delete_node(cluster, node, force))

    async def delete_flavor(self, name: str) -> None:
        await self._send(fleet_calls.delete_flavor(name))

    async def nodes(
        self, cluster: str | None = None, *, node: str | None = None, limit: int | None = None
    ) -> list[NodeStatus]:
        return await self._gather(fleet_calls.nodes(cluster, node, limit))

    async def cordon(
        self, cluster: str, *, node: str | None = None, gpu: Gpu = None, reason: str = ""
    ) -> None:
        await self._send(fleet_calls.cordon(cluster, node, gpu, reason))

    async def uncordon(
        self, cluster: str, *, node: str | None = None, gpu: Gpu = None, reason: str = ""
    ) -> None:
        await self._send(fleet_calls.uncordon(cluster, node, gpu, reason))

    async def drain(
        self,
        cluster: str,
        *,
        deadline: float | None = None,
        node: str | None = None,
        gpu: Gpu = None,
        reason: str = "",
    ) -> None:
        await self._send(fleet_calls.drain(cluster, deadline, node, gpu, reason))

    async def recover(self) -> Recovery:
        return await self._send(fleet_calls.recover())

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
        return await self._gather(
            history_calls.audit(job=job, queue=queue, cluster=cluster, since=since, until=until, limit=limit)
        )

    async def top(
        self, job: JobRef | None = None, *, queue: str | None = None, cluster: str | None = None
    ) -> list[PodUse]:
        return await self._send(job_calls.top(job, queue, cluster))

    async def usage(self, by: str = "queue", *, since: Time = None, until: Time = None) -> UsageReport:
        return await self._send(history_calls.usage(by, since, until))

    async def export(self, *, since: Time = None, until: Time = None) -> str:
        return await self._send(history_calls.export(since, until))

    async def set_secret(self, name: str, value: str) -> None:
        await self._send(access_calls.set_secret(name, value))

    async def secrets(self) -> list[SecretSummary]:
        return await self._send(access_calls.secrets())

    async def delete_secret(self, name: str) -> None:
        await self._send(access_calls.delete_secret(name))

    async def create_token(self, name: str, scope: Scope, *, expires: float | None = None) -> str:
        return await self._send(access_calls.create_token(name, scope, expires))

    async def tokens(self) -> list[TokenSummary]:
        return await self._send(access_calls.tokens())

    async def revoke_token(self, name: str) -> None:
        await self._send(access_calls.revoke_token(name))

    async def whoami(self) -> Identity:
        return await self._send(access_calls.whoami())

    def _transport(self) -> ClientTransport:
        from dispatcher.client.transfers import ClientTransport

        return ClientTransport(self._routes.endpoints, self._retry_for)

    async def _send(self, call: Call[Result]) -> Result:
        if call.known_result is not None:
            return call.known_result
        retry = Retry(self._routes, self._retry_for)
        while True:
            await self._routes.renew_login()
            try:
                answer = call.start(retry)
                return call.read([message async for message in answer] if call.streams else await answer)
            except grpc.RpcError as error:
                await asyncio.sleep(retry.pause_after(error, call.reword))

    async def _gather(self, pages: Pages[Result]) -> list[Result]:
        while not pages.done:
            await self._send(pages.call)
        return pages.items

    async def _read(self, reading: LogReading) -> AsyncIterator[LogChunk]:
        while True:
            await self._routes.renew_login()
            stream = reading.open()
            try:
                async for message in stream:
                    if chunk := reading.read(message):
                        yield chunk
                return
            except grpc.RpcError as error:
                await asyncio.sleep(reading.pause_after(error))
            finally:
                stream.cancel()

    async def _execute(self, execution: Execution) -> None:
        await self._routes.renew_login()
        stream = execution.open()
        try:
            await write_frame(stream, execution.first)
            async for frame in stream:
                for answer in execution.read(frame):
                    await write_frame(stream, answer)
                if execution.result:
                    return
        finally:
            stream.cancel()

    def _watch(self, jobs: Sequence[JobRefs], labels: Labels, mine: bool, timeout: float | None) -> Watch:
        return Watch(job_calls.selection(jobs, labels, mine), timeout, Retry(self._routes, self._retry_for))

    async def _follow(self, watch: Watch) -> AsyncIterator[JobSummary]:
        while not watch.done:
            await self._routes.renew_login()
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
