"""How many submissions are acknowledged a second, how long a large one takes, and how soon a job starts."""

from __future__ import annotations

import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median

from sqlalchemy import select

from benchmarks import workload
from benchmarks.figures import Figure, check
from benchmarks.service import Service, batches, serving
from dispatcher.client import JobSpec, JobState, PodSet
from dispatcher.store.connection.database import open_database
from dispatcher.store.schema import tables
from examples.harness import open_harness

STARTS = 20
ROUNDS = 3
JOBS_IN_BATCH = 1_000
JOBS_IN_LARGE_CALL = 10_000


def distinct_jobs() -> Iterator[JobSpec]:
    """Yields the mixed workload, with a different command in each job."""
    for spec in workload.jobs():
        yield replace(spec, pod_sets=(replace(spec.pod_sets[0], command=("train", spec.name)),))


def submission_rates(jobs: int) -> tuple[float, float]:
    """Returns the dispatcher's rate and the baseline's. No cluster is connected, so nothing is admitted."""
    with serving() as service:
        requests = batches(distinct_jobs(), jobs, JOBS_IN_BATCH)
        began = time.perf_counter()
        acknowledged = service.send(requests)
        seconds = time.perf_counter() - began
        service.kill()
        check(acknowledged == jobs == service.value("SELECT count(*) FROM jobs"), "every job survived a kill")
        return jobs / seconds, jobs / bare_insert_seconds(service)


def bare_insert_seconds(service: Service) -> float:
    """Times SQLAlchemy Core inserting the same prepared rows, with one durable commit for each batch."""
    with open_database(service.database) as ours:
        terms, specs, jobs = (
            ours.read(lambda connection, query: [row._asdict() for row in connection.execute(query)], query)
            for query in map(select, (tables.terms, tables.specs, tables.jobs))
        )
    with open_database(f"sqlite:///{service.home / 'bare.db'}") as bare:
        began = time.perf_counter()
        for start in range(0, len(jobs), JOBS_IN_BATCH):
            with bare.transaction() as connection:
                if not start:
                    connection.execute(tables.terms.insert(), terms)
                connection.execute(tables.specs.insert(), specs[start : start + JOBS_IN_BATCH])
                connection.execute(tables.jobs.insert(), jobs[start : start + JOBS_IN_BATCH])
        return time.perf_counter() - began


def large_call_seconds(specs: list[JobSpec]) -> float:
    """Times one large submission through the Python client, including the client's own work."""
    times = []
    with serving() as service:
        for _ in range(ROUNDS):
            began = time.perf_counter()
            jobs = service.client.submit(specs)
            times.append(time.perf_counter() - began)
            check(len({job.id for job in jobs}) == JOBS_IN_LARGE_CALL, "every job has an id of its own")
            check(service.client.get(jobs[-1]).state is JobState.PENDING, "the last job waits")
    return median(times)


def start_latency(stamp: Path, start: Callable[[tuple[str, ...]], object]) -> float:
    """Returns the median time from the call until the started process reads the clock."""
    latencies = []
    for _ in range(STARTS):
        stamp.unlink(missing_ok=True)
        called_at = time.time()
        start(("sh", "-c", 'date +%s.%N > "$0"', str(stamp)))
        latencies.append(float(stamp.read_text()) - called_at)
    return median(latencies)


def start_figure() -> Figure:
    with tempfile.TemporaryDirectory() as folder, open_harness(Path(folder)) as harness:
        harness.start_dispatcher("dispatcher up")

        def through_dispatcher(command: tuple[str, ...]) -> None:
            harness.client.wait(harness.client.submit(JobSpec("start", (PodSet("main", command=command),))))

        stamp = Path(folder) / "stamp"
        ours, bare = (start_latency(stamp, start) for start in (through_dispatcher, subprocess.run))
    against = f"subprocess.run: {bare * 1000:.0f} ms"
    return Figure(
        measure="a submit call to its process's start",
        result=f"{ours * 1000:.0f} ms",
        against=against,
        target="200 ms",
        met=ours < 0.2,
    )


def measure(jobs: int = 30_000) -> Iterator[Figure]:
    ours, bare = map(median, zip(*(submission_rates(jobs) for _ in range(ROUNDS)), strict=True))
    against = f"{ours / bare:.0%} of bare SQLAlchemy Core's {bare:,.0f}/s"
    yield Figure(
        measure="acknowledged submissions",
        result=f"{ours:,.0f}/s",
        against=against,
        target="50%",
        met=ours / bare >= 0.5,
    )
    for name, specs in (
        ("copies", [replace(next(distinct_jobs()), copies=JOBS_IN_LARGE_CALL)]),
        ("distinct jobs", list(islice(distinct_jobs(), JOBS_IN_LARGE_CALL))),
    ):
        seconds = large_call_seconds(specs)
        yield Figure(
            measure=f"one call of {JOBS_IN_LARGE_CALL:,} {name}",
            result=f"{seconds:.1f} s",
            against="",
            target="3 s",
            met=seconds < 3,
        )
    yield start_figure()
