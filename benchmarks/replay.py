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

from dispatcher.formats.documents import read_bytes
from dispatcher.formats.scenario import Scenario, read_scenario
from dispatcher.model.resources import GPU
from dispatcher.model.states import JobState
from dispatcher.simulation.run import Simulation
from dispatcher.simulation.summary import fleet_capacity, summarise
from dispatcher.simulation.timeline import JobStory, Timeline

LARGE = 64  # GPUs


def shaken(scenario: Scenario, seed: int) -> Scenario:
    rng = random.Random(seed)
    jobs = (replace(job, runtime=round(job.runtime * rng.uniform(0.97, 1.03))) for job in scenario.jobs)
    return replace(scenario, jobs=tuple(jobs)) if seed else scenario


def gpus_of(story: JobStory) -> int:
    return story.terms.gang.requests(story.terms.gang.whole)[GPU]


def first_come_delays(timeline: Timeline) -> list[tuple[JobStory, float]]:
    """On one pool of GPUs, with no nodes, clusters or queues to get in the way."""
    free, now, delays = fleet_capacity(timeline)[GPU], 0.0, []
    running: list[tuple[float, int]] = []
    for story in sorted(timeline.jobs, key=lambda story: story.submit):
        now = max(now, story.submit)
        while free < gpus_of(story):
            end, gpus = heapq.heappop(running)
            now, free = max(now, end), free + gpus
        free -= gpus_of(story)
        heapq.heappush(running, (now + story.runtime, gpus_of(story)))
        delays.append((story, now - story.submit))
    return delays


def describe(delays: list[tuple[JobStory, float]]) -> str:
    large = [delay for story, delay in delays if gpus_of(story) >= LARGE]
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
        timeline = Simulation(shaken(scenario, seed)).run()
        seconds = time.perf_counter() - began
        if any(story.state is not JobState.SUCCEEDED for story in timeline.jobs):
            sys.exit("Error: not every job succeeded, so delays cannot be compared")
        ours = describe([(story, story.attempts[-1].start - story.submit) for story in timeline.jobs])
        lost = summarise(timeline).overall.lost_work
        print(f"run {seed}: {ours}, {lost:.2%} of work lost; took {seconds:.0f} s")
        print(f"  first come on one pool: {describe(first_come_delays(timeline))}")
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    main()
