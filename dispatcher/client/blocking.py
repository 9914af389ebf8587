"""The client whose calls block. `asynchronous` has the same for asyncio."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Self

import grpc

from dispatcher.api.connection import Endpoint, find_endpoints
from dispatcher.api.v1.tunnels_pb2 import TunnelFrame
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


class Client:
    """A connection to a dispatcher, which threads may share.

    What is left out comes from DISPATCHER_ADDRESS, DISPATCHER_TOKEN, DISPATCHER_CA and
    DISPATCHER_INSECURE. Without a token, it uses and renews what `dispatcher login` has saved.
    A call that reaches no dispatcher is repeated for `retry_for` seconds.
    A job is named by its id, its name or an earlier result, and lists of these will do too.
    """

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        token: str | None = None,
        *,
        ca: FilePath | None = None,
        insecure: bool | None = None,
        retry_for: float = 10,
    ) -> None:
        self._routes = Routes(with_login(find_endpoints(address, token, ca, insecure)), Endpoint.channel)
        self._retry_for = retry_for

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        for channel in self._routes.take_channels():
            channel.close()

    def submit(
        self, *jobs: JobSources, queue: str | None = None, priority: int | None = None, key: str | None = None
    ) -> Submission:
        """Submits specs, mappings in the form of a job file, and files: all of them, or none.

        `queue` and `priority` override the jobs' own. A repeated `key` returns its first submission.
        """
        with self._transport() as transport:
            return self._send(submitting.submit(jobs, queue, priority, key, transport))

    def upload(self, directory: FilePath) -> str:
        """Sends a folder now, as `submit` does, and returns an id that a job's `upload` may be."""
        from dispatcher.client.transfers import upload

        with self._transport() as transport:
            return upload(directory, transport)

    def download(self, job: JobRef, directory: FilePath | None = None) -> Download:
        """Writes the outputs that the job's pods saved last into a folder, by default one named after it."""
        from dispatcher.client.transfers import download

        with self._transport() as transport:
            return download(self.get(job), directory, transport)

    def preview_submit(
        self, *jobs: JobSources, queue: str | None = None, priority: int | None = None, key: str | None = None
    ) -> SubmissionPreview:
        """What `submit` would do now: where each job would start, or why not. It changes nothing."""
        return self._send(submitting.preview(jobs, queue, priority, key))

    def why(self, job: JobRef) -> Explanation:
        """Explains a job's state and, if it waits, what would let it start and when it should."""
        return self._send(job_calls.why(job))

    def get(self, job: JobRef) -> JobDetails:
        """One job, with its spec and its attempts."""
        return self._send(job_calls.get(job))

    def jobs(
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
        """Lists jobs, oldest first. `last` keeps only that many of the newest.

        It lists only live ones, unless `state`, `include_finished`, `since` or `last` is set.
        """
        return self._gather(
            job_calls.jobs(
                queue, state, labels, include_finished, limit, user=user, mine=mine, since=since, last=last
            )
        )

    def submitters(self, labels: Labels, *, include_finished: bool = False) -> list[str]:
        """The names of the people who have live jobs with these labels, or any with `include_finished`."""
        return self._send(job_calls.submitters(labels, include_finished))

    def watch(
        self, *jobs: JobRefs, labels: Labels = None, mine: bool = False, timeout: float | None = None
    ) -> Iterator[JobSummary]:
        """Yields each job as it stands, and again when it changes, until all are final."""
        return self._follow(self._watch(jobs, labels, mine, timeout))

    def wait(
        self, *jobs: JobRefs, labels: Labels = None, mine: bool = False, timeout: float | None = None
    ) -> list[JobSummary]:
        """Returns the jobs once all are final, whether or not they succeeded, or raises `Timeout`."""
        watch = self._watch(jobs, labels, mine, timeout)
        for _ in self._follow(watch):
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
    ) -> Iterator[LogChunk]:
        """Yields what the pods have written. With `follow`, it goes on until the job has ended.

        It begins with the latest attempt, or with `from_start` the first, unless one is chosen.
        """
        query = log_query(follow=follow, pod=pod, attempt=attempt, tail=tail, from_start=from_start)
        return self._read(LogReading(job, query, Retry(self._routes, self._retry_for)))

    def exec(
        self, job: JobRef, command: Sequence[str], *, pod: str | None = None, input: bytes | None = None
    ) -> ExecResult:
        """Runs a command in a pod of a running job, and returns once it has ended, with whatever code."""
        execution = Execution(job, command, pod, input, Retry(self._routes, self._retry_for))
        while execution.result is None:
            try:
                self._execute(execution)
            except grpc.RpcError as error:
                time.sleep(execution.pause_after(error))
        return execution.result

    def cancel(
        self, *jobs: JobRefs, labels: Labels = None, mine: bool = False, check: bool = True
    ) -> Changed:
        """Cancels each job that it can. Then it raises the first refusal, unless `check` is false."""
        return self._send(job_calls.cancel(jobs, labels, mine, check))

    def hold(self, *jobs: JobRefs, labels: Labels = None, mine: bool = False, check: bool = True) -> Changed:
        """Keeps waiting jobs from starting. Refusals are as for `cancel`."""
        return self._send(job_calls.hold(jobs, labels, mine, check))

    def release(
        self, *jobs: JobRefs, labels: Labels = None, mine: bool = False, check: bool = True
    ) -> Changed:
        """Lets held jobs start. Refusals are as for `cancel`."""
        return self._send(job_calls.release(jobs, labels, mine, check))

    def rerun(
        self,
        *jobs: JobRefs,
        labels: Labels = None,
        failed: bool = False,
        mine: bool = False,
        check: bool = True,
    ) -> Changed:
        """Runs finished jobs again, and those that their failure cancelled. Returns the new jobs.

        With `failed`, only jobs that have failed are chosen. Refusals are as for `cancel`.
        """
        return self._send(job_calls.rerun(jobs, labels, failed, mine, check))

    def sweep(
        self, sweep: JobRef, *, state: str | Iterable[str] = (), limit: int | None = None
    ) -> SweepSummary:
        """A sweep's counts by state, and its copies with their values. Give its name, its id or a copy."""
        pages = job_calls.sweep(sweep, state, limit)
        return pages.summary(self._gather(pages))

    def set_priority(
        self,
        *jobs: JobRefs | int,
        priority: int | None = None,
        labels: Labels = None,
        mine: bool = False,
        check: bool = True,
    ) -> Changed:
        """Sets live jobs' priority, given by keyword or as the last argument.

        Refusals are as for `cancel`.
        """
        return self._send(job_calls.set_priority(jobs, priority, labels, mine, check))

    def extend(
        self,
        *jobs: JobRefs | float,
        by: float | None = None,
        labels: Labels = None,
        mine: bool = False,
        check: bool = True,
    ) -> Changed:
        """Adds seconds to live jobs' time limits, given by keyword or as the last argument.

        Refusals are as for `cancel`.
        """
        return self._send(job_calls.extend(jobs, by, labels, mine, check))

    def queues(self) -> list[QueueStatus]:
        return self._send(fleet_calls.queues())

    def clusters(self) -> list[ClusterStatus]:
        return self._send(fleet_calls.clusters())

    def flavors(self) -> list[FlavorStatus]:
        """Every flavor with its nodes and their room, in the order in which nodes are matched."""
        return self._send(fleet_calls.flavors())

    def fleet(self) -> Fleet:
        """The whole configuration, which `apply` takes back unchanged."""
        return self._send(applying.fleet())

    def apply(self, fleet: FleetSource, *, prune: bool = False) -> Applied:
        """Replaces the entries that a fleet lists, all or none. `prune` deletes those that its lists lack."""
        return self._send(applying.apply(fleet, prune))

    def diff(self, fleet: FleetSource, *, prune: bool = False) -> Applied:
        """What `apply` would return, with every field that would change. It changes nothing."""
        return self._send(applying.diff(fleet, prune))

    def preview_apply(self, fleet: FleetSource, *, prune: bool = False) -> FleetPreview:
        """Like `diff`, and also what each queue would then deserve."""
        return self._send(applying.preview(fleet, prune))

    def delete_queue(self, name: str) -> None:
        self._send(fleet_calls.delete_queue(name))

    def delete_cluster(self, name: str, *, force: bool = False) -> None:
        """With `force`, a silent cluster's jobs are requeued. Any that still run there then run twice."""
        self._send(fleet_calls.delete_cluster(name, force))

    def delete_channel(self, name: str) -> None:
        self._send(fleet_calls.delete_channel(name))

    def delete_node(self, cluster: str, node: str, *, force: bool = False) -> None:
        """Deletes a node that has an agent of its own. `force` is as for `delete_cluster`."""
        self._send(fleet_calls.delete_node(cluster, node, force))

    def delete_flavor(self, name: str) -> None:
        self._send(fleet_calls.delete_flavor(name))

    def nodes(
        self, cluster: str | None = None, *, node: str | None = None, limit: int | None = None
    ) -> list[NodeStatus]:
        """Nodes with their room and jobs, and why they take none. `node` keeps only those of that name."""
        return self._gather(fleet_calls.nodes(cluster, node, limit))

    def cordon(self, cluster: str, *, node: str | None = None, gpu: Gpu = None, reason: str = "") -> None:
        """Sends no more jobs to a cluster, to one of its nodes, or to one GPU of a local cluster."""
        self._send(fleet_calls.cordon(cluster, node, gpu, reason))

    def uncordon(self, cluster: str, *, node: str | None = None, gpu: Gpu = None, reason: str = "") -> None:
        """Ends a cordon or a drain. For a node, it also ends a quarantine."""
        self._send(fleet_calls.uncordon(cluster, node, gpu, reason))

    def drain(
        self,
        cluster: str,
        *,
        deadline: float | None = None,
        node: str | None = None,
        gpu: Gpu = None,
        reason: str = "",
    ) -> None:
        """Cordons and returns at once. What is still there after `deadline` seconds is requeued."""
        self._send(fleet_calls.drain(cluster, deadline, node, gpu, reason))

    def recover(self) -> Recovery:
        """Accepts a database that was restored from a backup, and holds every waiting job for review."""
        return self._send(fleet_calls.recover())

    def audit(
        self,
        *,
        job: JobRef | None = None,
        queue: str | None = None,
        cluster: str | None = None,
        since: Time = None,
        until: Time = None,
        limit: int | None = None,
    ) -> list[Decision]:
        """Decisions, oldest first. `job` also finds those of which it was a victim."""
        return self._gather(
            history_calls.audit(job=job, queue=queue, cluster=cluster, since=since, until=until, limit=limit)
        )

    def top(
        self, job: JobRef | None = None, *, queue: str | None = None, cluster: str | None = None
    ) -> list[PodUse]:
        """What each running pod uses, beside its requests."""
        return self._send(job_calls.top(job, queue, cluster))

    def usage(self, by: str = "queue", *, since: Time = None, until: Time = None) -> UsageReport:
        """Resource-hours by `queue`, `user`, `cluster`, `flavor` or `label:KEY`."""
        return self._send(history_calls.usage(by, since, until))

    def export(self, *, since: Time = None, until: Time = None) -> str:
        """The fleet and its recorded jobs, as the text of a scenario file."""
        return self._send(history_calls.export(since, until))

    def set_secret(self, name: str, value: str) -> None:
        """Stores a secret of the caller's, for jobs that name it in `secrets`. No call returns it."""
        self._send(access_calls.set_secret(name, value))

    def secrets(self) -> list[SecretSummary]:
        return self._send(access_calls.secrets())

    def delete_secret(self, name: str) -> None:
        self._send(access_calls.delete_secret(name))

    def create_token(self, name: str, scope: Scope, *, expires: float | None = None) -> str:
        """Creates a token and returns its secret, which is never shown again. `expires` is in seconds."""
        return self._send(access_calls.create_token(name, scope, expires))

    def tokens(self) -> list[TokenSummary]:
        return self._send(access_calls.tokens())

    def revoke_token(self, name: str) -> None:
        self._send(access_calls.revoke_token(name))

    def whoami(self) -> Identity:
        return self._send(access_calls.whoami())

    def _transport(self) -> ClientTransport:
        from dispatcher.client.transfers import ClientTransport

        return ClientTransport(self._routes.endpoints, self._retry_for)

    def _send(self, call: Call[Result]) -> Result:
        if call.known_result is not None:
            return call.known_result
        retry = Retry(self._routes, self._retry_for)
        while True:
            try:
                answer = _open(call.start, retry) if call.streams else call.start(retry)
                return call.read(list(answer) if call.streams else answer)
            except grpc.RpcError as error:
                time.sleep(retry.pause_after(error, call.reword))

    def _gather(self, pages: Pages[Result]) -> list[Result]:
        while not pages.done:
            self._send(pages.call)
        return pages.items

    def _read(self, reading: LogReading) -> Iterator[LogChunk]:
        while True:
            stream = _open(reading.open)
            try:
                yield from filter(None, map(reading.read, stream))
                return
            except grpc.RpcError as error:
                time.sleep(reading.pause_after(error))
            finally:
                stream.cancel()

    def _execute(self, execution: Execution) -> None:
        outgoing: SimpleQueue[TunnelFrame | None] = SimpleQueue()
        outgoing.put(execution.first)
        stream = _open(execution.open, iter(outgoing.get, None))
        try:
            for frame in stream:
                for answer in execution.read(frame):
                    outgoing.put(answer)
                if execution.result:
                    return
        finally:
            stream.cancel()
            outgoing.put(None)

    def _watch(self, jobs: Sequence[JobRefs], labels: Labels, mine: bool, timeout: float | None) -> Watch:
        return Watch(job_calls.selection(jobs, labels, mine), timeout, Retry(self._routes, self._retry_for))

    def _follow(self, watch: Watch) -> Iterator[JobSummary]:
        while not watch.done:
            stream = _open(watch.open)
            try:
                for message in stream:
                    yield from watch.read(message)
                    watch.check_time()
            except grpc.RpcError as error:
                time.sleep(watch.pause_after(error))
            finally:
                stream.cancel()


def _open(start: Callable[..., Any], *arguments: object) -> Any:
    """Opens a stream on another thread, where Ctrl-C cannot interrupt it.

    gRPC counts a call before it starts the thread that serves it. An interrupt between the two would make
    the channel's later streams, and closing it, wait for ever.
    """
    with ThreadPoolExecutor(1) as opener:
        return opener.submit(start, *arguments).result()
