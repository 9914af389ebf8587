"""Whole lifecycles a second: submitted over gRPC, admitted, run by an agent, and committed as finished."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from statistics import median

from benchmarks import workload
from benchmarks.figures import Figure, check
from benchmarks.released import RELEASE, on_release, on_today
from benchmarks.service import Service, batches, serving, wait_until
from benchmarks.service_agents import Clusters
from dispatcher.api.v1.jobs_pb2 import SubmitJobsRequest

TARGET_TIMES = 3
ROUNDS = 1
CLUSTERS = Clusters(count=20, nodes_each=500)


def run_to_the_end(service: Service, requests: Sequence[SubmitJobsRequest]) -> float:
    """Returns the seconds from the first submission until the database has no live job."""
    earlier = service.value("SELECT count(*) FROM jobs")
    began = time.perf_counter()
    jobs = service.send(requests)
    wait_until(lambda: not service.value("SELECT count(*) FROM jobs WHERE live"), "every job has finished")
    seconds = time.perf_counter() - began
    for rows, outcome in (
        ("jobs WHERE state = 'Succeeded'", "every job succeeded"),
        ("attempts WHERE outcome = 'succeeded'", "every job succeeded once"),
        ("decisions WHERE kind = 'end'", "every end was audited"),
    ):
        check(service.value(f"SELECT count(*) FROM {rows}") == earlier + jobs, outcome)
    admitted = service.value("SELECT count(DISTINCT decision_id) FROM candidates WHERE verdict = 'Chosen'")
    check(admitted >= earlier + jobs, "every admission was audited with its candidates")
    return seconds


def rate(jobs: int, database: str | None = None) -> float:
    with serving(database) as service, service.agents(CLUSTERS):
        return jobs / run_to_the_end(service, batches(workload.jobs(), jobs))


def beside_the_release(kind: str, jobs: int, new_database: Callable[[], str | None]) -> Figure:
    """The two take turns, so that a change in the machine's speed affects both."""
    rates = [[run(rate, jobs, new_database()) for run in (on_today, on_release)] for _ in range(ROUNDS)]
    ours, released = map(median, zip(*rates, strict=True))
    return Figure(
        measure=f"whole lifecycles, {CLUSTERS.count} agents, {kind}",
        result=f"{ours:,.0f}/s",
        against=f"{ours / released:.1f} times {RELEASE}'s {released:,.0f}/s",
        target=f"{TARGET_TIMES} times",
        met=ours / released >= TARGET_TIMES,
    )


def measure(jobs: int = 8_000) -> Iterator[Figure]:
    from tests.support.postgres import PostgresServer  # The release cannot import this.

    yield beside_the_release("SQLite", jobs, lambda: None)
    with PostgresServer(durable=True) as server:
        yield beside_the_release("PostgreSQL", jobs, server.new_database)
