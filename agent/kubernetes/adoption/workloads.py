"""Brings one object and its job into agreement. Every step may be repeated, so none needs a record."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import grpc

from agent.kubernetes.adoption import holds, statuses
from agent.kubernetes.adoption.queues import AdoptingQueues
from agent.kubernetes.adoption.status_patches import status_patch
from agent.kubernetes.adoption.statuses import Shown
from agent.kubernetes.api import labels
from agent.kubernetes.api.client import ApiError
from agent.kubernetes.api.resources import EVENTS, ApiResource
from agent.kubernetes.cache.cluster import ClusterCache
from dispatcher.api.adoption import ORIGINS
from dispatcher.api.connection import Endpoint
from dispatcher.api.v1 import adoption_pb2 as pb
from dispatcher.formats.manifests.adopted import origin_of, queue_label
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.adoption import AdoptedJob
from dispatcher.model.states import JobState, Reason

if TYPE_CHECKING:  # This class exists only in the type stubs.
    from dispatcher.api.v1.adoption_pb2_grpc import AdoptionServiceAsyncStub

log = logging.getLogger(__name__)

_CALL_SECONDS = 30.0
# A workload that was created unheld is suspended only while it is this young, since its work so far is lost.
_YOUNG = timedelta(minutes=5)
_REFUSALS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.FAILED_PRECONDITION,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
)


class Workloads:
    def __init__(
        self,
        cluster: str,
        cache: ClusterCache,
        queues: AdoptingQueues,
        stub: AdoptionServiceAsyncStub,
        endpoint: Endpoint,
    ) -> None:
        self._cluster = cluster
        self._cache = cache
        self._client = cache.client
        self._queues = queues
        self._stub = stub
        self._endpoint = endpoint
        # By path, the progress that was last written. It is written only once, so that the agent never fights
        # with an operator that is too old to heed `managedBy`.
        self._written: dict[str, tuple[str, Shown]] = {}

    async def reconcile(
        self, resource: ApiResource, namespace: str, name: str, jobs: Sequence[AdoptedJob]
    ) -> bool:
        """`jobs` are those of all objects that have had the name. Returns False if it must be done again."""
        obj = await self._read(resource, namespace, name)
        own = next((job for job in jobs if obj and job.origin.uid == obj["metadata"]["uid"]), None)
        for job in jobs:
            # A pod that was placed may have finished before it was deleted, which only its attempt can tell.
            has_attempt = job.origin.runs_in_place and job.state is not JobState.PENDING
            if job is not own and not (job.state.final or has_attempt):
                request = pb.CancelAdoptedJobRequest(origin=ORIGINS.to_proto(job.origin))
                await self._stub.CancelAdoptedJob(
                    request, metadata=self._endpoint.metadata(), timeout=_CALL_SECONDS
                )
        if obj is None or statuses.shows_ending(obj):
            self._written.pop(resource.path(namespace, name), None)
            return True
        if own:
            await self._show(resource, await self._suspended(resource, obj), statuses.of_job(own))
        elif statuses.noted(obj, statuses.JOB_ID):
            await self._find_job(resource, obj)
        elif holds.is_candidate(holds.kind_of(obj), obj) and not statuses.has_ended(obj):
            return await self._adopt(resource, obj)
        return True

    async def _read(self, resource: ApiResource, namespace: str, name: str) -> Json | None:
        """Only the API server's word that an object is gone may cancel its job, and never a cache's."""
        try:
            obj = await self._client.find(resource.path(namespace, name))
        except ApiError as error:
            # The agent loses its rights in a namespace that is deleted.
            if error.code == 403 and self._cache.offers.lacks_namespace(namespace):
                return None
            raise
        return obj if obj and "deletionTimestamp" not in obj["metadata"] else None

    async def _adopt(self, resource: ApiResource, obj: Json) -> bool:
        metadata = obj["metadata"]
        if not self._queues.adopts(metadata["namespace"], obj):
            if holds.is_held(obj) and (holds.is_managed(obj) or _is_marked(obj) or obj["kind"] == "Pod"):
                message = f"no queue {queue_label(obj)} adopts from this namespace, so it stays held"
                await self._show(resource, obj, Shown(statuses.REFUSED, statuses.REFUSED, message))
            return True
        if not holds.is_held(obj):
            if metadata.get("generation", 1) > 1 and obj["kind"] != "Pod":
                return True  # Someone has let it run, as Kueue does.
            if datetime.now(UTC) - datetime.fromisoformat(metadata["creationTimestamp"]) < _YOUNG:
                obj = await self._suspended(resource, obj)
        if not holds.is_held(obj):
            message = "it was not held when it was created, so it is not queued; create it again"
            await self._show(resource, obj, Shown(statuses.NOT_QUEUED, statuses.NOT_QUEUED, message))
        elif not holds.is_winding_down(obj):
            sent = {**obj, "metadata": {**obj["metadata"], "managedFields": None}, "status": None}
            try:
                await self._ask(obj, json.dumps(sent, ensure_ascii=False))
            except grpc.aio.AioRpcError as error:
                if error.code() not in _REFUSALS:
                    raise
                await self._show(
                    resource, obj, Shown(statuses.REFUSED, statuses.REFUSED, error.details() or "")
                )
                return False  # An admin may yet change the queue.
        return True

    async def _find_job(self, resource: ApiResource, obj: Json) -> None:
        """Has the dispatcher send a job that ended unseen. A job that it lacks may have run, so it fails."""
        try:
            await self._ask(obj, "")
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.NOT_FOUND:
                raise
            job = statuses.noted(obj, statuses.JOB_ID)
            message = f"the dispatcher no longer knows the job {job}, which may have run"
            await self._show(resource, obj, Shown(JobState.FAILED.value, Reason.LOST.value, message, job))

    async def _ask(self, obj: Json, manifest: str) -> None:
        request = pb.AdoptRequest(origin=ORIGINS.to_proto(origin_of(self._cluster, obj)), manifest=manifest)
        await self._stub.Adopt(request, metadata=self._endpoint.metadata(), timeout=_CALL_SECONDS)

    async def _suspended(self, resource: ApiResource, obj: Json) -> Json:
        if holds.is_held(obj) or statuses.has_ended(obj) or not (patch := holds.suspension(obj)):
            return obj
        log.info("suspending %s", origin_of(self._cluster, obj).title)
        version = {"resourceVersion": obj["metadata"]["resourceVersion"]}
        return await self._client.patched(_path(resource, obj), {**patch, "metadata": version})

    async def _show(self, resource: ApiResource, obj: Json, shown: Shown) -> None:
        """The annotations come last, since an object whose annotations show an ending is not read again."""
        metadata, path = obj["metadata"], _path(resource, obj)
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        progress = metadata["uid"], shown
        if self._written.get(path) != progress and (status := status_patch(obj, shown, now)):
            version = {"resourceVersion": metadata["resourceVersion"]}
            try:
                await self._client.patch(f"{path}/status", {"metadata": version, "status": status})
            except ApiError as error:
                if error.code != 422:
                    raise
                # Its schema would refuse this every time, and the annotations can still show the job.
                log.warning("cannot write the status of %s: %s", origin_of(self._cluster, obj).title, error)
        if shown.is_final:
            self._written.pop(path, None)
        else:
            self._written[path] = progress
        notes = shown.annotations(obj)
        if any(statuses.noted(obj, key) != (value or "") for key, value in notes.items()):
            await self._client.patch(path, {"metadata": {"uid": metadata["uid"], "annotations": notes}})
            await self._record_event(obj, shown, now)

    async def _record_event(self, obj: Json, shown: Shown, now: str) -> None:
        about = {key: obj["metadata"][key] for key in ("namespace", "name", "uid")}
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": f"{labels.slug(about['name'], 50)}-"},
            "involvedObject": {"apiVersion": obj["apiVersion"], "kind": obj["kind"], **about},
            "type": "Warning" if shown.is_warning else "Normal",
            "reason": shown.reason,
            "message": shown.text.removeprefix(f"{shown.reason}: "),
            "source": {"component": "dispatcher-agent"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._client.create(EVENTS.path(about["namespace"]), event)


def _path(resource: ApiResource, obj: Json) -> str:
    return resource.path(obj["metadata"]["namespace"], obj["metadata"]["name"])


def _is_marked(obj: Json) -> bool:
    return statuses.STATE in (obj["metadata"].get("annotations") or ())
