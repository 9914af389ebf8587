"""The engine alone, with its audit: long chains and wide fans of dependencies cost time in proportion."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from benchmarks.engine_driver import EngineDriver
from benchmarks.figures import Figure, check
from dispatcher.model.dependency_graph import local_targets
from dispatcher.model.jobs import Job
from dispatcher.model.pipelines import Dependency, DependencyWhen
from dispatcher.model.specs import JobSpec, PodSet
from dispatcher.server.jobs.linking import Targets, link
from dispatcher.server.runtime.gc_tuning import freezing_new_objects

_STEP_SECONDS = 0.05  # as in the server's loop
_JOB = JobSpec("job", (PodSet("main", command=("true",)),))


def chain(length: int) -> list[JobSpec]:
    return [replace(_JOB, name=f"j{n}", after=(Dependency(f"j{n - 1}"),) * (n > 0)) for n in range(length)]


def one_after_many(width: int) -> list[JobSpec]:
    first = [replace(_JOB, name=f"j{n}") for n in range(width)]
    return [*first, replace(_JOB, after=tuple(Dependency(spec.name, DependencyWhen.ENDED) for spec in first))]


def many_after_one(width: int) -> list[JobSpec]:
    return [_JOB, *(replace(_JOB, name=f"j{n}", after=(Dependency(_JOB.name),)) for n in range(width))]


def submitted(specs: list[JobSpec]) -> tuple[EngineDriver, list[Job]]:
    with freezing_new_objects():
        driver = EngineDriver(clusters=1, nodes_in_each=10, queues=())
        jobs = driver.jobs(specs)
        driver.engine.submit(jobs, driver.now, link(specs, jobs, Targets(local_targets(specs), {}, {})))
    return driver, jobs


def run_all(specs: list[JobSpec]) -> float:
    """Submits the jobs, and lets each succeed. Returns 0, since no step is timed."""
    driver, jobs = submitted(specs)
    driver.cycle()
    while driver.live:
        driver.cycle(end=list(driver.live.values()))
    check(all(job.state == "Succeeded" for job in jobs), "every job succeeded")
    return 0


def end_all_but_last(specs: list[JobSpec]) -> float:
    """The others are cancelled one by one, since running them would hide what the dependencies cost."""
    driver, jobs = submitted(specs)
    for job in jobs[:-1]:
        driver.engine.cancel(job.id, "ada", driver.now)
    driver.cycle()
    check([attempt.job for attempt in driver.live.values()] == [jobs[-1].id], "the last job started")
    return 0


def cancel_first(specs: list[JobSpec]) -> float:
    """Submits the jobs and cancels the first. Returns the longest time for which the engine held the loop."""
    driver, jobs = submitted(specs)
    driver.engine.take_changes()
    began, longest, finished = time.process_time(), 0.0, False

    def should_yield() -> bool:
        return time.process_time() > began + _STEP_SECONDS

    driver.engine.cancel(jobs[0].id, "ada", driver.now)
    while not finished:
        finished = driver.engine.schedule(driver.now, should_yield)
        driver.engine.take_changes()
        longest, began = max(longest, time.process_time() - began), time.process_time()
    check(all(job.reason == "DependencyFailed" for job in jobs[1:]), "the failure cancelled all the others")
    return longest


def compared(
    name: str, work: Callable[[list[JobSpec]], float], shape: Callable[[int], list[JobSpec]], size: int
) -> Figure:
    seconds = []
    for specs in (shape(size // 10), shape(size)):
        began = time.process_time()
        longest = work(specs)
        seconds.append(time.process_time() - began)
    small, large = seconds
    return Figure(
        measure=name.format(size),
        result=f"{large:.2f} s" + (f"; longest step {longest * 1000:.0f} ms" if longest else ""),
        against=f"{large / small:.1f} times the {small:.2f} s of a tenth of that",
        target="20 times" + ("; steps under 250 ms" if longest else ""),
        met=large / small <= 20 and longest < 0.25,
    )


def measure() -> Iterator[Figure]:
    yield compared("running a chain of {:,} jobs", run_all, chain, 10_000)
    yield compared("one job after {:,} others, which all end", end_all_but_last, one_after_many, 100_000)
    yield compared("a failure that cancels a chain of {:,}", cancel_first, chain, 10_000)
    yield compared("a failure that cancels {:,} jobs after it", cancel_first, many_after_one, 100_000)
