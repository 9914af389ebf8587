"""Companions change nothing, and nor does hardware that nobody can use.

The oracle is the same workload played without them. Its jobs are of one size, since a different choice
between two equally good nodes would otherwise change all that follows.
"""

import math
import random
from dataclasses import replace
from functools import cache

import pytest

from tests.scheduling.promises.playback import play
from tests.scheduling.promises.scenarios import (
    GPU,
    MODELS,
    USERS,
    Job,
    Node,
    Scenario,
    amounts,
    random_nodes,
    random_queues,
)
from tests.support.seeds import seeds

USUAL = range(10)


@cache
def gpus_alone(seed):
    """Each queue in turn submits a batch of jobs that never end."""
    rng = random.Random(seed)
    nodes, gpus, grace = random_nodes(rng), rng.choice([1, 2, 4]), rng.choice([0, 30])
    queues = [
        replace(queue, guarantee={key: n for key, n in queue.guarantee.items() if key[0] == GPU})
        for queue in random_queues(rng, flavored=False)
    ]
    slots = sum(node.resources.get(GPU, 0) for node in nodes) // gpus
    jobs = [
        Job(f"{queue}{n}", queue, {GPU: gpus}, user=rng.choice(USERS), grace=grace, submit=200 * turn)
        for turn, queue in enumerate(rng.sample("xyzw", 4))
        for n in range(rng.choice([2, slots // 2, slots]) if turn else slots)
    ]
    scenario = Scenario(nodes, queues, jobs, flavored=False)
    return scenario, play(scenario)


def with_companions(job, cores, gib):
    gpus = job.pod[GPU]
    return replace(job, pod=amounts(gpus, gpus * cores, gpus * gib))


def timeline(history):
    return sorted((each.admitted_at, each.job, each.stop_at or math.inf) for each in history.attempts)


def assert_queues_end_up_alike(history, expected):
    """The two may differ by one job, since the rules leave open who gets what cannot be divided."""
    assert history.came_to_rest
    state, other = history.states[-1], expected.states[-1]
    for queue in [("lab",), ("lab", "x"), ("lab", "y"), ("z",), ("w",)]:
        difference = state.allocated(queue, GPU) - other.allocated(queue, GPU)
        assert abs(difference) <= state.scenario.jobs[0].pod[GPU], (queue, state, other)


@pytest.mark.parametrize("seed", seeds(USUAL))
def test_the_same_cpu_and_memory_beside_each_gpu_change_no_start_and_no_eviction(seed):
    scenario, history = gpus_alone(seed)
    jobs = [with_companions(job, 6, 64) for job in scenario.jobs]
    assert timeline(play(replace(scenario, jobs=jobs))) == timeline(history)


@pytest.mark.parametrize("seed", seeds(USUAL))
def test_different_companions_in_each_queue_change_no_share(seed):
    (scenario, history), rng = gpus_alone(seed), random.Random(seed)
    parts = {queue: (rng.choice([1, 4, 6]), rng.choice([8, 32, 64])) for queue in "xyzw"}
    jobs = [with_companions(job, *parts[job.queue]) for job in scenario.jobs]
    assert_queues_end_up_alike(play(replace(scenario, jobs=jobs)), history)


@pytest.mark.parametrize("seed", seeds(USUAL))
def test_hardware_that_nobody_can_use_changes_no_share(seed):
    (scenario, history), rng = gpus_alone(seed), random.Random(seed)
    cluster = rng.choice([scenario.nodes[0].cluster, "c"])
    idle = [Node(f"idle{n}", cluster, "private", amounts(*MODELS["big"]), tainted=True) for n in range(3)]
    assert_queues_end_up_alike(play(replace(scenario, nodes=scenario.nodes + idle)), history)


def test_queues_reclaim_by_guarantee_and_by_fair_share_in_the_scenarios():
    plans = [gpus_alone(seed)[1].preemptions for seed in USUAL]
    assert sum(map(bool, plans)) > len(USUAL) / 2
    assert {v.rule for each in plans for plan in each for v in plan.victims} >= {"guarantee", "fair-share"}
