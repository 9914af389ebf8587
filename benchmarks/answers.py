"""How long `why`, a dry run and each page take, with 100,000 live jobs on a full, busy fleet."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from itertools import count, islice

from benchmarks import workload
from benchmarks.figures import Figure, check, waits_figure
from benchmarks.service import Service, batches, serving, wait_until
from benchmarks.service_agents import Clusters
from dispatcher.api.errors import LimitReached
from dispatcher.api.views import Scope
from dispatcher.model.fleet import Fleet, QueueSpec
from dispatcher.model.specs import JobSpec

TARGET_SECONDS = 0.5
CLUSTERS = Clusters(count=10, nodes_each=200, runtime=3600)
TIMES = 7


def measure(jobs: int = 100_000) -> Iterator[Figure]:
    specs = (replace(spec, time_limit=2 * CLUSTERS.runtime + 60) for spec in workload.jobs())
    with serving() as service, service.agents(CLUSTERS):
        # The spare jobs replace those that end during the benchmark.
        client, spare = service.client, jobs // 50
        service.send(batches(specs, jobs + spare))
        [last] = client.submit(next(specs))
        wait_until(
            lambda: client.get(last.id).state != "Pending" or client.get(last.id).reason, "all had a turn"
        )
        ended = partial(service.value, "SELECT count(*) FROM jobs WHERE NOT live")
        ended_before = ended()

        waiting, running = _some(service, "Pending"), _some(service, "Running")
        plain = statistics.median(_timed(lambda: client.get(next(running))))
        user = client.create_token("user", Scope(queues=(workload.queue_name(0),)))
        weights = (Fleet(queues=(QueueSpec(workload.queue_name(0), weight=n),)) for n in count(2))
        page = partial(_page, service, service.token)
        questions: dict[str, Callable[[], object]] = {
            "`why` of a waiting job": lambda: check(client.why(next(waiting)).message, "`why` says why"),
            "`submit --dry-run`": lambda: check(client.preview_submit(next(specs)).jobs, "it is previewed"),
            "`apply --dry-run`": lambda: check(client.preview_apply(next(weights)).shares, "it is previewed"),
            "the fleet's page": lambda: page("/", "cluster-9"),
            "a cluster's page": lambda: page("/clusters/cluster-0", "node-49"),
            "the queues' page": lambda: page("/queues", "team-9"),
            "the jobs' page": lambda: page("/jobs", last.name),
            "the jobs' page, searching all": lambda: page("/jobs?name=none", "No job matches"),
            "a waiting job's page": lambda: page(f"/jobs/{next(waiting)}", "Story"),
            "a running job's page": lambda: page(f"/jobs/{next(running)}", "Candidates"),
            "the audit's page": lambda: page("/audit", "decision-"),
            "the audit's page, for one queue's token": lambda: _page(
                service, token=user, path="/audit", shown="decision-"
            ),
        }
        for name, ask in islice(questions.items(), 2):
            yield _figure(f"{name}, just after {jobs:,} jobs came", ask, plain)
        wait_until(lambda: _has_caught_up(service, next(specs)), "the engine caught up")
        waiting, running = _some(service, "Pending"), _some(service, "Running")
        with service.probed() as waits:
            estimate = client.why(next(_some(service, "Pending"))).estimate
            check(estimate and "being worked out" in estimate.message, "an estimate has been begun")
            name = "`submit --dry-run`"
            yield _figure(f"{name}, while an estimate is built", questions[name], plain)
        yield waits_figure("another client, during those dry runs", waits)
        for name, ask in questions.items():
            yield _figure(f"{name}, {jobs:,} live jobs", ask, plain)
        check(ended() > ended_before, "jobs went on ending meanwhile")
        check(ended() <= spare, f"{jobs:,} jobs stayed live")


def _has_caught_up(service: Service, spec: JobSpec) -> bool:
    """Whether the preemptions after the flood of jobs are done. Until then, a dry run carries a warning."""
    time.sleep(2)  # Each dry run takes time from the engine, so they are kept rare.
    return not service.client.preview_submit(spec).warnings


def _some(service: Service, state: str) -> Iterator[str]:
    """Returns jobs spread over the whole list, so that no answer can come from a cache."""
    chosen = f"FROM jobs WHERE state = '{state}'"
    step = max(service.value(f"SELECT count(*) {chosen}") // (3 * TIMES), 1)
    offsets = range(0, 2 * TIMES * step, step)
    return iter([service.value(f"SELECT id {chosen} ORDER BY seq DESC LIMIT 1 OFFSET {n}") for n in offsets])


def _page(service: Service, token: str, path: str, shown: str) -> None:
    with closing(HTTPConnection(service.web)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        response = connection.getresponse()
        check(response.status == 200 and shown in response.read().decode(), f"{path} shows {shown}")


def _timed(ask: Callable[[], object]) -> Iterator[float]:
    for _ in range(TIMES):
        began = time.perf_counter()
        ask()
        yield time.perf_counter() - began


def _figure(name: str, ask: Callable[[], object], plain: float) -> Figure:
    """Judges the target by the slowest answer, including the first."""
    target = f"under {TARGET_SECONDS * 1000:.0f} ms"
    try:
        seconds = list(_timed(ask))
    except LimitReached as refusal:
        return Figure(measure=name, result=f"refused: {refusal}", against="", target=target, met=False)
    median, slowest = statistics.median(seconds), max(seconds)
    result = f"{median * 1000:,.0f} ms; slowest of {TIMES}, {slowest * 1000:,.0f} ms"
    return Figure(
        measure=name,
        result=result,
        against=f"{median / plain:.1f} times a `show`",
        target=target,
        met=slowest < TARGET_SECONDS,
    )
