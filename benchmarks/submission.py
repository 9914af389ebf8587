"""How soon a job's process starts, and how long a large submission takes, on real processes.

Run from the repository's root: `python -m benchmarks.submission`. It exits with 1 if a target is missed.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

from sqlalchemy import Column, Integer, MetaData, Table, Text, create_engine

from dispatcher.client import Client, JobSpec, JobState, PodSet, Resources
from examples.stage import staged

STARTS = 20
JOBS = 10_000
ROUNDS = 3


class Row(NamedTuple):
    measure: str
    seconds: float
    target: float
    baseline: str
    baseline_seconds: float


def start_latency(stamp: Path, start: Callable[[tuple[str, ...]], object]) -> float:
    """From the call to the moment when the process reads the clock."""
    latencies = []
    for _ in range(STARTS):
        stamp.unlink(missing_ok=True)
        called_at = time.time()
        start(("sh", "-c", 'date +%s.%N > "$0"', str(stamp)))
        latencies.append(float(stamp.read_text()) - called_at)
    return median(latencies)


def submit_time(client: Client, specs: list[JobSpec]) -> float:
    times = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        jobs = client.submit(specs)
        times.append(time.perf_counter() - began)
        if len({job.id for job in jobs}) != JOBS or client.get(jobs[-1]).state is not JobState.PENDING:
            sys.exit("Error: the submission was not stored whole")
        client.cancel(jobs)
    return median(times)


def bare_insert_time(folder: Path) -> float:
    """One durable commit of a row for each job, with no API, checks, scheduling or audit."""
    engine = create_engine(f"sqlite:///{folder / 'bare.db'}")
    table = Table("jobs", MetaData(), Column("seq", Integer, primary_key=True), Column("spec", Text))
    table.create(engine)
    began = time.perf_counter()
    with engine.begin() as connection:
        specs = ({"name": f"job-{n}", "command": ["echo", str(n)], "cpu": 1000} for n in range(JOBS))
        connection.execute(table.insert(), [{"spec": json.dumps(spec)} for spec in specs])
    return time.perf_counter() - began


def waiting_job(name: str, copies: int | None = None) -> JobSpec:
    """It is too large for any machine, so that the pods' own load is not measured."""
    pods = PodSet("main", requests=Resources({"cpu": 10**8}), command=("echo", name))
    return JobSpec(name, (pods,), copies=copies)


def measure(client: Client, folder: Path) -> Iterator[Row]:
    def through_dispatcher(command: tuple[str, ...]) -> None:
        client.wait(client.submit(JobSpec("start", (PodSet("main", command=command),))))

    ours, bare = (start_latency(folder / "stamp", start) for start in (through_dispatcher, subprocess.run))
    yield Row("submit call to process start", ours, 0.2, "subprocess.run", bare)
    bare = bare_insert_time(folder)
    for name, specs in (
        ("copies", [waiting_job("sweep", JOBS)]),
        ("distinct jobs", [waiting_job(f"job-{number}") for number in range(JOBS)]),
    ):
        yield Row(f"one call, {JOBS:,} {name}", submit_time(client, specs), 3, "a bare insert", bare)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, staged(Path(folder)) as stage:
        stage.start_dispatcher("dispatcher up")
        rows = list(measure(stage.client, Path(folder)))
    for row in rows:
        ratio = (
            f"{row.seconds / row.baseline_seconds:.0f} times {row.baseline} ({row.baseline_seconds:.3f} s)"
        )
        print(f"{row.measure:32} {row.seconds:6.3f} s  target {row.target:3} s  {ratio}")
    sys.exit(any(row.seconds > row.target for row in rows))


if __name__ == "__main__":
    main()
