"""A growing choice of victims, which `policy.py` checks at every step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from dispatcher.model.decisions import Rule
from dispatcher.model.jobs import Pod
from dispatcher.model.resources import Resources
from dispatcher.scheduling.plan.evictions import EvictionUnit, PlannedEviction, Preemptee
from dispatcher.scheduling.preemption.policy import EvictionPolicy, Rights
from dispatcher.scheduling.quota.queue import Queue

_LikeUnits = tuple[Preemptee, str | None, str]  # its single pods of one set and flavor, or the whole job


class VictimSet:
    """Takes units one by one while the rule allows, and gives the latest ones back."""

    def __init__(self, policy: EvictionPolicy, rights: Rights) -> None:
        self.evictions: list[PlannedEviction] = []
        self._policy = policy
        self._rights = rights
        self._taken: set[EvictionUnit] = set()
        self._spare: dict[Preemptee, Counter[str | None]] = {}  # pods above the minimum: by set, and in all
        self._taken_singly: dict[Preemptee, Counter[str]] = {}  # the charges of those pods
        self._pod_charges: dict[_LikeUnits, Resources] = {}
        self._rules: dict[_LikeUnits, Rule | None] = {}  # valid until a unit is taken or given back
        self._sizes: dict[Resources, float] = {}
        self._changes: dict[Queue, Counter[str]] = {}
        # For each branch, its largest eviction so far, as that stood after each of its evictions.
        self._largest: dict[Queue, list[PlannedEviction]] = {}

    def preview(self, unit: EvictionUnit) -> PlannedEviction | None:
        """Returns what taking the unit would mean, or None if it may not be taken now.

        So that this is quick for a large gang, a whole job's `pods` still list those that were taken singly.
        """
        preemptee, pod = unit
        state = self._policy.state
        # Two gangs could otherwise take one pod's room from each other for ever, with no time passing.
        if pod and self._policy.growing and pod.booked_at >= state.now:
            return None
        if unit in self._taken or EvictionUnit(preemptee, None) in self._taken:
            return None
        if pod and min((spare := self._spare_of(preemptee))[pod.set], spare[None]) <= 0:
            return None
        key = (preemptee, pod.set, pod.flavor) if pod else (preemptee, None, "")
        if key not in self._rules:
            amounts = self._amounts(unit, key)
            self._rules[key] = self._rule(unit, amounts) or self._rule_before_largest(unit, amounts)
        if (rule := self._rules[key]) is None:
            return None
        amounts, age = self._amounts(unit, key), preemptee.age
        if amounts not in self._sizes:
            self._sizes[amounts] = state.tree.fraction(amounts)
        size, age = self._sizes[amounts], min(age, state.now - pod.booked_at) if pod else age
        return PlannedEviction(unit, [pod] if pod else preemptee.pods, amounts, rule, size, size * age)

    def not_taken(self, preemptee: Preemptee, pods: list[Pod]) -> list[Pod]:
        """Returns those of the preemptee's pods that have not been taken singly."""
        if preemptee not in self._taken_singly:
            return pods
        return [pod for pod in pods if EvictionUnit(preemptee, pod) not in self._taken]

    def take(self, unit: EvictionUnit, *, on_trial: bool = False) -> PlannedEviction | None:
        """A unit that is taken `on_trial` will be given back, so its `pods` stay as `preview` has them."""
        eviction, (preemptee, pod) = self.preview(unit), unit
        if eviction:
            if not (pod or on_trial):
                eviction = eviction._replace(pods=self.not_taken(preemptee, eviction.pods))
            self.evictions.append(eviction)
            self._taken.add(unit)
            self._rules.clear()
            if pod:
                self._count(preemptee, pod, eviction.amounts, 1)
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
            self._rules.clear()
            if pod:
                self._count(preemptee, pod, eviction.amounts, -1)
            if preemptee.path:
                self._post(preemptee, eviction.amounts, 1)
                self._largest[preemptee.path[-1]].pop()

    def _amounts(self, unit: EvictionUnit, key: _LikeUnits) -> Resources:
        preemptee, pod = unit
        if pod is None:
            taken = self._taken_singly.get(preemptee)
            return preemptee.allocation.charged.less(taken) if taken else preemptee.allocation.charged
        if key not in self._pod_charges:
            self._pod_charges[key] = preemptee.allocation.charges([pod])
        return self._pod_charges[key]

    def _count(self, preemptee: Preemptee, pod: Pod, amounts: Resources, sign: int) -> None:
        if preemptee not in self._taken_singly:
            self._taken_singly[preemptee] = Counter()
        spare, taken = self._spare[preemptee], self._taken_singly[preemptee]
        spare[pod.set] -= sign
        spare[None] -= sign
        for key, amount in amounts.items():
            taken[key] += sign * amount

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
            change = self._changes.get(queue) or self._changes.setdefault(queue, Counter())
            for key, amount in amounts.items():
                change[key] += sign * amount

    def _spare_of(self, preemptee: Preemptee) -> Counter[str | None]:
        if preemptee not in self._spare:
            spare = self._spare[preemptee] = Counter(pod.set for pod in preemptee.pods)
            spare.subtract({pods.name: pods.min for pods in preemptee.allocation.attempt.terms.gang.sets})
            spare[None] = preemptee.spare_pods
        return self._spare[preemptee]
