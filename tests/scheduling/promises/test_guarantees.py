"""A guarantee is honoured: a job within it starts as soon as victims stop, and is never reclaimed."""

from dataclasses import replace

import pytest

from tests.scheduling.promises.oracle import DOWN, UP, find_plan, lineage, places, settings
from tests.scheduling.promises.playback import random_history
from tests.support.seeds import seeds

USUAL = range(24)


def covering_queue(state, job, flavor):
    """Returns the lowest queue whose guarantee would cover the waiting job on that flavor, if any."""
    queues = lineage(state.scenario, job)
    return next((queue for queue in queues if state.covers(queue, job, flavor, DOWN, job.minimum)), None)


def plan_by_guarantee(state, job, queue, nodes):
    """Returns evictions of jobs outside the queue, neither covered nor protected, that make room there."""
    candidates = [
        other
        for other, held in state.allocations.items()
        if not state.is_in(other, queue)
        and not state.is_protected(other)
        and (set(held.nodes) & set(nodes) or any(state.is_in(other, q) for q in state.full_queues(job)))
    ]
    # Jobs within one guarantee take turns, so free room may be reserved for another of them. The job must
    # then make do with the room that it frees, and under a capability it may have to wait.
    is_bound = any(o is not job and o in state.reserved_at and state.is_in(o, queue) for o in state.waiting)
    if is_bound and any(settings(state.scenario, q).capability for q in lineage(state.scenario, job)):
        return None

    def is_enough(after):
        if not is_bound:
            return after.has_room(job, nodes)
        return after.has_room(job, nodes, after.freed_since(state))

    return find_plan(
        state, candidates, lambda now, victim, _: not now.is_covered_against(victim, job, UP), is_enough
    )


def covered_waiters(history):
    """Each state is judged as it stood at its end, so the engine must wake when a protection is lifted."""
    for state, until in history.periods():
        state = replace(state, now=max(state.now, until - 0.5))
        for job in state.waiting:
            for (_, flavor), nodes in places(state.scenario, job).items():
                if queue := covering_queue(state, job, flavor):
                    yield state, job, queue, nodes


@pytest.mark.parametrize("seed", seeds(USUAL))
def test_a_covered_job_waits_only_if_no_evictions_could_make_room(seed):
    for state, job, queue, nodes in covered_waiters(random_history(seed)):
        plan = plan_by_guarantee(state, job, queue, nodes)
        assert plan is None, f"{job.name} is covered by {queue} and could evict {plan} {state}"


@pytest.mark.parametrize("seed", seeds(USUAL))
def test_a_claim_waits_only_for_pods_that_are_stopping(seed):
    for state in random_history(seed).states:
        claims = [job.name for job, held in state.allocations.items() if not held.started]
        assert state.releasing or not claims, state


@pytest.mark.parametrize("seed", seeds(USUAL))
def test_no_other_queue_reclaims_a_covered_job(seed):
    for plan in random_history(seed).preemptions:
        for victim in plan.victims:
            assert not plan.before.is_covered_against(victim.job, plan.claimant, DOWN), plan


def test_the_scenarios_have_covered_jobs_that_reclaim_and_others_that_cannot():
    histories = list(map(random_history, USUAL))
    plans = [plan for history in histories for plan in history.preemptions]
    assert sum(any(victim.rule == "guarantee" for victim in plan.victims) for plan in plans) >= len(USUAL) / 2
    assert sum(any(covered_waiters(history)) for history in histories) >= len(USUAL) / 5
