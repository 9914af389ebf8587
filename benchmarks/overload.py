"""An overloaded fleet with short jobs, beside the released code: the engine's admissions, and `simulate`."""

from __future__ import annotations

import gc
import heapq
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import fmean

from benchmarks import released, workload
from benchmarks.engine_driver import EngineDriver
from benchmarks.figures import Figure, check
from dispatcher.model.resources import CPU, GPU, Resources
from dispatcher.model.states import AttemptState

WAITING, RUNNING = 100_000, 12_000  # Somewhat fewer than `RUNNING` jobs fill the fleet.
MEAN_RUNTIME = 300
SETTLING, MEASURED = 10, 20  # seconds of the engine's time, with a cycle in each
SIMULATED_JOBS, SIMULATED_QUEUES = 2_000, 20


def admissions_a_second() -> float:
    """Returns the jobs that start for each second of the engine's processor time, once the fleet is full."""
    gc.disable()  # The service keeps its jobs out of the collector's sight.
    rng, driver = random.Random(0), EngineDriver(clusters=10, nodes_in_each=200, queues=workload.queues())
    specs = (replace(spec, time_limit=2 * MEAN_RUNTIME + 60) for spec in workload.jobs())
    arriving = driver.jobs(islice(specs, WAITING + RUNNING))
    ends: list[tuple[float, str]] = []  # a heap
    seconds, starts = 0.0, 0
    for step in range(SETTLING + MEASURED):
        ending = driver.victims
        while ends and ends[0][0] <= driver.now:
            if (attempt := driver.live.get(heapq.heappop(ends)[1])) and not attempt.outcome:
                ending.append(attempt)
        took, changes = driver.cycle(submit=arriving, end=ending)
        started = [each for each in changes.attempts.values() if each.state is AttemptState.STARTING]
        for attempt in started:
            heapq.heappush(ends, (driver.now + rng.uniform(0, 2 * MEAN_RUNTIME), attempt.id))
        arriving = []
        if step >= SETTLING:
            seconds, starts = seconds + took, starts + len(started)
    clusters = driver.engine.clusters()
    for name in (CPU, GPU):
        free, whole = sum(c.available[name] for c in clusters), sum(c.capacity[name] for c in clusters)
        check(free < 0.03 * whole, f"the fleet's {name} was in use")
    check(len(driver.engine.state.jobs) - len(driver.live) > 0.98 * WAITING, f"{WAITING:,} jobs waited")
    return starts / seconds


def _as_in_a_file(amounts: Resources) -> dict[str, object]:
    return {name: f"{amount}m" if name == CPU else amount for name, amount in amounts.items()}


def scenario() -> dict[str, object]:
    """All jobs arrive at once on four small clusters, which take about two hours to work through them."""
    rng = random.Random(0)
    nodes = [
        [
            {"name": node.name, "resources": _as_in_a_file(node.allocatable)}
            for node in workload.nodes(24, seed)
        ]
        for seed in range(4)
    ]
    specs = (spec for spec in workload.jobs(queues=SIMULATED_QUEUES) if spec.pod_sets[0].count <= 32)
    return {
        "clusters": [{"name": f"cluster-{number}", "nodes": some} for number, some in enumerate(nodes)],
        "queues": [
            {"name": queue.name, "weight": queue.weight} for queue in workload.queues(SIMULATED_QUEUES)
        ],
        "jobs": [
            {
                "name": spec.name,
                "queue": spec.queue,
                "runtime": rng.randint(60, 2 * MEAN_RUNTIME - 60),
                "podSets": [
                    {"name": pods.name, "count": pods.count, "requests": _as_in_a_file(pods.requests)}
                    for pods in spec.pod_sets
                ],
            }
            for spec in islice(specs, SIMULATED_JOBS)
        ],
    }


def simulated() -> tuple[float, float, int]:
    """Runs the command. Returns its processor time, the jobs' mean delay, and the number of evictions."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "scenario.json").write_text(json.dumps(scenario()))
        output = subprocess.check_output(
            [sys.executable, "-m", "dispatcher", "simulate", "scenario.json", "-o", "json"],
            cwd=folder,
            env={**os.environ, "PYTHONPATH": str(released.PACKAGES)},
        )
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    attempts = [job["attempts"] for job in json.loads(output)["jobs"] if job["attempts"]]
    check(len(attempts) > 0.99 * SIMULATED_JOBS, "the jobs ran")
    check(all(each[-1]["outcome"] == "succeeded" for each in attempts), "every job that started succeeded")
    delay = fmean(each[-1]["start"] for each in attempts)
    return used.ru_utime + used.ru_stime, delay, sum(len(each) - 1 for each in attempts)


def measure() -> Iterator[Figure]:
    ours, theirs = released.on_today(admissions_a_second), released.on_release(admissions_a_second)
    yield Figure(
        measure=f"admissions on a full fleet, {WAITING:,} five-minute jobs waiting",
        result=f"{ours:,.0f}/s",
        against=f"{ours / theirs:.1f} times the release's {theirs:,.0f}/s",
        target="5 times",
        met=ours / theirs >= 5,
    )
    today, release = released.on_today(simulated), released.on_release(simulated)
    describe = "{:.1f} s (mean delay {:,.0f} s, {:,} evictions)".format
    yield Figure(
        measure=f"`simulate`: {SIMULATED_JOBS:,} short jobs on an overloaded fleet",
        result=describe(*today),
        against=f"{release[0] / today[0]:.1f} times as fast as the release's {describe(*release)}",
        target="3 times",
        met=release[0] / today[0] >= 3,
    )
