"""The queues that adopt, as the dispatcher last named them.

They are kept in a ConfigMap. So the webhook knows them while the dispatcher is down, and the chart's
admission policy while the agent is.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

from agent.kubernetes.api.client import ApiClient
from agent.kubernetes.api.resources import CONFIG_MAPS
from dispatcher.formats.manifests.adopted import queue_label
from dispatcher.formats.parsing.raw import Json

CONFIG_MAP = "dispatcher-adopting-queues"
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


class AdoptingQueues:
    def __init__(self, client: ApiClient, namespace: str, job_namespaces: Collection[str]) -> None:
        self._client = client
        self._namespace = namespace
        self._job_namespaces = job_namespaces
        self._queues: dict[str, str] = {}  # By `NAMESPACE.LABEL`, since a ConfigMap's key has no slash.
        self._stored: dict[str, str] | None = None

    def adopts(self, namespace: str, obj: Json) -> bool:
        return self.serves(namespace) and f"{namespace}.{queue_label(obj)}" in self._queues

    def serves(self, namespace: str) -> bool:
        return not self._job_namespaces or namespace in self._job_namespaces

    async def load(self) -> None:
        stored = await self._client.find(CONFIG_MAPS.path(self._namespace, CONFIG_MAP))
        self._stored = None if stored is None else stored.get("data") or {}
        self._queues = self._stored or {}

    def set(self, queues: Mapping[str, str]) -> None:
        names = ((*name.split("/", 1), queue) for name, queue in queues.items())
        self._queues = {
            f"{namespace}.{label}": queue
            for namespace, label, queue in names
            if self.serves(namespace) and _LABEL_VALUE.fullmatch(label)
        }

    async def save(self) -> None:
        if (queues := self._queues) == self._stored:
            return
        path = CONFIG_MAPS.path(self._namespace, CONFIG_MAP)
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONFIG_MAP}, "data": queues}
        if await self._client.find(path):
            await self._client.replace(path, body)
        else:
            await self._client.create(CONFIG_MAPS.path(self._namespace), body)
        self._stored = queues
