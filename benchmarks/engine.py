"""The engine alone, with its audit: placing pods, and planning a preemption."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from statistics import median

from benchmarks import kube_scheduler, workload
from benchmarks.engine_driver import EngineDriver
from benchmarks.figures import Figure, check
from dispatcher.model.resources import CPU, GPU, Resources
from dispatcher.model.specs import JobSpec, PodSet
from dispatcher.server.runtime.gc_tuning import freezing_new_objects

NODES, PODS = 1_000, 3_000
ROUNDS = 3
PREEMPTIONS = 30


def jobs_with(pods: int) -> list[JobSpec]:
    """Returns mixed jobs with that many pods in all. Half need GPUs, and `PODS` pods fit on `NODES` nodes."""
    specs = []
    for spec in workload.jobs():
        if spec.pod_sets[0].count <= pods:
            specs.append(spec)
            pods -= spec.pod_sets[0].count
        if not pods:
            break
    return specs


def seconds_for_each_pod(clusters: int) -> float:
    """Times a submission until its changes are ready to commit, on a fleet that has just connected."""
    with freezing_new_objects():
        driver = EngineDriver(clusters=clusters, nodes_in_each=NODES, queues=workload.queues())
    seconds, changes = driver.cycle(submit=driver.jobs(jobs_with(PODS)))
    check(sum(len(attempt.pods) for attempt in changes.attempts.values()) == PODS, "every pod was placed")
    driver.engine.validate()
    return seconds / PODS


def placing() -> Iterator[Figure]:
    small, large = (median(seconds_for_each_pod(clusters) for _ in range(ROUNDS)) for clusters in (1, 100))
    pods = [pods.requests for spec in jobs_with(PODS) for pods in spec.pod_sets for _ in range(pods.count)]
    theirs = kube_scheduler.seconds_for_each_pod(workload.nodes(NODES), pods)
    yield Figure(
        measure=f"placing a pod: {NODES:,} nodes, {PODS:,} pods",
        result=f"{small * 1e6:,.0f} µs",
        against=f"{theirs / small:.1f} times quicker than kube-scheduler's {theirs * 1e6:,.0f} µs",
        target="20 times",
        met=theirs / small >= 20,
    )
    yield Figure(
        measure=f"placing a pod: {100 * NODES:,} nodes in 100 clusters",
        result=f"{large * 1e6:,.0f} µs",
        against=f"{large / small:.1f} times the time on {NODES:,} nodes",
        target="5 times",
        met=large / small <= 5,
    )


def preempting(clusters: int) -> Figure:
    """Fills the fleet, and then times the preemption for each of a series of gangs of higher priority."""
    specs = workload.jobs()
    with freezing_new_objects():
        driver = EngineDriver(clusters=clusters, nodes_in_each=10_000 // clusters, queues=workload.queues())
        driver.fill(specs)
        driver.fill(spec for spec in specs if GPU not in spec.pod_sets[0].requests)
    gang = PodSet("main", 8, requests=Resources({CPU: 8000, GPU: 1}), command=("true",))
    times = []
    for spec in islice(specs, PREEMPTIONS):
        seconds, changes = driver.cycle(submit=driver.jobs([replace(spec, pod_sets=(gang,), priority=10)]))
        times += [seconds for decision in changes.decisions if decision.victims]
        driver.settle()
    check(len(times) > PREEMPTIONS / 2, "the gangs preempted")
    driver.engine.validate()
    name = f"a preemption for a gang of 8: 10,000 full nodes in {clusters} clusters"
    result = f"{median(times) * 1000:.0f} ms; slowest of {len(times)}, {max(times) * 1000:.0f} ms"
    return Figure(measure=name, result=result, against="", target="50 ms", met=median(times) <= 0.05)


def measure() -> Iterator[Figure]:
    yield from placing()
    yield preempting(clusters=10)
