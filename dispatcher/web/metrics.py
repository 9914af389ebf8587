"""Metrics for Prometheus. A label is only ever the name of a part of the fleet, or a fixed code."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from operator import attrgetter
from typing import TypeVar

from prometheus_client import Counter, Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from dispatcher.model.changes import Changes
from dispatcher.model.decisions import DecisionKind
from dispatcher.model.fleet import ClusterStatus, QueueStatus
from dispatcher.model.nodes import NodeId
from dispatcher.model.resources import CPU, NOTHING, Amounts
from dispatcher.model.states import JobState, Reason
from dispatcher.server import Server
from dispatcher.server.notifications.notifier import RESULTS
from dispatcher.store.queries.outbox import waiting_by_channel
from dispatcher.web.use_metrics import use_gauges

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_WAITS = (1, 10, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86_400, 7 * 86_400)
_DURATIONS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_EVICTIONS = (Reason.PREEMPTED, Reason.RECLAIMED, Reason.DRAINED, Reason.DISRUPTED)
_ENDINGS = tuple(state for state in JobState if state.final)

_Status = TypeVar("_Status")


class Metrics:
    def __init__(self, server: Server) -> None:
        self._server = server
        leader = self._leader = server.leader
        self._admissions = Counter("dispatcher_admissions", "Jobs given room", ["queue"], registry=None)
        self._evictions = Counter(
            "dispatcher_evictions", "Jobs evicted whole", ["queue", "reason"], registry=None
        )
        self._endings = Counter("dispatcher_endings", "Jobs finished", ["queue", "state"], registry=None)
        self._waits = Histogram(
            "dispatcher_wait_seconds",
            "From joining a queue to admission",
            ["queue"],
            buckets=_WAITS,
            registry=None,
        )
        self._durations = {
            step: Histogram(f"dispatcher_{step}_seconds", text, buckets=_DURATIONS, registry=None)
            for step, text in (("cycle", "One stretch of scheduling"), ("commit", "One commit of changes"))
        }
        leader.on_commit.append(self._count)
        leader.on_timing.append(lambda step, seconds: self._durations[step].observe(seconds))

    def render_health(self) -> bytes:
        """Renders only the health of this dispatcher, and so needs no token."""
        return generate_latest(_Collected(list(self._health())))

    async def render(self, visible: Collection[str] | None) -> bytes:
        """Renders all metrics, leaving out queues that are not in `visible`. None means every queue."""
        with self._leader.reading() as state:
            queues, clusters = state.engine.queues(self._leader.clock.now()), state.engine.clusters()
            awaiting_recovery = bool(state.mismatches)
            quarantined = sorted(state.engine.state.node_records.quarantined)
        families = [
            *self._health(),
            _flag("awaiting_recovery", "Scheduling waits for `recover`", awaiting_recovery),
            _quarantined_nodes(quarantined),
            *await self._notifications(),
        ]
        families += await asyncio.to_thread(
            use_gauges, self._server.monitor.latest.all(), queues, self._leader.clock.now()
        )
        return await asyncio.to_thread(self._text, families, queues, clusters, visible)

    async def _notifications(self) -> list[Metric]:
        channels = [channel.name for channel in self._leader.catalog.settings.channels]
        waiting = await self._leader.storage.read(waiting_by_channel) if channels else {}
        results = CounterMetricFamily(
            "dispatcher_notifications", "Tries to send a message, and drops", labels=["channel", "result"]
        )
        for labels in product(channels, RESULTS):
            results.add_metric(labels, self._server.notifier.results[labels])
        counts = {channel: waiting.get(channel, 0) for channel in channels}
        return [results, _gauge("channel", "waiting_messages", "Messages yet to be sent", counts, int)]

    def _text(
        self,
        families: list[Metric],
        queues: list[QueueStatus],
        clusters: list[ClusterStatus],
        visible: Collection[str] | None,
    ) -> bytes:
        shown = {status.spec.name for status in queues if visible is None or status.spec.name in visible}
        # A counter must be exported at zero first, or Prometheus would miss its first increase.
        for queue in shown:
            for counted, labels in self._series_of(queue):
                counted.labels(*labels)
        families += [*_queue_gauges(queues, clusters), *_cluster_gauges(clusters), *_pool_gauges(clusters)]
        for metric in (
            self._admissions,
            self._evictions,
            self._endings,
            self._waits,
            *self._durations.values(),
        ):
            families += metric.collect()
        for family in families:
            family.samples = [
                sample
                for sample in family.samples
                if not sample.name.endswith("_created")
                and ("queue" not in sample.labels or sample.labels["queue"] in shown)
            ]
        return generate_latest(_Collected(families))

    def _health(self) -> Iterator[Metric]:
        yield _flag("healthy", "It leads, and accepts changes", self._leader.healthy)
        yield _flag("standby", "Another dispatcher leads", self._leader.standing_by)
        yield _flag("wrong_key", "Secrets are encrypted with another key", self._server.vault.wrong_key)

    def _count(self, changes: Changes) -> None:
        for decision in changes.decisions:
            if decision.kind is DecisionKind.ADMIT:
                job = changes.jobs[decision.job or ""]
                self._admissions.labels(job.queue).inc()
                self._waits.labels(job.queue).observe(max(0, decision.time - job.waiting_since))
            elif decision.kind is DecisionKind.EVICT:
                self._evictions.labels(decision.queue, decision.reason).inc()
            elif decision.kind is DecisionKind.END:
                self._endings.labels(decision.queue, changes.jobs[decision.job or ""].state).inc()
        for queue, spec in changes.queues.items():
            if spec is None:
                for metric, labels in self._series_of(queue):
                    with suppress(KeyError):
                        metric.remove(*labels)

    def _series_of(self, queue: str) -> Iterator[tuple[Counter | Histogram, list[str]]]:
        yield from ((self._admissions, [queue]), (self._waits, [queue]))
        yield from ((self._evictions, [queue, reason]) for reason in _EVICTIONS)
        yield from ((self._endings, [queue, state]) for state in _ENDINGS)


@dataclass(frozen=True, eq=False)
class _Collected(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _flag(name: str, text: str, value: bool) -> Metric:
    return GaugeMetricFamily(f"dispatcher_{name}", text, value)


def _quarantined_nodes(nodes: list[NodeId]) -> Metric:
    """A node has a series only while it is quarantined, since a fleet may have very many nodes."""
    family = GaugeMetricFamily(
        "dispatcher_node_quarantined", "It failed work which runs well elsewhere", labels=["cluster", "node"]
    )
    for node in nodes:
        family.add_metric(node, 1)
    return family


def _queue_gauges(statuses: list[QueueStatus], clusters: list[ClusterStatus]) -> Iterator[Metric]:
    queues = {status.spec.name: status for status in statuses}
    # A job may name any resource, so only those that nodes and pools have become labels.
    of_pools = (pool.resources for status in clusters for pool in status.cluster.spec.pools)
    resources = sorted(set[str]().union(*(cluster.capacity for cluster in clusters), *of_pools))
    for name, text in (
        ("demand", "What its live jobs ask for"),
        ("deserved", "Its fair share"),
        ("allocated", "What it holds on connected, uncordoned clusters"),
    ):
        family = GaugeMetricFamily(f"dispatcher_queue_{name}", text, labels=["queue", "resource"])
        for queue, status in queues.items():
            _add_amounts(family, [queue], getattr(status, name), resources)
        yield family
        family = GaugeMetricFamily(
            f"dispatcher_queue_flavor_{name}",
            f"{text}, on one flavor",
            labels=["queue", "flavor", "resource"],
        )
        for queue, status in queues.items():
            for flavor, share in status.flavors.items():
                _add_amounts(family, [queue, flavor], getattr(share, name), resources)
        yield family
    yield _gauge("queue", "waiting_jobs", "Jobs that wait", queues, attrgetter("waiting"))
    yield _gauge("queue", "running_jobs", "Jobs that start, run or stop", queues, attrgetter("running"))


def _cluster_gauges(statuses: list[ClusterStatus]) -> Iterator[Metric]:
    clusters = {status.cluster.spec.name: status for status in statuses}
    rooms: tuple[tuple[str, str, Callable[[ClusterStatus], Amounts]], ...] = (
        ("capacity", "Allocatable, less other owners' use", attrgetter("capacity")),
        ("available", "Free for a job to take", attrgetter("available")),
        ("preemptable", "Held by preemptible jobs", lambda status: sum(status.preemptable.values(), NOTHING)),
    )
    for name, text, amounts in rooms:
        family = GaugeMetricFamily(f"dispatcher_cluster_{name}", text, labels=["cluster", "resource"])
        for cluster, status in clusters.items():
            _add_amounts(family, [cluster], amounts(status), status.capacity)
        yield family
    yield _gauge("cluster", "connected", "Its agent reports", clusters, attrgetter("connected"))
    yield _gauge("cluster", "cordoned", "It takes no new jobs", clusters, attrgetter("cluster.cordoned"))
    yield _gauge("cluster", "nodes", "Nodes that its agent last reported", clusters, attrgetter("nodes"))
    for name, text in (
        ("cordoned_nodes", "Nodes that are cordoned, or have a GPU that is"),
        ("quarantined_nodes", "Nodes that failed work which runs well elsewhere"),
        ("silent_nodes", "Nodes whose own agents are not connected"),
    ):
        yield _gauge("cluster", name, text, clusters, attrgetter(name))


def _pool_gauges(statuses: list[ClusterStatus]) -> Iterator[Metric]:
    for name, text, field in (
        ("nodes", "Its nodes that are there", "nodes"),
        ("max_nodes", "The most nodes that it may have", "max"),
        ("requested_nodes", "Nodes that it was asked for", "requested"),
        ("waiting_jobs", "Jobs that wait for those nodes", "jobs"),
    ):
        family = GaugeMetricFamily(f"dispatcher_pool_{name}", text, labels=["cluster", "pool"])
        for status in statuses:
            for pool in status.pools:
                family.add_metric([status.cluster.spec.name, pool.name], getattr(pool, field))
        yield family
    family = GaugeMetricFamily(
        "dispatcher_pool_timed_out", "Its nodes have lately not come in time", labels=["cluster", "pool"]
    )
    for cluster in (status.cluster for status in statuses):
        for spec in cluster.spec.pools:
            family.add_metric([cluster.spec.name, spec.name], spec.name in cluster.pool_timeouts)
    yield family


def _gauge(
    label: str, name: str, text: str, statuses: Mapping[str, _Status], read: Callable[[_Status], int]
) -> Metric:
    family = GaugeMetricFamily(f"dispatcher_{label}_{name}", text, labels=[label])
    for owner, status in statuses.items():
        family.add_metric([owner], read(status))
    return family


def _add_amounts(
    family: GaugeMetricFamily, labels: list[str], amounts: Amounts, resources: Collection[str]
) -> None:
    """Adds a sample for each resource, in Prometheus's base units: cores and bytes."""
    for resource in resources:
        family.add_metric([*labels, resource], amounts.get(resource, 0) / (1000 if resource == CPU else 1))
