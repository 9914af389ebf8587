"""Every eviction is one that the rules of preemption allow."""

from collections import Counter
from dataclasses import dataclass

import pytest

from tests.scheduling.promises.oracle import (
    DOWN,
    UP,
    branch,
    capacity,
    find_plan,
    fits,
    guarantee,
    lineage,
    settings,
)
from tests.scheduling.promises.playback import Preemption, random_history
from tests.scheduling.promises.scenarios import GPU
from tests.support.seeds import seeds

USUAL = range(24)
RECLAIM_FREELY_FOR, EARLIEST_LOAN = 600, 900


@dataclass
class Rules:
    """The rules as they apply to one plan. A gang that grows is judged as if it asked for one pod."""

    plan: Preemption

    def __post_init__(self):
        self.before, self.job, self.scenario = self.plan.before, self.plan.claimant, self.plan.before.scenario
        self.pods = len(self.plan.nodes) or 1
        self.node = (self.plan.nodes or self.before.allocations[self.job].nodes)[0]
        self.flavor = self.scenario.flavor(self.node)
        self.after = self.before
        for victim in self.plan.victims:
            self.after = self.after.without(victim.job, victim.nodes)

    def allow_some_order(self):
        def may_go(state, victim, nodes):
            left = Counter(state.allocations[victim].nodes) - Counter(nodes)
            return left >= Counter(self.after.allocations[victim].nodes) and self.allow(state, victim, nodes)

        def is_enough(state):
            return all(
                len(state.allocations[v].nodes) <= len(self.after.allocations[v].nodes) for v in victims
            )

        victims = [victim.job for victim in self.plan.victims]
        return find_plan(self.before, victims, may_go, is_enough) is not None

    def allow(self, state, victim, nodes):
        held, theirs = state.allocations[victim], branch(self.scenario, victim, self.job)
        whole = len(nodes) == len(held.nodes)
        if not victim.preemptible or (held.started and state.is_protected(victim)):
            return False
        if (whole and not self.plan.nodes) or state.is_covered_against(victim, self.job, DOWN):
            return False
        if any(each.job is victim and each.rule == "reservation" for each in self.plan.victims):
            return held.since >= self.before.reserved_at[self.job] + EARLIEST_LOAN
        if not theirs:
            return victim.priority < self.job.priority
        ours = branch(self.scenario, self.job, victim)
        if any(self.after.covers(queue, self.job, self.flavor, UP, self.pods) for queue in ours):
            return True
        scope = self.flavor if held.flavor == self.flavor else ""
        counted = [r for r in self.job.pod if not self.is_companion(r, victim)]
        over = [
            r
            for r in counted
            if r in victim.pod
            and all(state.allocated(q, r, scope) > state.deserved(q, r, scope, DOWN) for q in theirs)
        ]
        if over and self.is_guaranteed_what_it_lacks(ours[-1]):
            return True
        wait = state.now - state.waiting_since[self.job]
        if whole and held.started and state.now - held.since > RECLAIM_FREELY_FOR + 4 * wait + 1e-6:
            return False

        def gets(resource):
            return self.after.allocated(ours[-1], resource, scope) + self.pods * self.job.pod[resource]

        def keeps(resource):
            return state.allocated(theirs[-1], resource, scope) - len(nodes) * victim.pod[resource]

        if any(gets(r) > state.deserved(ours[-1], r, scope, UP) for r in counted):
            return False
        our_weight, their_weight = (settings(self.scenario, each[-1]).weight for each in (ours, theirs))
        return any(keeps(r) >= state.deserved(theirs[-1], r, scope, DOWN) for r in over) or (
            victim.lead == self.job.lead
            and keeps(victim.lead) * our_weight >= gets(victim.lead) * their_weight
        )

    def is_companion(self, resource, victim):
        """Whether both jobs keep within their GPUs' part of a node, and the GPUs are the more fully used."""
        if resource == GPU or not victim.lead == self.job.lead == GPU:
            return False
        nodes = [node.resources for node in self.scenario.nodes if GPU in node.resources]
        part = max(node[resource] / node[GPU] for node in nodes)
        used, used_gpus = (
            self.before.allocated((), r, self.flavor) / capacity(self.scenario, r, self.flavor)
            for r in (resource, GPU)
        )
        return used <= used_gpus and all(j.pod[resource] <= part * j.pod[GPU] for j in (self.job, victim))

    def is_guaranteed_what_it_lacks(self, queue):
        within = {
            resource
            for resource, amount in self.job.pod.items()
            for scope in ("", self.flavor)
            if guarantee(self.scenario, queue, resource, scope)
            and self.after.is_within_guarantee(queue, resource, scope, UP, self.pods * amount)
        }
        nodes = [node for node in self.scenario.nodes if node.cluster == self.node.cluster]
        others = [{r: amount} for r, amount in self.job.pod.items() if r not in within]
        return bool(within) and all(fits(pod, self.pods, nodes, self.before.room()) for pod in others)


@pytest.mark.parametrize("seed", seeds(USUAL))
def test_the_rules_allow_each_plans_victims_in_some_order(seed):
    for plan in random_history(seed).preemptions:
        assert Rules(plan).allow_some_order(), plan


def test_the_scenarios_use_every_rule():
    plans = [plan for seed in USUAL for plan in random_history(seed).preemptions]
    victims = [victim for plan in plans for victim in plan.victims]
    assert {victim.rule for victim in victims} >= {"priority", "guarantee", "fair-share", "reservation"}
    assert any(not victim.whole for victim in victims)
    assert any(len({victim.job.queue for victim in plan.victims}) > 1 for plan in plans)
    assert any(plan.before.scenario.flavored for plan in plans)
    assert any(len(lineage(plan.before.scenario, plan.claimant)) == 3 for plan in plans)
