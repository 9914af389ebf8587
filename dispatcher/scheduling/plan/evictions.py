"""Victims, and a ledger that keeps a choice of them within the rules."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from dispatcher.model.decisions import Rule
from dispatcher.model.jobs import Pod
from dispatcher.model.resources import Resources
from dispatcher.scheduling.cache.cluster_info import Run
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import State

Harm = tuple[bool, float, float, int]  # see `harm`


@dataclass(eq=False)
class Holder:
    """A run that the claimant may take pods from."""

    run: Run
    rule: Rule
    branch: Queue | None  # its side of the common ancestor; None within the claimant's own queue
    age: float
    may_go_whole: bool
    spare_pods: int  # above its minimum

    @cached_property
    def pods(self) -> list[Pod]:
        return self.run.booked

    @cached_property
    def on_node(self) -> dict[str, list[Pod]]:
        on_node: dict[str, list[Pod]] = {}
        for pod in self.pods:
            on_node.setdefault(pod.node, []).append(pod)
        return on_node

    def is_under(self, queue: Queue) -> bool:
        return self.run.account is not None and queue in self.run.account.queue.lineage


class Unit(NamedTuple):
    """One pod above a job's minimum or, with no pod, the whole job."""

    holder: Holder
    pod: Pod | None


class Taking(NamedTuple):
    unit: Unit
    pods: list[Pod]  # for a whole job, those not taken one by one before
    amounts: Resources
    work: float  # in seconds of the whole fleet

    @property
    def whole(self) -> bool:
        return self.unit.pod is None

    @property
    def run(self) -> Run:
        return self.unit.holder.run


class Ledger:
    """Takes units one by one while the rules allow, and gives the latest ones back."""

    def __init__(self, state: State, short: frozenset[str]) -> None:
        self._state = state
        self._short = short
        self.takings: list[Taking] = []
        self._taken: set[Unit] = set()
        self._spare: dict[Holder, Counter[str | None]] = {}  # pods above the minimum: by set, and in all
        self._losses: dict[Queue, list[_Loss]] = {}  # for each branch, as it stood after each taking

    def preview(self, unit: Unit) -> Taking | None:
        """What taking the unit would mean, or None if it may not be taken now."""
        holder, pod = unit
        if unit in self._taken or Unit(holder, None) in self._taken:
            return None
        if pod is None:
            untouched = holder not in self._spare
            pods = (
                holder.pods if untouched else [p for p in holder.pods if Unit(holder, p) not in self._taken]
            )
            age = holder.age
        elif min(self._spare_of(holder)[key] for key in (pod.set, None)) > 0:
            pods, age = [pod], min(holder.age, self._state.now - pod.booked_at)
        else:
            return None
        amounts = holder.run.requests(pods)
        if holder.branch and not self._loss(holder.branch).plus(amounts).is_allowed(holder.rule):
            return None
        return Taking(unit, pods, amounts, self._state.tree.fraction(amounts) * age)

    def take(self, unit: Unit) -> Taking | None:
        taking, (holder, pod) = self.preview(unit), unit
        if taking:
            self.takings.append(taking)
            self._taken.add(unit)
            if pod:
                self._spare[holder].subtract((pod.set, None))
            if holder.branch:
                self._losses[holder.branch].append(self._loss(holder.branch).plus(taking.amounts))
        return taking

    def give_back(self, keep: int) -> None:
        while len(self.takings) > keep:
            holder, pod = unit = self.takings.pop().unit
            self._taken.remove(unit)
            if pod:
                self._spare[holder].update((pod.set, None))
            if holder.branch:
                self._losses[holder.branch].pop()

    def _spare_of(self, holder: Holder) -> Counter[str | None]:
        if holder not in self._spare:
            spare = self._spare[holder] = Counter(pod.set for pod in holder.pods)
            spare.subtract({pods.name: pods.min for pods in holder.run.attempt.terms.gang.sets})
            spare[None] = holder.spare_pods
        return self._spare[holder]

    def _loss(self, branch: Queue) -> _Loss:
        if branch not in self._losses:
            self._losses[branch] = [_Loss.none_yet(branch, self._short)]
        return self._losses[branch][-1]


class _Loss(NamedTuple):
    """What a branch has lost of each resource that the claimant is short of."""

    rows: list[tuple[str, int, int, int]]  # resource, the branch's surplus, lost in all, lost to one victim

    @staticmethod
    def none_yet(branch: Queue, short: frozenset[str]) -> _Loss:
        return _Loss([(name, branch.surplus(name), 0, 0) for name in short])

    def plus(self, amounts: Resources) -> _Loss:
        return _Loss(
            [
                (name, surplus, lost + amounts[name], max(most, amounts[name]))
                for name, surplus, lost, most in self.rows
            ]
        )

    def is_allowed(self, rule: Rule) -> bool:
        """The branch must be above its deserved before each victim, so the largest counts as the last."""
        return any(surplus > lost - most for _, surplus, lost, most in self.rows) and (
            rule is Rule.GUARANTEE or all(lost <= max(0, surplus) for _, surplus, lost, _ in self.rows)
        )


def harm(takings: list[Taking]) -> Harm:
    """Lowest is best: no whole job, then the lowest highest priority, then the least work lost."""
    if not takings:
        return False, -math.inf, 0, 0
    return (
        any(taking.whole for taking in takings),
        max(taking.run.job.priority for taking in takings),
        sum(taking.work for taking in takings),
        sum(len(taking.pods) for taking in takings),
    )
