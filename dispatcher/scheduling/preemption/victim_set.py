"""A growing choice of victims, which `policy.py` checks at every step."""

from __future__ import annotations

from collections import Counter

from dispatcher.scheduling.plan.evictions import EvictionUnit, PlannedEviction, Preemptee
from dispatcher.scheduling.preemption.policy import BranchLoss
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import EngineState


class VictimSet:
    """Takes units one by one while the rules allow, and gives the latest ones back."""

    def __init__(self, state: EngineState, short: frozenset[str]) -> None:
        self._state = state
        self._short = short
        self.evictions: list[PlannedEviction] = []
        self._taken: set[EvictionUnit] = set()
        self._spare: dict[Preemptee, Counter[str | None]] = {}  # pods above the minimum: by set, and in all
        self._losses: dict[Queue, list[BranchLoss]] = {}  # for each branch, as it stood after each taking

    def preview(self, unit: EvictionUnit) -> PlannedEviction | None:
        """What taking the unit would mean, or None if it may not be taken now."""
        preemptee, pod = unit
        if unit in self._taken or EvictionUnit(preemptee, None) in self._taken:
            return None
        if pod is None:
            untouched = preemptee not in self._spare
            pods = (
                preemptee.pods
                if untouched
                else [p for p in preemptee.pods if EvictionUnit(preemptee, p) not in self._taken]
            )
            age = preemptee.age
        elif min(self._spare_of(preemptee)[key] for key in (pod.set, None)) > 0:
            pods, age = [pod], min(preemptee.age, self._state.now - pod.booked_at)
        else:
            return None
        amounts = preemptee.allocation.requests(pods)
        if preemptee.branch and not self._loss(preemptee.branch).plus(amounts).is_allowed(preemptee.rule):
            return None
        return PlannedEviction(unit, pods, amounts, self._state.tree.fraction(amounts) * age)

    def take(self, unit: EvictionUnit) -> PlannedEviction | None:
        eviction, (preemptee, pod) = self.preview(unit), unit
        if eviction:
            self.evictions.append(eviction)
            self._taken.add(unit)
            if pod:
                self._spare[preemptee].subtract((pod.set, None))
            if preemptee.branch:
                self._losses[preemptee.branch].append(self._loss(preemptee.branch).plus(eviction.amounts))
        return eviction

    def give_back(self, keep: int) -> None:
        while len(self.evictions) > keep:
            preemptee, pod = unit = self.evictions.pop().unit
            self._taken.remove(unit)
            if pod:
                self._spare[preemptee].update((pod.set, None))
            if preemptee.branch:
                self._losses[preemptee.branch].pop()

    def _spare_of(self, preemptee: Preemptee) -> Counter[str | None]:
        if preemptee not in self._spare:
            spare = self._spare[preemptee] = Counter(pod.set for pod in preemptee.pods)
            spare.subtract({pods.name: pods.min for pods in preemptee.allocation.attempt.terms.gang.sets})
            spare[None] = preemptee.spare_pods
        return self._spare[preemptee]

    def _loss(self, branch: Queue) -> BranchLoss:
        if branch not in self._losses:
            self._losses[branch] = [BranchLoss.none_yet(branch, self._short)]
        return self._losses[branch][-1]
