"""How the simulator's time grows with ten times the clusters, nodes, queues and jobs."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from itertools import islice

from benchmarks import workload
from benchmarks.figures import Figure, check
from dispatcher.formats.scenario import Scenario, ScenarioJob
from dispatcher.model.fleet import ClusterSpec, Fleet
from dispatcher.model.resources import Resources
from dispatcher.model.states import JobState
from dispatcher.server.runtime.gc_tuning import freezing_new_objects
from dispatcher.simulation.simulator import Simulation

CLUSTERS, NODES, QUEUES, JOBS = 4, 1_000, 10, 5_000
OVERLOAD = 3
MEAN_RUNTIME = 600
MOST_TIMES = 15


def scenario(scale: int) -> Scenario:
    """Work arrives at three times the rate at which the scarcest resource can serve it."""
    rng, queues = random.Random(0), QUEUES * scale
    nodes = {f"cluster-{n}": tuple(workload.nodes(NODES // CLUSTERS, n)) for n in range(CLUSTERS * scale)}
    specs = list(islice(workload.jobs(queues=queues), JOBS * scale))
    capacity = Resources.total((node.allocatable, 1) for some in nodes.values() for node in some)
    asked = Resources.total((pods.requests, pods.count) for spec in specs for pods in spec.pod_sets)
    span = max(asked[name] / capacity[name] for name in asked) * MEAN_RUNTIME / OVERLOAD
    jobs = (
        ScenarioJob(
            spec, runtime=rng.randrange(60, 2 * MEAN_RUNTIME - 60), submit=round(rng.uniform(0, span))
        )
        for spec in specs
    )
    fleet = Fleet(clusters=tuple(map(ClusterSpec, nodes)), queues=tuple(workload.queues(queues)), nodes=nodes)
    return Scenario(fleet, tuple(jobs))


def seconds(scale: int) -> float:
    with freezing_new_objects():
        given = scenario(scale)
    began = time.process_time()
    timeline = Simulation(given).run()
    took = time.process_time() - began
    check(all(job.state is JobState.SUCCEEDED for job in timeline.jobs), "every job succeeded")
    return took


def measure() -> Iterator[Figure]:
    # The large one goes first, so that a benchmark beside it can only make the ratio worse.
    large, small = seconds(10), seconds(1)
    name = f"`simulate`: {10 * JOBS:,} jobs, {10 * NODES:,} nodes, {10 * CLUSTERS} clusters"
    against = f"{large / small:.1f} times the {small:.0f} s of a tenth of each"
    yield Figure(
        measure=name,
        result=f"{large:.0f} s",
        against=against,
        target=f"{MOST_TIMES} times",
        met=large / small <= MOST_TIMES,
    )
