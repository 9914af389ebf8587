"""How long another client's calls wait during each heavy case."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks import stall_cases as cases
from benchmarks.figures import Figure, check, waits_figure
from benchmarks.released import RELEASE, on_release, on_today
from benchmarks.service import Service, serving
from benchmarks.service_agents import Clusters

FLEET = Clusters(count=100, nodes_each=1_000)
LABELS, LABELLED_COPIES = 900, 4_000


def others_wait(service: Service, name: str, case: Callable[[Service], None]) -> Figure:
    silent = "SELECT count(*) FROM decisions WHERE kind = 'disconnect'"
    before = service.value(silent)
    with service.probed() as waits:
        case(service)
    check(service.value(silent) == before, "no agent was dropped")
    return waits_figure(f"another client, during: {name}", waits)


def on_a_large_fleet(fleet: Clusters, shapes: int) -> Iterator[Figure]:
    with serving() as service:
        with service.agents(fleet):
            yield others_wait(service, "one gang of 5,000 pods", partial(cases.large_gang, pods=5_000))
            yield others_wait(service, "1,000 queues", partial(cases.many_queues, queues=1_000))
        name = f"{fleet.count} agents reconnect, with {fleet.count * fleet.nodes_each:,} nodes"
        with service.probed() as waits:
            cases.reconnect(service, fleet)
        yield waits_figure(f"another client, while {name}", waits)
        service.await_connected(0)
        with service.agents(fleet):
            name = f"one call of {shapes:,} jobs, each of another shape"
            yield others_wait(service, name, partial(cases.every_shape, jobs=shapes))


def on_one_cluster() -> Iterator[Figure]:
    for cluster, name, case in (
        (cases.NINE_NODES, "a gang of 7 shapes that just fails to fit", cases.hard_gang),
        (cases.NINE_NODES, "400 copies of a spec of 500 KiB", partial(cases.large_spec, copies=400, kib=500)),
        (cases.HOSTS, "1,000 jobs, each pinned to a host", partial(cases.pinned_jobs, jobs=1_000)),
        (cases.RACKS, "preempting with `sameDomain` on 500 racks", cases.preempt_in_racks),
        (cases.RACKS, "taking half of an elastic gang of 8,000 pods", cases.halve_elastic_gang),
    ):
        with serving() as service, service.agents(cluster):
            yield others_wait(service, name, case)


def with_a_sweep(copies: int) -> Iterator[Figure]:
    with serving() as service:
        name = f"a job with {LABELS} labels and {LABELLED_COPIES:,} copies"
        yield others_wait(service, name, partial(cases.many_labels, labels=LABELS, copies=LABELLED_COPIES))
        cases.submit_sweep(service, copies, calls=10)
        yield others_wait(
            service, f"cancelling {copies:,} jobs by label", partial(cases.cancel_sweep, copies=copies)
        )
        with service.agents(cases.NINE_NODES):
            yield others_wait(service, "four slow reads", partial(cases.slow_reads, readers=4))


def bytes_for_labels() -> int:
    """How much the dispatcher's peak memory grows when the job with many labels is submitted."""
    with serving() as service:
        before = service.peak_bytes()
        service.client.submit(cases.labelled_sweep(LABELS, LABELLED_COPIES))
        return service.peak_bytes() - before


def measure(fleet: Clusters = FLEET, shapes: int = 10_000, copies: int = 100_000) -> Iterator[Figure]:
    yield from on_a_large_fleet(fleet, shapes)
    yield from on_one_cluster()
    yield from with_a_sweep(copies)
    ours, released = on_today(bytes_for_labels), on_release(bytes_for_labels)
    yield Figure(
        measure=f"memory for a job with {LABELS} labels and {LABELLED_COPIES:,} copies",
        result=f"{ours / 1e6:.0f} MB",
        against=f"{RELEASE}: {released / 1e6:.0f} MB",
        target="no more",
        met=ours <= released,
    )
