"""The backend whose pods run on a Kubernetes cluster."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Collection, Iterator, Sequence, Set
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NoReturn

from agent.backend import AgentRecord, Backend
from agent.kubernetes.adoption.adopter import Adopter
from agent.kubernetes.adoption.webhook import WebhookOptions
from agent.kubernetes.api import labels
from agent.kubernetes.api.client import ApiError, Unavailable, connect
from agent.kubernetes.attempts.attempt import KubernetesAttempt
from agent.kubernetes.cache.cluster import ClusterCache, Listeners
from agent.kubernetes.cache.pods import LivePod
from agent.kubernetes.files.pod_files import FileAccess
from agent.kubernetes.logs.source import AttemptLogs, KubernetesLogs
from agent.kubernetes.logs.streams import LogStreams
from agent.kubernetes.meter import KubernetesMeter
from agent.kubernetes.placeholder_pods import DEFAULT_PLACEHOLDER_IMAGE, PlaceholderPods
from agent.kubernetes.placeholders import Placeholders
from agent.kubernetes.records.attempt_record import AttemptRecord
from agent.kubernetes.records.config_maps import RecordConfigMaps
from agent.kubernetes.records.writer import RecordWriter
from agent.kubernetes.tunnels import KubernetesTunnels
from agent.view import ClusterView
from dispatcher.api.agents import Position
from dispatcher.model import specs
from dispatcher.model.errors import Conflict, Invalid
from dispatcher.model.features import FILES
from dispatcher.model.files import DEFAULT_FILES_IMAGE
from dispatcher.model.pools import NodeRequest
from dispatcher.model.reports import Assignment
from dispatcher.model.resources import NOTHING, Resources

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 5.0
_RETRY_SECONDS = 1.0
_ADVICE = {
    401: "give the agent valid credentials",
    403: "grant the agent what its Helm chart's roles grant",
    404: "create the namespace, or name another with --namespace",
}


class KubernetesBackend(Backend):
    kind = specs.Backend.KUBERNETES

    def __init__(
        self,
        cluster: str,
        kubeconfig: Path | None,
        namespace: str | None = None,
        job_namespaces: Collection[str] = (),
        heartbeat_file: Path | None = None,
        late_set_seconds: float = 30.0,
        *,
        adopt: bool = False,
        webhook: WebhookOptions | None = None,
        files_image: str = DEFAULT_FILES_IMAGE,
        placeholder_image: str | None = None,
    ) -> None:
        """With no `kubeconfig`, it serves the cluster that this process runs in.

        `KubernetesAttempt` explains `late_set_seconds`.
        """
        self._name = cluster
        self._kubeconfig = kubeconfig
        self._namespace = namespace
        self._job_namespaces = frozenset(job_namespaces)
        self._heartbeat_file = heartbeat_file
        self._adopts, self._webhook = adopt, webhook
        self._placeholder_image = placeholder_image or DEFAULT_PLACEHOLDER_IMAGE
        self._late_set_seconds = late_set_seconds
        self._files_image = files_image
        self._attempts: dict[str, KubernetesAttempt] = {}  # Keyed by the attempt's label.
        self._booked_on: dict[str, set[KubernetesAttempt]] = {}  # Keyed by node.
        self._unbooked: Set[str] = frozenset()
        self.logs = KubernetesLogs(self._logs_of)
        self.tunnels = self._tunnels = KubernetesTunnels(self._pods_of)
        self._cleanup = AsyncExitStack()

    @property
    def how_to_start_afresh(self) -> str:
        name, namespace = self._config_maps.agent_record_name, self._config_maps.namespace
        return f"delete the ConfigMap {name} in the namespace {namespace}"

    @property
    def features(self) -> frozenset[str]:
        """Files are moved by running commands in pods."""
        return super().features - (set() if self.tunnels else {FILES.name})

    async def open(self, view: ClusterView) -> AgentRecord:
        self._view = view
        if self._heartbeat_file:
            self._start_heartbeat(self._heartbeat_file)
        client = await connect(self._kubeconfig)
        self._cleanup.push_async_callback(client.close)
        self._config_maps = RecordConfigMaps(
            client=client, namespace=self._namespace or client.namespace, cluster=self._name
        )
        self._tunnels.client = client
        self._log_streams = LogStreams(client)
        self.meter = KubernetesMeter(client, self._own_pods)
        self._file_access = FileAccess(client, self.transfers, self._files_image)
        listeners = Listeners(
            bookings=self,
            attempt_changed=self._wake,
            node_changed=self._wake_those_on,
            pod_gone=self._pod_gone,
        )
        self._cache = ClusterCache(client, view, listeners, self._job_namespaces)
        self._cleanup.push_async_callback(self._cache.close)
        try:
            # The records are read first. A list of pods older than the records would make a launched pod look
            # lost.
            agent_record, recorded = await self._open_records()
            await self._cache.open()
            if self._adopts:
                adopter = Adopter(self._name, self._cache, self._config_maps.namespace, self._job_namespaces)
                await adopter.open(self._webhook, self._cleanup)
                self.adopt = adopter.serve
        except ApiError as error:
            raise Conflict(f"the cluster refused this agent: {error}; {_ADVICE[error.code]}") from None
        for attempt, record in recorded.items():
            self._take_up(attempt, record)
        self._cache.start_publishing()
        pods = PlaceholderPods(self._name, self._config_maps.namespace, self._placeholder_image)
        self._placeholders = Placeholders(client, view, pods)
        self._cleanup.push_async_callback(_end, asyncio.create_task(self._placeholders.run()))
        log.info(
            "watching %d node(s); records are in the namespace %s",
            len(view.nodes),
            self._config_maps.namespace,
        )
        return agent_record

    async def close(self) -> None:
        await asyncio.gather(*(attempt.close() for attempt in self._attempts.values()))
        await self._cleanup.aclose()

    async def save_position(self, seen: Position) -> None:
        if await self._config_maps.save_position(seen):
            log.warning("this agent's records were deleted, and are being written again")
            for attempt in self._attempts.values():
                attempt.write_record_again()

    async def run(self, assignment: Assignment) -> None:
        self._placeholders.note_booked(pod.node for pod in assignment.pods)
        attempt = self._attempt(assignment.attempt)
        self._leave_nodes(attempt)
        first = attempt.assignment is None
        attempt.run(assignment)
        if first:
            self._cache.recount(attempt.label)
        for pod in assignment.pods:
            self._booked_on.setdefault(pod.node, set()).add(attempt)

    async def stop(self, attempt: str) -> None:
        self._attempt(attempt).stop()

    async def forget(self, attempt: str) -> None:
        if known := self._attempts.pop(labels.encode(attempt), None):
            self._leave_nodes(known)
            await known.close()
        await self._config_maps.delete(attempt)

    def set_unbooked(self, attempts: Set[str]) -> None:
        changed, self._unbooked = self._unbooked ^ attempts, attempts
        for attempt in changed:
            self._cache.recount(labels.encode(attempt))

    def request_nodes(self, requests: Sequence[NodeRequest]) -> None:
        self._placeholders.request(requests)

    def doubt_node_requests(self) -> None:
        self._placeholders.doubt()

    def booked_for(self, pod: LivePod) -> Resources:
        attempt = self._attempts.get(pod.attempt)
        if attempt and attempt.id not in self._unbooked and pod.serial is not None and attempt.owns(pod):
            return attempt.booked_for(pod)
        return NOTHING

    def booked_on(self, node: str) -> Resources:
        return Resources.total((attempt.booked_on(node), 1) for attempt in self._booked_on.get(node, ()))

    async def _open_records(self) -> tuple[AgentRecord, dict[str, AttemptRecord]]:
        said = ""
        while True:
            try:
                return await self._config_maps.open()
            except (ApiError, Unavailable) as error:
                if isinstance(error, ApiError) and error.code in _ADVICE:
                    raise
                if str(error) != said:
                    log.warning("waiting for the cluster: %s", said := str(error))
            await asyncio.sleep(_RETRY_SECONDS)

    def _start_heartbeat(self, path: Path) -> None:
        async def beat() -> NoReturn:
            while True:
                await asyncio.sleep(_HEARTBEAT_SECONDS)
                await asyncio.to_thread(path.touch)

        try:
            path.touch()
        except OSError as error:
            raise Invalid("--heartbeat-file", f"cannot write {path}: {error.strerror}") from None
        self._cleanup.callback(asyncio.create_task(beat()).cancel)

    def _attempt(self, attempt: str) -> KubernetesAttempt:
        return self._attempts.get(labels.encode(attempt)) or self._take_up(attempt, AttemptRecord())

    def _own_pods(self) -> Iterator[tuple[str, LivePod]]:
        for attempt in self._attempts.values():
            yield from ((attempt.id, pod) for pod in self._cache.pods_of(attempt.label) if attempt.owns(pod))

    def _logs_of(self, attempt: str) -> AttemptLogs | None:
        known = self._attempts.get(labels.encode(attempt))
        return known.logs if known else None

    def _pods_of(self, attempt: str) -> list[LivePod]:
        known = self._attempts.get(labels.encode(attempt))
        return list(filter(known.owns, self._cache.pods_of(known.label))) if known else []

    def _take_up(self, id: str, record: AttemptRecord) -> KubernetesAttempt:
        writer = RecordWriter(self._config_maps, id, record)
        attempt = KubernetesAttempt(
            id,
            self._cache,
            self._log_streams,
            self._file_access,
            writer,
            self._view.set_report,
            self._late_set_seconds,
        )
        self._attempts[attempt.label] = attempt
        return attempt

    def _leave_nodes(self, attempt: KubernetesAttempt) -> None:
        for node in {pod.node for pod in attempt.assignment.pods} if attempt.assignment else ():
            self._booked_on[node].discard(attempt)
            if not self._booked_on[node]:
                del self._booked_on[node]

    def _wake(self, label: str) -> None:
        if attempt := self._attempts.get(label):
            attempt.changed.set()

    def _pod_gone(self, pod: LivePod) -> None:
        if attempt := self._attempts.get(pod.attempt):
            attempt.saw_last_of(pod)

    def _wake_those_on(self, node: str) -> None:
        for attempt in self._booked_on.get(node, ()):
            attempt.changed.set()


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
