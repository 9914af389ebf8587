"""No work is thrown away for nothing."""

import pytest

from tests.scheduling.promises.oracle import places
from tests.scheduling.promises.playback import random_history
from tests.support.seeds import seeds

USUAL = range(24)
MOMENT = 1  # A job cannot be evicted in the second in which it started.


def real_victims(plan):
    """A claim that is withdrawn has done no work."""
    return [victim for victim in plan.victims if plan.before.allocations[victim.job].started]


@pytest.mark.parametrize("seed", seeds(USUAL))
def test_no_job_starts_that_the_same_state_then_evicts(seed):
    history = random_history(seed)
    for plan in history.preemptions:
        for victim in real_victims(plan):
            since, now = plan.before.allocations[victim.job].since, plan.before.now
            if victim.whole and now <= since + MOMENT:
                # A victim whose pods have gone is news too, since only then does it wait again.
                has_returned = plan.before.waiting_since[plan.claimant] > max(
                    plan.claimant.submit, since - MOMENT
                )
                assert has_returned or any(since < time <= now for time in history.inputs), plan


@pytest.mark.parametrize("seed", seeds(USUAL))
def test_no_victim_is_needless(seed):
    for plan in random_history(seed).preemptions:
        before, job = plan.before, plan.claimant
        if not plan.nodes:
            continue
        nodes = places(before.scenario, job)[plan.nodes[0].cluster, before.scenario.flavor(plan.nodes[0])]
        # Room that looks free may be reserved for another job.
        is_bound = any(other is not job for other in before.reserved_at)
        for spared in real_victims(plan):
            after = before
            for victim in plan.victims:
                after = after if victim is spared else after.without(victim.job, victim.nodes)
            room = after.freed_since(before) if is_bound else after.room()
            assert not after.has_room(job, nodes, room), f"{spared.job.name} is needless when {plan}"


@pytest.mark.parametrize("seed", seeds(USUAL))
def test_evictions_come_to_an_end(seed):
    history = random_history(seed)
    assert history.came_to_rest, history.preemptions[-4:]


def test_the_scenarios_have_plans_with_several_victims_and_starts_that_are_called_off():
    plans = [plan for seed in USUAL for plan in random_history(seed).preemptions]
    assert sum(len(real_victims(plan)) > 1 for plan in plans) >= len(USUAL) / 4
    assert sum(real_victims(plan) != plan.victims for plan in plans) >= len(USUAL) / 4
