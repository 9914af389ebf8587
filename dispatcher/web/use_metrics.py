"""The metrics of what each queue's pods use. They have at most three series for each queue."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from prometheus_client import Metric
from prometheus_client.core import GaugeMetricFamily

from dispatcher.model.fleet import QueueStatus
from dispatcher.model.resources import CPU
from dispatcher.server.measurements.latest import Reading


def use_gauges(readings: Iterable[Reading], queues: Iterable[QueueStatus], now: float) -> list[Metric]:
    """A queue has no series for a resource that is not measured, since 0 would say that it is idle."""
    parents = {queue.spec.name: queue.spec.parent for queue in queues}
    used: defaultdict[tuple[str, str], float] = defaultdict(float)
    requested: defaultdict[tuple[str, str], float] = defaultdict(float)
    for reading in (reading for reading in readings if reading.is_fresh(now)):
        queue, amounts = reading.queue, reading.sample.used()
        while queue in parents:
            for resource, amount in amounts.items():
                used[queue, resource] += amount
                requested[queue, resource] += reading.requests[resource]
            queue = parents[queue]
    return [
        _gauge("used", "What its running pods use, where that is measured", used),
        _gauge("measured", "What those same pods asked for", requested),
    ]


def _gauge(name: str, text: str, amounts: dict[tuple[str, str], float]) -> Metric:
    family = GaugeMetricFamily(f"dispatcher_queue_{name}", text, labels=["queue", "resource"])
    for (queue, resource), amount in sorted(amounts.items()):
        family.add_metric([queue, resource], amount / (1000 if resource == CPU else 1))
    return family
