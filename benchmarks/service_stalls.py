"""Stress cases, and the longest that another client's call waited during each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from benchmarks import workload
from benchmarks.figures import Figure, check
from benchmarks.service import Service, batches, serving, wait_until
from benchmarks.service_agents import Clusters
from benchmarks.service_lifecycles import run_to_the_end
from dispatcher.model.fleet import Fleet
from dispatcher.model.resources import MEMORY, Resources
from dispatcher.model.specs import JobSpec, PodSet

FLEET = Clusters(count=100, nodes_each=1_000)
MOST_SECONDS = 1


def reconnect(service: Service, fleet: Clusters) -> None:
    """Connects new agents all at once, each of which sends all of its nodes."""
    service.await_connected(0)
    with service.agents(fleet):
        check(service.value("SELECT count(*) FROM nodes") == fleet.count * fleet.nodes_each, "all are there")


def every_shape(service: Service, jobs: int) -> None:
    def reshaped(extra_bytes: int, spec: JobSpec) -> JobSpec:
        [pods] = spec.pod_sets
        return replace(spec, pod_sets=(replace(pods, requests=pods.requests + {MEMORY: extra_bytes}),))

    before, started = (service.value(f"SELECT count(*) FROM {table}") for table in ("terms", "attempts"))
    service.send(batches(map(reshaped, range(1, jobs + 1), workload.jobs()), jobs, size=jobs))
    check(service.value("SELECT count(*) FROM terms") == before + jobs, "every job has a shape of its own")
    wait_until(lambda: service.value("SELECT count(*) FROM attempts") > started + jobs // 10, "a tenth start")


def large_gang(service: Service, pods: int) -> None:
    gang = JobSpec("gang", (PodSet("main", pods, requests=Resources({"cpu": 4000}), command=("true",)),))
    run_to_the_end(service, batches([gang], 1))


def many_queues(service: Service, queues: int) -> None:
    service.client.apply(Fleet(queues=tuple(workload.queues(queues))))
    run_to_the_end(service, batches(workload.jobs(queues=queues), 2 * queues))
    check(len(service.client.queues()) > queues, "every queue is listed")


def longest_wait(service: Service, name: str, case: Callable[[], None]) -> Figure:
    with service.probed() as waits:
        case()
    result = f"longest wait {max(waits):.2f} s"
    return Figure(
        measure=name,
        result=result,
        against=f"{len(waits):,} calls",
        target=f"{MOST_SECONDS} s",
        met=max(waits) < MOST_SECONDS,
    )


def measure(fleet: Clusters = FLEET, shapes: int = 10_000) -> Iterator[Figure]:
    with serving() as service:
        with service.agents(fleet):
            yield longest_wait(service, "one gang of 5,000 pods", partial(large_gang, service, 5_000))
            yield longest_wait(service, "1,000 queues", partial(many_queues, service, 1_000))
        name = f"{fleet.count} agents reconnect, with {fleet.count * fleet.nodes_each:,} nodes"
        yield longest_wait(service, name, partial(reconnect, service, fleet))
        service.await_connected(0)
        with service.agents(fleet):
            name = f"one call of {shapes:,} jobs, each of another shape"
            yield longest_wait(service, name, partial(every_shape, service, shapes))
