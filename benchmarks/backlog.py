"""The engine alone, with its audit: the cycle after a job ends, under a small and a large backlog."""

from __future__ import annotations

import random
from collections.abc import Iterator
from itertools import islice
from statistics import fmean

from benchmarks import workload
from benchmarks.engine_driver import EngineDriver
from benchmarks.figures import Figure, check
from dispatcher.model.decisions import DecisionKind
from dispatcher.server.runtime.gc_tuning import freezing_new_objects

NODES = 1_000
RUNNING = 6_000  # About this many jobs fill `NODES` nodes.
ENDINGS = 60


def after_an_ending(waiting: int) -> tuple[float, float]:
    """Returns the mean time of the cycle after a job ends, and the mean number of jobs that it starts.

    It uses means, not medians, so that the cycles that start several jobs count in full.
    """
    rng, specs = random.Random(0), workload.jobs()
    with freezing_new_objects():
        driver = EngineDriver(clusters=1, nodes_in_each=NODES, queues=workload.queues())
        driver.cycle(submit=driver.jobs(islice(specs, waiting + RUNNING)))
        driver.settle()
    times, started = [], 0
    for _ in range(ENDINGS):
        seconds, changes = driver.cycle(end=[rng.choice(list(driver.live.values()))])
        times.append(seconds)
        started += sum(decision.kind is DecisionKind.ADMIT for decision in changes.decisions)
        driver.settle()
    check(started >= ENDINGS / 4, "waiting jobs took the room")
    check(len(driver.engine.state.jobs) - len(driver.live) > 0.9 * waiting, f"{waiting:,} jobs waited")
    return fmean(times), started / ENDINGS


def measure() -> Iterator[Figure]:
    (few, few_started), (many, many_started) = after_an_ending(10_000), after_an_ending(1_000_000)
    against = f"{many / few:.1f} times the {few * 1000:.0f} ms ({few_started:.1f} start) with 10,000 waiting"
    name = "a cycle after a job ends, 1,000,000 waiting"
    yield Figure(
        measure=name,
        result=f"{many * 1000:.0f} ms ({many_started:.1f} start)",
        against=against,
        target="2 times",
        met=many / few <= 2,
    )
