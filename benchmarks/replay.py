"""Replays a scenario in the simulator, and compares its delays with those of plain first come, first served.

Run from the repository's root: `python -m benchmarks.replay SCENARIO [--runs N]`. A policy's figures move
much with small changes to a trace, so each run after the first changes every run time by up to 3%.
"""

from __future__ import annotations

import argparse
import gc
import heapq
import random
import resource
import sys
import time
from dataclasses import replace
from statistics import fmean

from dispatcher.formats.parsing.documents import read_bytes
from dispatcher.formats.scenario import Scenario, read_scenario
from dispatcher.model.resources import GPU
from dispatcher.model.states import JobState
from dispatcher.simulation.simulator import Simulation
from dispatcher.simulation.summary import fleet_capacity, summarise
from dispatcher.simulation.timeline import SimulatedJob, Timeline

LARGE = 64  # GPUs


def perturbed(scenario: Scenario, seed: int) -> Scenario:
    rng = random.Random(seed)
    jobs = (replace(job, runtime=round(job.runtime * rng.uniform(0.97, 1.03))) for job in scenario.jobs)
    return replace(scenario, jobs=tuple(jobs)) if seed else scenario


def gpus_of(job: SimulatedJob) -> int:
    return job.terms.gang.requests(job.terms.gang.whole)[GPU]


def first_come_delays(timeline: Timeline) -> list[tuple[SimulatedJob, float]]:
    """On one pool of GPUs, with no nodes, clusters or queues to get in the way."""
    free, now, delays = fleet_capacity(timeline)[GPU], 0.0, []
    running: list[tuple[float, int]] = []
    for job in sorted(timeline.jobs, key=lambda job: job.submit):
        now = max(now, job.submit)
        while free < gpus_of(job):
            end, gpus = heapq.heappop(running)
            now, free = max(now, end), free + gpus
        free -= gpus_of(job)
        heapq.heappush(running, (now + job.runtime, gpus_of(job)))
        delays.append((job, now - job.submit))
    return delays


def describe(delays: list[tuple[SimulatedJob, float]]) -> str:
    large = [delay for job, delay in delays if gpus_of(job) >= LARGE]
    mean = fmean(delay for _, delay in delays)
    return f"mean delay {mean:,.0f} s, of {LARGE}+ GPUs {fmean(large or [0]):,.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenario")
    parser.add_argument("--runs", type=int, default=1)
    arguments = parser.parse_args()
    gc.set_threshold(50_000)  # as the command does
    scenario = read_scenario(read_bytes(arguments.scenario), arguments.scenario)
    for seed in range(arguments.runs):
        began = time.perf_counter()
        timeline = Simulation(perturbed(scenario, seed)).run()
        seconds = time.perf_counter() - began
        if any(job.state is not JobState.SUCCEEDED for job in timeline.jobs):
            sys.exit("Error: not every job succeeded, so delays cannot be compared")
        ours = describe([(job, job.attempts[-1].start - job.submit) for job in timeline.jobs])
        lost = summarise(timeline).overall.lost_work
        print(f"run {seed}: {ours}, {lost:.2%} of work lost; took {seconds:.0f} s")
        print(f"  first come on one pool: {describe(first_come_delays(timeline))}")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
