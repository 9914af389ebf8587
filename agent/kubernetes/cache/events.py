"""Keeps the warning events that explain why a pod was not created or has not started."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from agent.kubernetes.api.client import METADATA, ApiClient
from agent.kubernetes.api.informer import Informer
from agent.kubernetes.api.resources import EVENTS, JOBS
from dispatcher.formats.raw import Json

# Kubernetes and Volcano say FailedCreate. Kubeflow, KubeRay and JobSet have their own spellings.
_OBSTACLE = re.compile(r"Failed(To)?Create|CreationFailed|FailedMount|FailedAttachVolume")


@dataclass(frozen=True, slots=True)
class _Event:
    uid: str  # The UID, kind, namespace and name are those of the object that the event is about.
    kind: str
    namespace: str
    name: str
    time: str
    message: str


class EventCache:
    def __init__(self, client: ApiClient, job_namespaces: Collection[str]) -> None:
        self.informers = [
            Informer(EVENTS, _trim, self._index, {"fieldSelector": "type=Warning"}, namespace=namespace)
            for namespace in job_namespaces or [""]
        ]
        self._client = client
        # Keyed by the UID of the object that the events are about.
        self._about: dict[str, set[_Event]] = {}
        self._jobs: dict[str, _Event] = {}  # An event of each batch Job that has any, keyed by the Job's UID.
        # The UIDs of each such Job's owners, once they have been looked up.
        self._owners: dict[str, set[str]] = {}

    def latest(self, uids: Iterable[str]) -> str:
        events = [event for uid in uids for event in self._about.get(uid, ())]
        last = max(events, key=lambda event: (event.time, event.message), default=None)
        return f"{last.kind} {last.name}: {last.message}" if last else ""

    async def jobs_of(self, owners: Collection[str], namespaces: Collection[str]) -> list[str]:
        """Returns the UIDs of the owners' Jobs that have warnings. JobSet, MPIJob and RayJob make Jobs."""
        nearby = [job for job in self._jobs.values() if job.namespace in namespaces and job.uid not in owners]
        for job in nearby:
            if job.uid not in self._owners:
                live = await self._client.find(JOBS.path(job.namespace, job.name), METADATA)
                same = live["metadata"] if live and live["metadata"]["uid"] == job.uid else {}
                self._owners[job.uid] = {owner["uid"] for owner in same.get("ownerReferences", ())}
        return [job.uid for job in nearby if self._owners.get(job.uid, set()).intersection(owners)]

    def _index(self, old: _Event | None, new: _Event | None) -> None:
        if new:
            self._about.setdefault(new.uid, set()).add(new)
            if new.kind == JOBS.kind:
                self._jobs[new.uid] = new
        if old and (events := self._about.get(old.uid)):
            events.discard(old)
            if not events:
                for index in (self._about, self._jobs, self._owners):
                    index.pop(old.uid, None)


def _trim(event: Json) -> _Event | None:
    if not _OBSTACLE.search(event.get("reason", "")):
        return None
    uid, kind, namespace, name = (
        event["involvedObject"].get(key, "") for key in ("uid", "kind", "namespace", "name")
    )
    time = event.get("lastTimestamp") or event.get("eventTime") or ""
    return _Event(
        uid=uid, kind=kind, namespace=namespace, name=name, time=time, message=event.get("message", "")
    )
