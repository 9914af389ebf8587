"""Keeps the warning events that explain why a pod was not created or has not started."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from agent.kubernetes.api.client import METADATA, ApiClient, ApiError
from agent.kubernetes.api.informer import Informer
from agent.kubernetes.api.refusals import INVALID_OBJECT, Refused, of_event
from agent.kubernetes.api.resources import EVENTS, JOBS, ApiResource
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.states import Reason

# Kubernetes and Volcano say FailedCreate. Kubeflow, KubeRay and JobSet have their own spellings.
_OBSTACLE = re.compile(
    r"Failed(To)?Create|CreationFailed|MPIJobFailed|ErrResource|FailedMount|FailedAttachVolume|"
    rf"FailedPrepareDynamicResources|FailedResourceClaimCreation|{INVALID_OBJECT.pattern}"
)
# The kinds that a workload's controller makes, and that make its pods in turn.
_MAKERS = {kind.kind: kind for kind in (JOBS, ApiResource("ray.io/v1", "RayCluster", "rayclusters"))}


@dataclass(frozen=True, slots=True)
class _Event:
    uid: str  # The UID, kind, namespace and name are those of the object that the event is about.
    kind: str
    namespace: str
    name: str
    time: str
    message: str
    refusal: Reason | None

    def __str__(self) -> str:
        return f"{self.kind} {self.name}: {self.message}"


class EventCache:
    def __init__(self, client: ApiClient, job_namespaces: Collection[str]) -> None:
        self.informers = [
            Informer(EVENTS, _trim, self._index, {"fieldSelector": "type=Warning"}, namespace=namespace)
            for namespace in job_namespaces or [""]
        ]
        self._client = client
        # Keyed by the UID of the object that the events are about.
        self._about: dict[str, set[_Event]] = {}
        self._jobs: dict[str, _Event] = {}  # An event of each of the `_MAKERS` that has any, by its UID.
        # The UIDs of each such Job's owners, once they have been looked up.
        self._owners: dict[str, set[str]] = {}

    def latest(self, uids: Iterable[str]) -> str:
        events = [event for uid in uids for event in self._about.get(uid, ())]
        last = max(events, key=lambda event: (event.time, event.message), default=None)
        return str(last or "")

    def refusal(self, uids: Iterable[str]) -> Refused | None:
        """Returns what one of those objects' controllers has said that it will never get past."""
        events = (event for uid in uids for event in self._about.get(uid, ()))
        return next((Refused(event.refusal, str(event)) for event in events if event.refusal), None)

    async def jobs_of(self, owners: Collection[str], namespaces: Collection[str]) -> list[str]:
        """Returns the UIDs of the owners' Jobs and RayClusters that have warnings."""
        nearby = [job for job in self._jobs.values() if job.namespace in namespaces and job.uid not in owners]
        for job in nearby:
            if job.uid not in self._owners:
                live = await self._find(job)
                same = live["metadata"] if live and live["metadata"]["uid"] == job.uid else {}
                self._owners[job.uid] = {owner["uid"] for owner in same.get("ownerReferences", ())}
        return [job.uid for job in nearby if self._owners.get(job.uid, set()).intersection(owners)]

    async def _find(self, maker: _Event) -> Json | None:
        try:
            return await self._client.find(_MAKERS[maker.kind].path(maker.namespace, maker.name), METADATA)
        except ApiError as error:
            if error.code != 403:  # The chart's `kinds` may leave out a kind that only other owners use.
                raise
            return None

    def _index(self, old: _Event | None, new: _Event | None) -> None:
        if new:
            self._about.setdefault(new.uid, set()).add(new)
            if new.kind in _MAKERS:
                self._jobs[new.uid] = new
        if old and (events := self._about.get(old.uid)):
            events.discard(old)
            if not events:
                for index in (self._about, self._jobs, self._owners):
                    index.pop(old.uid, None)


def _trim(event: Json) -> _Event | None:
    reason, message = event.get("reason", ""), event.get("message", "")
    if not _OBSTACLE.search(reason) or "spec warning" in message:  # The latter is advice from KubeRay.
        return None
    uid, kind, namespace, name = (
        event["involvedObject"].get(key, "") for key in ("uid", "kind", "namespace", "name")
    )
    time = event.get("lastTimestamp") or event.get("eventTime") or ""
    return _Event(
        uid=uid,
        kind=kind,
        namespace=namespace,
        name=name,
        time=time,
        message=message,
        refusal=of_event(reason, message),
    )
