"""Many unlike jobs from several queues arrive at once on an idle fleet."""

import random

import pytest

from tests.support.engine import Bench
from tests.support.scenarios import GPU, cluster, job, nodes, pods

QUEUES = [{"name": f"q{number}", "weight": 1 + number % 3} for number in range(8)]


def flooded(seed):
    rng = random.Random(seed)
    kinds = nodes("cpu", 4, cpu=48, memory="192Gi"), nodes("gpu", 4, cpu=96, memory="768Gi", gpu=8)
    bench = Bench([cluster(name, *kinds) for name in "abc"], QUEUES)

    def some_pods():
        size = {"cpu": rng.randint(1, 10), "memory": f"{rng.randint(2, 30)}Gi", "gpu": rng.choice([0, 1, 2])}
        return pods(count=rng.choice([1, 1, 1, 1, 2, 4, 12]), **size)

    bench.submit(*(job(f"j{n}", some_pods(), queue=rng.choice(QUEUES)["name"]) for n in range(500)))
    return bench


@pytest.mark.parametrize("seed", range(2))
def test_the_fleet_fills_fairly_with_few_claims_undone_and_nothing_evicted_later(seed):
    bench = flooded(seed)
    assert len(bench.decisions("withdraw")) < len(bench.decisions("admit")) / 8
    assert sum(status.available[GPU] for status in bench.engine.clusters()) <= 96 * 0.05
    for queue in QUEUES:
        status = bench.queue(queue["name"])
        assert status.allocated[GPU] >= 0.75 * status.deserved[GPU]
    for _ in range(5):
        bench.step(1)
    assert not bench.decisions("evict")


@pytest.mark.parametrize(
    ("position", "priority", "state"), [(0, 0, "Starting"), (1, 5, "Starting"), (1, 0, "Pending")]
)
def test_a_job_above_its_queues_share_is_overtaken_only_behind_the_first_and_by_its_own_priority(
    position, priority, state
):
    bench = Bench([cluster("c", nodes(count=4, cpu=64, gpu=8))], [{"name": "a"}, {"name": "b"}])
    jobs = [job(f"{q}{n}", pods(gpu=1, cpu=f"{1000 + n}m"), queue=q) for q in "ab" for n in range(30)]
    jobs[0]["priority"] = priority
    jobs.insert(position, job("large", pods(count=18, gpu=1), queue="a", priority=priority))
    bench.submit(*jobs)
    assert bench.state("large")[0] == state
    assert not bench.decisions("evict")
