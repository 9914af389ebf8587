"""Equals end up equal, on the hardware that they both can use."""

import random
from dataclasses import replace
from functools import cache

import pytest

from tests.scheduling.promises.oracle import DOWN, find_plan, leaf_of, places
from tests.scheduling.promises.playback import play
from tests.scheduling.promises.scenarios import (
    GPU,
    Job,
    Queue,
    Scenario,
    random_job,
    random_nodes,
    random_pod,
)
from tests.support.seeds import seeds

USUAL = range(12)


def two_equals(seed):
    """Two queues or people want more than there is, and the first is there before the second.

    Only the first can use all nodes in some seeds, and a third queue has jobs of any kind in others.
    """
    rng = random.Random(seed)
    nodes, flavored, parent = random_nodes(rng), rng.random() < 0.5, rng.choice(["", "lab"])
    if rng.random() < 0.3:
        queues, owners = [Queue("x", parent, by_user=True)], [("x", "ada"), ("x", "bob")]
    else:
        common = {"weight": rng.randint(1, 2), "guarantee": rng.choice([{}, {}, {(GPU, ""): 2}])}
        queues, owners = [Queue(name, parent, **common) for name in "xy"], [("x", "ada"), ("y", "ada")]
    pod = next(pod for pod in iter(lambda: random_pod(rng), None) if 0 < pod.get(GPU, 0) <= 4)
    pods, model = rng.choice([1, 1, 2]), rng.choice(["", "big", "small"])
    models = [rng.choice([model, ""]) if flavored else model, model]
    count = 2 + sum(node.resources.get(GPU, 0) for node in nodes) // (pods * pod[GPU])
    alike = Job("", "", pod, count=pods, minimum=pods, grace=rng.choice([0, 30]))
    jobs = [
        replace(alike, name=f"{side}{n}", queue=queue, user=user, model=model, submit=submit)
        for side, (queue, user), model, submit in zip(
            ("first", "second"), owners, models, (0, rng.choice([0, 100, 20_000])), strict=True
        )
        for n in range(count)
    ]
    others = [random_job(rng, f"j{n}", elastic=True, graces=True) for n in range(rng.choice([0, 0, 5]))]
    jobs += [replace(job, queue="z") for job in others]
    return Scenario(nodes, [Queue("lab"), *queues, Queue("z")], jobs, flavored)


@cache
def history_of(seed):
    return play(two_equals(seed))


def plan_to_even_out(state, poorer, richer, flavor, nodes):
    """Returns evictions that start the `poorer` job, and leave the other side with at least as much."""
    ours, theirs = leaf_of(state.scenario, poorer), leaf_of(state.scenario, richer)
    # A third queue can leave both deserving less than they hold. Neither then has a right to reclaim.
    if any(
        state.allocated(ours, r, flavor) + poorer.minimum * n > state.deserved(ours, r, flavor, DOWN)
        for r, n in poorer.pod.items()
    ):
        return None
    level = state.allocated(ours, GPU, flavor) + poorer.minimum * poorer.pod[GPU]
    return find_plan(
        state,
        [
            job
            for job, held in state.allocations.items()
            if state.is_in(job, theirs) and held.nodes[0] in nodes
        ],
        lambda now, job, pods: now.without(job, pods).allocated(theirs, GPU, flavor) >= level,
        lambda after: after.has_room(poorer, nodes),
    )


@pytest.mark.parametrize("seed", seeds(USUAL))
def test_at_rest_no_eviction_could_bring_two_equals_closer(seed):
    history = history_of(seed)
    assert history.came_to_rest
    state = history.states[-1]
    first, second = (
        next(job for job in state.waiting if job.name.startswith(side)) for side in ("first", "second")
    )
    for poorer, richer in ((first, second), (second, first)):
        for (_, flavor), nodes in places(state.scenario, second).items():
            plan = plan_to_even_out(state, poorer, richer, flavor, nodes)
            assert not plan, f"{poorer.name} could evict {plan} {state}"


def test_the_second_of_two_equals_has_to_reclaim_in_the_scenarios():
    reclaimed = [
        history.states[-1].scenario
        for history in map(history_of, USUAL)
        if any(plan.claimant.name.startswith("second") for plan in history.preemptions)
    ]
    assert len(reclaimed) >= len(USUAL) / 3
    assert any(scenario.flavored for scenario in reclaimed)
    assert any(queue.by_user for scenario in reclaimed for queue in scenario.queues)
