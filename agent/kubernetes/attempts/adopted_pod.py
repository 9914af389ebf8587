"""The attempt of an adopted pod. It creates nothing: it labels the user's own pod, which is then pinned."""

from __future__ import annotations

from collections.abc import Sequence

from agent.ending import Ending, disrupted
from agent.kubernetes.api import labels
from agent.kubernetes.api.client import ApiClient, ApiError
from agent.kubernetes.attempts import endings
from agent.kubernetes.cache.pods import LivePod, trim_pod
from agent.kubernetes.records.attempt_record import OwnedObject
from dispatcher.formats.manifests.options import is_queueing_mark
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.states import Outcome

_LABELS = (labels.ATTEMPT, labels.JOB, labels.SET)


class AdoptedPod:
    def __init__(self, client: ApiClient, label: str) -> None:
        self._client = client
        self._label = label
        self._last: LivePod | None = None
        self._interrupted = False  # It was seen being deleted before it had finished.

    def note(self, pod: LivePod) -> None:
        self._last = pod
        self._interrupted |= pod.deleting and not pod.finished

    async def claim(self, owned: OwnedObject, planned: Json) -> None:
        """Gives the pod the attempt's labels, and removes the gates of other queueing systems."""
        while (pod := await self._find(owned)) and _is_gated(pod) and not self._is_claimed(pod):
            gates = [gate["name"] for gate in pod["spec"]["schedulingGates"] if gate["name"] != labels.GATE]
            others = [{"name": name, "$patch": "delete"} for name in gates if is_queueing_mark(name)]
            ours = {key: labels.label(planned, key) for key in _LABELS}
            if await self._relabel(owned, pod, ours, {"schedulingGates": others} if others else {}):
                return

    async def ending(self, owned: OwnedObject, pods: Sequence[LivePod]) -> Ending | None:
        """A workflow engine may delete a pod as soon as it has finished, so its last state counts."""
        if pod := next((each for each in pods if each.uid == owned.uid), None):
            self.note(pod)
        elif live := await self._find(owned):
            if self._is_claimed(live) and (pod := trim_pod(live)):
                self.note(pod)
            elif _is_gated(live) and "deletionTimestamp" not in live["metadata"]:
                return None  # It is yet to be claimed.
            else:
                return Ending(Outcome.CANCELLED, None, f"{owned.title} is no longer held")
        last = self._last
        if last and last.disrupted and (last.deleting or last.finished or pod is None):
            return disrupted(f"pod {last.name} was evicted ({last.disrupted})")
        if last and last.finished and not self._interrupted and not (last.failed and last.deleting):
            status = {"phase": last.phase, "reason": last.reason}
            state = {"kind": "Pod", "metadata": {"name": last.name}, "status": status}
            return endings.of_objects([owned], [state], endings.pod_to_blame([last]))
        if pod is None or pod.deleting:
            return Ending(Outcome.CANCELLED, None, f"Pod {owned.namespace}/{owned.name} was deleted")
        return None

    async def release(self, owned: OwnedObject) -> bool:
        """Gives back a pod that has finished or never ran. Returns False if it must be deleted to stop it."""
        while (pod := await self._find(owned)) and self._is_claimed(pod):
            if not (_is_gated(pod) or pod["status"].get("phase") in ("Succeeded", "Failed")):
                return False
            if await self._relabel(owned, pod, dict.fromkeys(_LABELS), {}):
                break
        return True

    def _is_claimed(self, pod: Json) -> bool:
        return labels.label(pod, labels.ATTEMPT) == self._label

    async def _relabel(self, owned: OwnedObject, pod: Json, values: Json, spec: Json) -> bool:
        """Returns False if the pod has changed since it was read, since it may then have been let run."""
        metadata = {
            "resourceVersion": pod["metadata"]["resourceVersion"],
            "labels": values,
            "annotations": dict.fromkeys((labels.SERIAL, labels.POD)),
        }
        try:
            await self._client.patch(owned.path, {"metadata": metadata, "spec": spec})
        except ApiError as error:
            if error.code not in (404, 409):
                raise
            return False
        return True

    async def _find(self, owned: OwnedObject) -> Json | None:
        pod = await self._client.find(owned.path)
        return pod if pod and pod["metadata"]["uid"] == owned.uid else None


def _is_gated(pod: Json) -> bool:
    return any(gate["name"] == labels.GATE for gate in pod["spec"].get("schedulingGates", ()))
