"""A million waiting jobs and as many finished, on 100,000 nodes: memory, a restart, and single calls."""

from __future__ import annotations

import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sized

from benchmarks import workload
from benchmarks.figures import Figure, check, waits_figure
from benchmarks.released import RELEASE, on_release, on_today
from benchmarks.service import Service, serving, wait_until
from benchmarks.service_agents import Clusters
from benchmarks.service_history import PROJECTS, fill, labelled_jobs
from dispatcher.api.views import Scope
from dispatcher.client import Client

# Other owners fill most nodes, so that the jobs wait. On the other nodes, jobs end and start continually.
FLEET = Clusters(count=100, nodes_each=1_000, runtime=120, free_one_in=100)
PAGE = 100
RESTART_SECONDS = 20

_LAST_DECISION = "SELECT max(id) FROM decisions"
_RUNNING = "SELECT count(*) FROM jobs WHERE state = 'Running'"


def admissions_after(service: Service, decision: int) -> int:
    return int(service.value(f"SELECT count(*) FROM decisions WHERE id > {decision} AND kind = 'admit'"))


def restart_seconds(service: Service) -> float:
    """Kills the dispatcher, and times a new process from its start until it commits an admission."""
    service.kill()
    last, began = service.value(_LAST_DECISION), time.perf_counter()
    service.start()
    wait_until(lambda: admissions_after(service, last), "a job is admitted after the restart")
    return time.perf_counter() - began


def call_times(service: Service, member: Client, jobs: int, rounds: int) -> dict[str, list[float]]:
    """Times calls one after another, using each filter in turn. `member` has one queue's token."""
    admin, rng, specs = service.client, random.Random(0), labelled_jobs(3)
    busiest = max(admin.clusters(), key=lambda cluster: cluster.jobs).cluster.spec.name

    def queue() -> str:
        return workload.queue_name(rng.randrange(workload.QUEUES))

    def project() -> dict[str, str]:
        return {"project": f"project-{rng.randrange(PROJECTS)}"}

    job_pages: list[Callable[[], Sized]] = [
        lambda: admin.jobs(limit=PAGE),
        lambda: admin.jobs(limit=PAGE, include_finished=True),
        lambda: admin.jobs(limit=PAGE, queue=queue()),
        lambda: admin.jobs(limit=PAGE, queue=queue(), include_finished=True),
        lambda: admin.jobs(limit=PAGE, state="Running"),
        lambda: admin.jobs(limit=PAGE, labels=project()),
        lambda: member.jobs(limit=PAGE),
    ]
    audit_pages: list[Callable[[], Sized]] = [
        lambda: admin.audit(limit=PAGE),
        lambda: admin.audit(limit=PAGE, queue=queue()),
        lambda: admin.audit(limit=PAGE, cluster=busiest),
        lambda: admin.audit(limit=PAGE, since=time.time() - 3600),
        lambda: admin.audit(limit=PAGE, job=f"job-{rng.randrange(jobs // 2, jobs)}"),
        lambda: member.audit(limit=PAGE),
    ]
    calls: dict[str, Callable[[int], object]] = {
        "one submit": lambda _: admin.submit(next(specs)),
        "show": lambda _: admin.get(f"job-{rng.randrange(jobs // 2, 2 * jobs)}"),
        f"a page of {PAGE} jobs": lambda turn: job_pages[turn % len(job_pages)](),
        f"a page of {PAGE} decisions": lambda turn: audit_pages[turn % len(audit_pages)](),
    }
    times = defaultdict(list)
    for turn in range(rounds):
        for name, call in calls.items():
            began = time.perf_counter()
            answer = call(turn)
            times[name].append(time.perf_counter() - began)
            check(answer, f"{name} is answered with something")
    return times


def under_load(jobs: int, fleet: Clusters, rounds: int) -> tuple[int, float, dict[str, list[float]]]:
    """Returns the dispatcher's peak memory in bytes, the seconds of a restart, and the times of calls."""
    with serving() as service:
        fill(service, fleet.count, finished=jobs, waiting=jobs)
        service.start()
        token = service.client.create_token("member", Scope(queues=(workload.queue_name(1),)))
        with service.agents(fleet), Client(service.address, token, ca="") as member:
            wait_until(lambda: service.value(_RUNNING) >= 5 * fleet.count, "the free nodes are filling")
            before = service.value(_LAST_DECISION)
            times = call_times(service, member, jobs=jobs, rounds=rounds)
            check(admissions_after(service, before), "jobs were admitted during the calls")
            peak = service.peak_bytes()
            seconds = restart_seconds(service)
            service.await_connected(fleet.count)
            peak = max(peak, service.peak_bytes())
            nodes = sum(each.nodes for each in service.client.clusters())
            check(nodes == fleet.count * fleet.nodes_each, "every node is there")
            check(sum(queue.waiting for queue in service.client.queues()) > 0.9 * jobs, "the jobs still wait")
    return peak, seconds, times


def measure(jobs: int = 1_000_000, fleet: Clusters = FLEET, rounds: int = 100) -> Iterator[Figure]:
    peak, seconds, times = on_today(under_load, jobs, fleet, rounds)
    # The release makes fewer calls, which saves minutes and can only lower its peak.
    released_peak, released_seconds, _ = on_release(under_load, jobs, fleet, rounds // 10)
    yield Figure(
        measure=f"peak memory: {jobs:,} waiting, {jobs:,} finished, {fleet.count * fleet.nodes_each:,} nodes",
        result=f"{peak / 1e9:.2f} GB",
        against=f"{peak / released_peak:.2f} times {RELEASE}'s {released_peak / 1e9:.2f} GB",
        target="no more",
        met=peak <= released_peak,
    )
    yield Figure(
        measure="scheduling again after a kill",
        result=f"{seconds:.1f} s",
        against=f"{RELEASE}: {released_seconds:.1f} s",
        target=f"{RESTART_SECONDS} s",
        met=seconds <= RESTART_SECONDS,
    )
    for name, each in times.items():
        yield waits_figure(f"{name}, under that load", each)
