"""A growing choice of victims, which `policy.py` checks at every step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from dispatcher.model.decisions import Rule
from dispatcher.model.resources import Resources
from dispatcher.scheduling.plan.evictions import EvictionUnit, PlannedEviction, Preemptee
from dispatcher.scheduling.preemption.policy import EvictionPolicy, Rights
from dispatcher.scheduling.quota.charges import ONE_JOB
from dispatcher.scheduling.quota.queue import Queue


class VictimSet:
    """Takes units one by one while the rule allows, and gives the latest ones back."""

    def __init__(self, policy: EvictionPolicy, rights: Rights) -> None:
        self.evictions: list[PlannedEviction] = []
        self._policy = policy
        self._rights = rights
        self._taken: set[EvictionUnit] = set()
        self._spare: dict[Preemptee, Counter[str | None]] = {}  # pods above the minimum: by set, and in all
        self._changes: dict[Queue, Counter[str]] = {}
        # For each branch, its largest eviction so far, as that stood after each of its evictions.
        self._largest: dict[Queue, list[PlannedEviction]] = {}

    def preview(self, unit: EvictionUnit) -> PlannedEviction | None:
        """Returns what taking the unit would mean, or None if it may not be taken now."""
        preemptee, pod = unit
        state = self._policy.state
        if unit in self._taken or EvictionUnit(preemptee, None) in self._taken:
            return None
        if pod is None and preemptee not in self._spare:
            pods, amounts, age = preemptee.pods, preemptee.allocation.charged, preemptee.age
        elif pod is None:
            pods = [each for each in preemptee.pods if EvictionUnit(preemptee, each) not in self._taken]
            amounts, age = preemptee.allocation.charges(pods) + ONE_JOB, preemptee.age
        elif min(self._spare_of(preemptee)[key] for key in (pod.set, None)) > 0:
            pods, age = [pod], min(preemptee.age, state.now - pod.booked_at)
            amounts = preemptee.allocation.charges(pods)
        else:
            return None
        rule = self._rule(unit, amounts) or self._rule_before_largest(unit, amounts)
        if rule is None:
            return None
        size = state.tree.fraction(amounts)
        return PlannedEviction(unit, pods, amounts, rule, size=size, work=size * age)

    def take(self, unit: EvictionUnit) -> PlannedEviction | None:
        eviction, (preemptee, pod) = self.preview(unit), unit
        if eviction:
            self.evictions.append(eviction)
            self._taken.add(unit)
            if pod:
                self._spare[preemptee].subtract((pod.set, None))
            if preemptee.path:
                self._post(preemptee, eviction.amounts, -1)
                largest = self._largest.setdefault(preemptee.path[-1], [])
                largest.append(max([*largest[-1:], eviction], key=lambda each: each.size))
        return eviction

    def take_all(self, evictions: Iterable[PlannedEviction]) -> bool:
        """Takes them smallest first, and single pods before whole jobs. Returns whether all were allowed."""
        return all(
            self.take(each.unit) for each in sorted(evictions, key=lambda each: (each.whole, each.size))
        )

    def give_back(self, keep: int) -> None:
        while len(self.evictions) > keep:
            eviction = self.evictions.pop()
            preemptee, pod = eviction.unit
            self._taken.remove(eviction.unit)
            if pod:
                self._spare[preemptee].update((pod.set, None))
            if preemptee.path:
                self._post(preemptee, eviction.amounts, 1)
                self._largest[preemptee.path[-1]].pop()

    def _rule(self, unit: EvictionUnit, amounts: Resources) -> Rule | None:
        return self._policy.rule_for(
            unit.preemptee, amounts, whole=unit.pod is None, rights=self._rights, changes=self._changes
        )

    def _rule_before_largest(self, unit: EvictionUnit, amounts: Resources) -> Rule | None:
        """Each victim is judged just before it goes, so a branch can lose most if its largest goes last."""
        earlier = self._largest.get(unit.preemptee.path[-1]) if unit.preemptee.path else None
        if not earlier or earlier[-1].rule is Rule.FAIR_SHARE:  # By that rule, the order makes no difference.
            return None
        largest = earlier[-1]
        self._post(largest.unit.preemptee, largest.amounts, 1)
        rule = self._rule(unit, amounts)
        self._post(unit.preemptee, amounts, -1)
        still_allowed = rule and self._rule(largest.unit, largest.amounts)
        self._post(unit.preemptee, amounts, 1)
        self._post(largest.unit.preemptee, largest.amounts, -1)
        return rule if still_allowed else None

    def _post(self, preemptee: Preemptee, amounts: Resources, sign: int) -> None:
        for queue in preemptee.path:
            change = self._changes.setdefault(queue, Counter())
            for key, amount in amounts.items():
                change[key] += sign * amount

    def _spare_of(self, preemptee: Preemptee) -> Counter[str | None]:
        if preemptee not in self._spare:
            spare = self._spare[preemptee] = Counter(pod.set for pod in preemptee.pods)
            spare.subtract({pods.name: pods.min for pods in preemptee.allocation.attempt.terms.gang.sets})
            spare[None] = preemptee.spare_pods
        return self._spare[preemptee]
