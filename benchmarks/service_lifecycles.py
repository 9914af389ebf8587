"""Whole lifecycles a second: submitted over gRPC, admitted, run by an agent, and committed as finished."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence

from benchmarks import workload
from benchmarks.figures import Figure, check
from benchmarks.service import Service, batches, serving, wait_until
from benchmarks.service_agents import Clusters
from dispatcher.api.v1.jobs_pb2 import SubmitJobsRequest
from tests.support.postgres import PostgresServer

TARGET = 1_000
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


def measure(jobs: int = 8_000) -> Iterator[Figure]:
    name = f"whole lifecycles, {CLUSTERS.count} agents"
    on_sqlite = rate(jobs)
    yield Figure(
        measure=f"{name}, SQLite",
        result=f"{on_sqlite:,.0f}/s",
        against="",
        target=f"{TARGET:,}/s",
        met=on_sqlite >= TARGET,
    )
    with PostgresServer(durable=True) as server:
        on_postgres = rate(jobs, server.new_database())
    against = f"{on_postgres / on_sqlite:.0%} of SQLite"
    yield Figure(
        measure=f"{name}, PostgreSQL",
        result=f"{on_postgres:,.0f}/s",
        against=against,
        target="none",
        met=True,
    )
