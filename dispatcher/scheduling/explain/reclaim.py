"""Says why a job whose queue is under its share does not evict anyone yet."""

from __future__ import annotations

import math

from dispatcher.model.states import Reason
from dispatcher.model.wording import duration_text
from dispatcher.scheduling.explain.shares import others_over
from dispatcher.scheduling.explain.situation import Situation
from dispatcher.scheduling.preemption.policy import STAGES, EvictionPolicy
from dispatcher.scheduling.preemption.preemptees import Preemptees
from dispatcher.scheduling.preemption.turnover import Turnover


def reclaim_notes(situation: Situation) -> tuple[str, ...]:
    if situation.reason is not Reason.NO_ROOM or not situation.takes_turns:
        return ()
    state, now = situation.state, situation.now
    state.tree.refresh_shares()
    policy = EvictionPolicy(state, situation.job, situation.options[0].minimum, Turnover(state))
    rights = policy.rights(STAGES[-1], short=None)
    preemptees = Preemptees(policy, rights)  # Finding them also sets `protection_ends_at`.
    if not now < policy.protection_ends_at < math.inf:
        if rights.by_branch and not len(preemptees) and others_over(state, situation.job, situation.flavors):
            return (
                "it can take nothing from those who are over their share: their jobs are protected, or so "
                "large that losing one would leave them with too little",
            )
        return ()
    wait = duration_text(policy.protection_ends_at - now)
    if policy.protection_ends_at == policy.spares_older_work_until:
        return (
            "it evicts no long-running job for now, since jobs keep starting on its nodes and room should "
            f"come free by itself; unless more start, that ends in {wait}",
        )
    return (f"some jobs whose room it could take are still protected; the first protection ends in {wait}",)
