"""Room does not idle for long while a job that could use it waits, and no job waits for ever."""

import random
from dataclasses import replace
from functools import cache

import pytest

from tests.scheduling.promises.oracle import UP, lineage, places
from tests.scheduling.promises.playback import play, random_history
from tests.scheduling.promises.scenarios import (
    CORE,
    CPU,
    DAY,
    GPU,
    HOUR,
    MODELS,
    USERS,
    Job,
    Node,
    Queue,
    Scenario,
    amounts,
    random_scenario,
)
from tests.support.seeds import seeds

USUAL, USUAL_STREAMS = range(24), range(3)
LONGEST_IDLE = 8 * HOUR  # Each reservation lends within four hours, and another job's may follow it.
LONGEST_WAIT = 6 * DAY


def could_borrow(state, job, flavor):
    """Reserved room is lent only to jobs that could be evicted at any time."""
    covered = any(state.covers(q, job, flavor, UP, job.minimum) for q in lineage(state.scenario, job))
    return job.preemptible and not state.min_runtime(job) and not covered


def idle_periods(history):
    """Yields how long each waiting job has fitted in free room by the end of each state."""
    since = {}
    for state, until in history.periods():
        free = state.room(at_once=True)
        since = {
            job: since.get(job, state.now)
            for job in state.waiting
            for (_, flavor), nodes in places(state.scenario, job).items()
            if state.has_room(job, nodes, free) and could_borrow(state, job, flavor)
        }
        yield from ((until - start, job, state) for job, start in since.items())


@pytest.mark.parametrize("seed", seeds(USUAL))
def test_a_job_that_fits_in_free_room_does_not_wait_long(seed):
    for seconds, job, state in idle_periods(random_history(seed)):
        assert seconds <= LONGEST_IDLE, f"{job.name} fits {state}"


def test_reservations_keep_room_idle_in_the_scenarios():
    assert sum(any(idle_periods(random_history(seed))) for seed in USUAL) >= len(USUAL) / 5


@cache
def behind_a_stream(seed):
    """Small jobs keep the fleet full for ever, and then two that need a whole node each arrive.

    No queue has a guarantee, since the jobs that one covers may always go first.
    """
    scenario, rng = random_scenario(seed), random.Random(seed)
    nodes = scenario.nodes[:3]
    stream = [
        Job(
            f"small{n}",
            rng.choice("xyzw"),
            amounts(2, rng.choice([4, 12]), rng.choice([32, 128])),
            preemptible=rng.random() < 0.7,
            runtime=rng.randrange(8 * HOUR, 16 * HOUR, 60),
            repeats=True,
        )
        for n in range(3 + sum(node.resources.get(GPU, 0) for node in nodes) // 2)
    ]
    large = [
        Job(f"large{queue}", queue, amounts(gpus, 6 * gpus, 64 * gpus), submit=100, runtime=HOUR)
        for queue, gpus in zip(rng.sample("xyzw", 2), [8, rng.choice([4, 8])], strict=True)
    ]
    queues = [replace(queue, guarantee={}) for queue in scenario.queues]
    return large, play(replace(scenario, nodes=nodes, queues=queues, jobs=stream + large), until=LONGEST_WAIT)


@pytest.mark.parametrize("seed", seeds(USUAL_STREAMS))
def test_a_large_job_starts_although_small_ones_never_stop_arriving(seed):
    large, history = behind_a_stream(seed)
    assert max(history.inputs) > LONGEST_WAIT - DAY
    started = {attempt.job for attempt in history.attempts}
    assert [job.name for job in large if job.name not in started] == [], history.states[-1]


def behind_siblings(seed, by_user):
    """The nodes have room to spare. Small jobs keep a shared capability full, and a large one needs most."""
    rng, most, users = random.Random(seed), 8, "abcde"
    nodes = [Node(f"big{n}", "a", "big", amounts(*MODELS["big"])) for n in range(3)]
    lab = Queue("lab", capability={GPU: most}, by_user=by_user)
    queues = [lab] if by_user else [lab, *(Queue(user, "lab") for user in users)]

    def job(name, user, gpus, **fields):
        return Job(name, "lab" if by_user else user, amounts(gpus, gpus, 32 * gpus), user=user, **fields)

    stream = [
        job(
            f"small{n}",
            users[n % 4],
            1,
            preemptible=rng.random() < 0.7,
            runtime=rng.randrange(5 * HOUR, 11 * HOUR, 60),
            repeats=True,
        )
        for n in range(2 * most)
    ]
    # Its owner holds something throughout, and so is last in the order whenever room comes free.
    held = replace(job("held", users[4], 0), pod=amounts(0, 60, 8))
    large = job("large", users[4], rng.choice([6, 8]), submit=100, runtime=HOUR)
    # An older job that waits elsewhere must not hide the large one.
    elsewhere = [Job(name, "other", amounts(1, 4, 32), preemptible=False) for name in ("runs", "waits")]
    queues.append(Queue("other", capability={GPU: 1}))
    return play(Scenario(nodes, queues, [*elsewhere, held, *stream, large], False), until=LONGEST_WAIT)


@pytest.mark.parametrize("by_user", [False, True])
@pytest.mark.parametrize("seed", seeds(USUAL_STREAMS))
def test_a_large_job_starts_although_siblings_keep_their_shared_capability_full(seed, by_user):
    history = behind_siblings(seed, by_user)
    assert max(history.inputs) > LONGEST_WAIT - DAY
    assert [attempt.outcome for attempt in history.attempts if attempt.job == "large"] == ["succeeded"]


@pytest.mark.parametrize("seed", seeds(USUAL_STREAMS))
def test_a_job_that_lends_its_room_under_a_capability_still_gets_nodes_on_a_full_fleet(seed):
    rng = random.Random(seed)
    nodes = [Node(f"big{n}", "a", "big", amounts(*MODELS["big"])) for n in range(3)]
    stream = [
        Job(
            f"{queue}{n}",
            queue,
            amounts(2, 4, 32),
            runtime=rng.randrange(5 * HOUR, 11 * HOUR, 60),
            preemptible=queue == "capped",
            repeats=True,
        )
        for queue, count in (("capped", 6), ("other", 14))
        for n in range(count)
    ]
    large = Job("large", "capped", amounts(8, 16, 128), submit=100, runtime=HOUR)
    queues = [Queue("capped", capability={GPU: 8}), Queue("other")]
    history = play(Scenario(nodes, queues, [*stream, large], False), until=LONGEST_WAIT)
    assert [attempt.outcome for attempt in history.attempts if attempt.job == "large"] == ["succeeded"]


@pytest.mark.parametrize("seed", seeds(range(41, 44)))
def test_no_job_starves_under_capabilities_at_several_levels(seed):
    scenario, rng = random_scenario(seed), random.Random(seed + 1000)
    capabilities = [{}, {GPU: 8}, {GPU: 8}, {GPU: 12}, {CPU: 64 * CORE}]
    queues = [
        replace(
            q,
            guarantee={},
            capability=rng.choice(capabilities),
            by_user=q.name != "lab" and rng.random() < 0.3,
        )
        for q in scenario.queues
    ]

    def job(name, queue, pod, **fields):
        return Job(name, queue, pod, user=rng.choice(USERS), preemptible=rng.random() < 0.7, **fields)

    def small(name):
        queue, pod = (
            rng.choice("xyzw"),
            amounts(rng.choice([1, 2, 2]), rng.choice([4, 12]), rng.choice([32, 128])),
        )
        return replace(job(name, queue, pod, repeats=True), runtime=rng.randrange(8 * HOUR, 20 * HOUR, 60))

    jobs = [small(f"small{n}") for n in range(16)]
    for queue, gpus in zip(rng.sample("xyzw", 3), [8, 8, 4], strict=True):
        jobs.append(job(f"large{queue}", queue, amounts(gpus, 6 * gpus, 64 * gpus), submit=100, runtime=HOUR))
    history = play(replace(scenario, nodes=scenario.nodes[:3], queues=queues, jobs=jobs), until=10 * DAY)
    last = history.states[-1]
    assert last.now > 9 * DAY
    assert [job.name for job in last.waiting if last.now - last.waiting_since[job] > LONGEST_WAIT] == []
