"""Reads pods' use of CPUs and memory from the cluster's metrics API, if it has one. That API has no GPUs."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterable

from agent.kubernetes.api import labels
from agent.kubernetes.api.client import WHOLE, ApiClient, ApiError, Unavailable
from agent.kubernetes.api.resources import ApiResource
from agent.kubernetes.cache.pods import LivePod
from dispatcher.formats.parsing.quantities import parse_quantity
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.measurements import Measurements, PodSample
from dispatcher.model.resources import CPU, MEMORY

log = logging.getLogger(__name__)

POD_METRICS = ApiResource(api_version="metrics.k8s.io/v1beta1", kind="PodMetrics", plural="pods")
_INTERVAL = 15.0  # This is how often metrics-server usually asks the kubelets.
_INTERVAL_WITHOUT_METRICS = 60.0


class KubernetesMeter:
    def __init__(self, client: ApiClient, own_pods: Callable[[], Iterable[tuple[str, LivePod]]]) -> None:
        """`own_pods` gives the agent's pods, each with its attempt's id."""
        self.interval = _INTERVAL
        self._client = client
        self._own_pods = own_pods
        self._last_at = time.monotonic()
        self._logged_problem = ""

    async def measure(self) -> Measurements:
        now = time.monotonic()
        seconds, self._last_at = min(now - self._last_at, 2 * _INTERVAL), now
        pods = {
            (pod.namespace, pod.name): (attempt, pod.serial)
            for attempt, pod in self._own_pods()
            if pod.running and pod.serial is not None
        }
        samples = []
        self.interval = _INTERVAL
        for namespace in sorted({namespace for namespace, _ in pods}):
            for item in await self._metrics_in(namespace):
                # A pod whose containers have not been measured yet is listed with none.
                if (found := pods.get((namespace, item["metadata"]["name"]))) and item.get("containers"):
                    cpu, memory = _total(item, CPU), _total(item, MEMORY)
                    samples.append(PodSample(found[0], found[1], seconds, cpu=cpu, memory=memory))
        return Measurements(tuple(samples))

    async def _metrics_in(self, namespace: str) -> list[Json]:
        query = {"labelSelector": labels.ATTEMPT}
        try:
            return (await self._client.get(POD_METRICS.path(namespace), WHOLE, query)).get("items") or []
        except (ApiError, Unavailable) as error:
            if isinstance(error, ApiError) and error.code == 404:
                self.interval = _INTERVAL_WITHOUT_METRICS
            if not self._logged_problem:
                self._logged_problem = str(error)
                log.info("pods' use is not measured while the metrics API does not answer: %s", error)
            return []


def _total(item: Json, resource: str) -> int:
    return sum(parse_quantity(resource, each["usage"].get(resource, 0)) for each in item["containers"])
