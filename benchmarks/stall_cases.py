"""Heavy cases that must hold up no other client. Each checks that its work was done."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from benchmarks import workload
from benchmarks.figures import check
from benchmarks.service import Service, batches, wait_until
from benchmarks.service_agents import Clusters, UniformCluster
from benchmarks.service_lifecycles import run_to_the_end
from dispatcher.model.fleet import Fleet
from dispatcher.model.nodes import NodeFilter
from dispatcher.model.resources import CPU, GPU, MEMORY, Resources
from dispatcher.model.specs import JobSpec, PodSet

NINE_NODES = UniformCluster(count=1, nodes_each=9)
HOSTS = UniformCluster(count=1, nodes_each=500)
# Jobs on these nodes do not end by themselves.
RACKS = UniformCluster(count=1, nodes_each=1_000, runtime=1e9)

_SLOW_READ_SECONDS = 5


def _job(name: str, requests: dict[str, int], pods: int = 1, **fields: Any) -> JobSpec:
    return JobSpec(name, (PodSet("main", pods, requests=Resources(requests), command=("true",)),), **fields)


def _count(service: Service, rows: str) -> int:
    return int(service.value(f"SELECT count(*) FROM {rows}"))


def large_gang(service: Service, pods: int) -> None:
    run_to_the_end(service, batches([_job("gang", {CPU: 4000}, pods)], 1))


def many_queues(service: Service, queues: int) -> None:
    service.client.apply(Fleet(queues=tuple(workload.queues(queues))))
    run_to_the_end(service, batches(workload.jobs(queues=queues), 2 * queues))
    check(len(service.client.queues()) > queues, "every queue is listed")


def reconnect(service: Service, fleet: Clusters) -> None:
    """Connects new agents all at once, each of which sends all of its nodes."""
    service.await_connected(0)
    with service.agents(fleet):
        check(_count(service, "nodes") == fleet.count * fleet.nodes_each, "all are there")


def every_shape(service: Service, jobs: int) -> None:
    def reshaped(extra_bytes: int, spec: JobSpec) -> JobSpec:
        [pods] = spec.pod_sets
        return replace(spec, pod_sets=(replace(pods, requests=pods.requests + {MEMORY: extra_bytes}),))

    before, started = _count(service, "terms"), _count(service, "attempts")
    service.send(batches(map(reshaped, range(1, jobs + 1), workload.jobs()), jobs, size=jobs))
    check(_count(service, "terms") == before + jobs, "every job has a shape of its own")
    wait_until(lambda: _count(service, "attempts") > started + jobs // 10, "a tenth start")


def hard_gang(service: Service) -> None:
    """No node holds three of its pods, so it never starts. Small jobs come and go while it waits."""
    sets = tuple(
        PodSet(f"set-{cpus}", 3, requests=Resources({CPU: cpus * 1000}), command=("true",))
        for cpus in range(22, 29)
    )
    [gang] = service.client.submit(JobSpec("hard", sets, min_available=19))
    for _ in range(20):
        [small] = service.client.wait(service.client.submit(_job("small", {CPU: 1000})))
        check(small.state == "Succeeded", "small jobs run beside it")
    check(service.client.get(gang).state == "Pending", "the gang waits")


def pinned_jobs(service: Service, jobs: int) -> None:
    def pinned(index: int) -> JobSpec:
        spec, host = _job(f"pinned-{index}", {CPU: 64_000}), f"node-{index % HOSTS.nodes_each}"
        return replace(spec, pod_sets=(replace(spec.pod_sets[0], filter=NodeFilter((("host", host),))),))

    run_to_the_end(service, batches(map(pinned, range(jobs)), jobs))


def large_spec(service: Service, copies: int, kib: int) -> None:
    pods = PodSet("main", command=("echo", *["x" * 1024] * kib))
    run_to_the_end(service, batches([JobSpec("large", (pods,), copies=copies)], 1))


def preempt_in_racks(service: Service) -> None:
    service.client.submit(_job("small", {GPU: 8}, copies=RACKS.nodes_each))
    wait_until(lambda: _count(service, "jobs WHERE state = 'Running'") == RACKS.nodes_each, "all is full")
    service.client.submit(_job("pair", {GPU: 8}, 2, priority=5, copies=10, same_domain="rack"))
    wait_until(lambda: _count(service, "jobs WHERE priority = 5 AND state = 'Running'") == 10, "they run")


def halve_elastic_gang(service: Service) -> None:
    service.client.submit(_job("elastic", {GPU: 1}, 8 * RACKS.nodes_each, min_available=1))
    wait_until(lambda: _count(service, "jobs WHERE state = 'Running'"), "the gang runs")
    service.client.submit(_job("urgent", {GPU: 8}, RACKS.nodes_each // 2, priority=5))
    wait_until(lambda: _count(service, "decisions WHERE kind = 'shrink'"), "the gang shrinks")


def labelled_sweep(labels: int, copies: int) -> JobSpec:
    given = {f"label-{index}": f"value-{index}" for index in range(labels)}
    return _job("labelled", {CPU: 1000}, copies=copies, labels=given)


def many_labels(service: Service, labels: int, copies: int) -> None:
    """Submits, lists, cancels and awaits a sweep, each of whose jobs has all the labels."""
    client, sweep = service.client, {"sweep": "labelled"}
    for jobs in (
        client.submit(labelled_sweep(labels, copies)),
        client.jobs(labels=sweep),
        client.cancel(labels=sweep),
        client.wait(labels=sweep),
    ):
        check([len(job.labels) for job in jobs] == [labels + 1] * copies, "every job has every label")


def submit_sweep(service: Service, copies: int, calls: int) -> None:
    service.send(
        batches([_job("sweep", {CPU: 1000}, copies=copies // calls)] * calls, calls, size=1), at_once=1
    )


def cancel_sweep(service: Service, copies: int) -> None:
    check(len(service.client.cancel(labels={"sweep": "sweep"})) == copies, "every job is cancelled")
    check(not _count(service, "jobs WHERE live"), "no job is left")


def slow_reads(service: Service, readers: int) -> None:
    """Each reader goes through the sweep's history again and again, in the database and in the server."""

    def read(ends: float) -> None:
        while time.monotonic() < ends:
            check(not service.client.jobs(labels={"sweep": "sweep"}, state="Running"), "none of them runs")
            service.client.usage(by="label:sweep")

    with ThreadPoolExecutor(readers) as threads:
        list(threads.map(read, [time.monotonic() + _SLOW_READ_SECONDS] * readers))
