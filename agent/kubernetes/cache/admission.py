"""Finds out whether the API server gives pods a toleration for each extended resource that they request.

No API says which admission plugins are on, so the agent asks for a dry run of such a pod.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Collection

from agent.kubernetes.api.client import ApiClient, ApiError
from agent.kubernetes.api.resources import PODS

log = logging.getLogger(__name__)

_SECONDS_VALID = 600.0
_MOST_TRIES = 3
_RESOURCE = "multicluster-dispatcher/probe"
# The pod passes the `restricted` level of Pod Security, and quotas that require requests and limits.
_CONTAINER = {
    "name": "probe",
    "image": "registry.k8s.io/pause:3.10",
    "resources": {"limits": {"cpu": "100m", "memory": "128Mi", _RESOURCE: "1"}},
    "securityContext": {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    },
}
_POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {"generateName": "dispatcher-probe-"},
    "spec": {"containers": [_CONTAINER]},
}


class TolerationProbe:
    def __init__(self, client: ApiClient, job_namespaces: Collection[str]) -> None:
        self._client = client
        self._namespaces = sorted(job_namespaces)[:_MOST_TRIES] or [client.namespace]
        self._answer = False
        self._asked_at: float | None = None

    async def adds_tolerations(self) -> bool:
        if self._asked_at is None or time.monotonic() - self._asked_at > _SECONDS_VALID:
            self._answer, self._asked_at = await self._ask(), time.monotonic()
        return self._answer

    async def _ask(self) -> bool:
        refusal = ""
        for namespace in self._namespaces:
            try:
                admitted = await self._client.dry_run(PODS.path(namespace), _POD)
            except ApiError as error:
                refusal = str(error)
            else:
                return any(each.get("key") == _RESOURCE for each in admitted["spec"].get("tolerations", ()))
        # If this is wrong, the scheduler refuses the node and says why. The opposite mistake would be silent.
        log.warning("assuming ExtendedResourceToleration, since a pod's dry run was refused: %s", refusal)
        return True
