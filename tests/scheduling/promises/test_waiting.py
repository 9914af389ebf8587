"""Room does not idle for long while a job that could use it waits, and no job waits for ever."""

import random
from dataclasses import replace
from functools import cache

import pytest

from tests.scheduling.promises.oracle import UP, lineage, places
from tests.scheduling.promises.playback import play, random_history
from tests.scheduling.promises.scenarios import DAY, GPU, HOUR, Job, amounts, random_scenario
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

    No queue has a guarantee, since the jobs that one covers may always go first, or a capability.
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
    queues = [replace(queue, guarantee={}, capability={}) for queue in scenario.queues]
    return large, play(replace(scenario, nodes=nodes, queues=queues, jobs=stream + large), until=LONGEST_WAIT)


@pytest.mark.parametrize("seed", seeds(USUAL_STREAMS))
def test_a_large_job_starts_although_small_ones_never_stop_arriving(seed):
    large, history = behind_a_stream(seed)
    assert max(history.inputs) > LONGEST_WAIT - DAY
    started = {attempt.job for attempt in history.attempts}
    assert [job.name for job in large if job.name not in started] == [], history.states[-1]
