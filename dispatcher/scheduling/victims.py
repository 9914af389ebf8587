"""Who may be preempted for a waiting job, and a ledger that keeps a choice of victims within the rules."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from dispatcher.model.decisions import Rule
from dispatcher.model.jobs import Job, Pod
from dispatcher.model.resources import PODS, Amounts, Resources
from dispatcher.model.states import AttemptState
from dispatcher.scheduling.queues import Queue
from dispatcher.scheduling.sites import Run
from dispatcher.scheduling.state import State

WAIT_COUNTS = 4  # each second that a claimant waits exposes work that is this many seconds older
_NEXT_MOMENT = 1.0


@dataclass(eq=False, slots=True)
class Holder:
    """A run that the claimant may take pods from."""

    run: Run
    rule: Rule
    branch: Queue | None  # its side of the common ancestor; None within the claimant's own queue
    age: float
    may_go_whole: bool
    pods: list[Pod]  # those booked
    spare_pods: int  # above its minimum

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


class Prey:
    """The holders that one claimant may take from. `lifts_at` is when time alone will add to them."""

    def __init__(self, state: State, job: Job, requests: Resources, *, reclaim: bool) -> None:
        self._state = state
        self._job = job
        self._leaf = state.tree[job.queue]
        self._requests = requests
        self._reclaim = reclaim
        self._holders: dict[frozenset[str], list[Holder]] = {}
        self.lifts_at = math.inf

    def might_exist(self) -> bool:
        """A quick test, made before anything is known of what the job is short of."""
        if self._has_lower_jobs():
            return True
        return self._reclaim and any(
            name in self._requests and self._rule(queue, frozenset([name]))
            for queue in self._leaf.lineage
            if queue.parent
            for name in queue.parent.overdrawn_below()
        )

    def might_free(self, amounts: Amounts, short: frozenset[str]) -> bool:
        """A quick test on the queues' accounts alone: gentle reclaim frees no more than their surplus."""
        if self._has_lower_jobs():
            return True
        rules = [(ours, rule) for ours in self._leaf.lineage if (rule := self._rule(ours, short))]
        if not rules or any(rule is Rule.GUARANTEE for _, rule in rules):
            return bool(rules)
        others = [branch for ours, _ in rules if ours.parent for branch in ours.parent.children]
        return all(
            sum(max(0, branch.allocated[name] - branch.deserved.get(name, 0)) for branch in others) >= amount
            for name, amount in amounts.items()
        )

    def _has_lower_jobs(self) -> bool:
        return any(priority < self._job.priority for priority in self._state.evictable.get(self._leaf, ()))

    def holders(self, short: frozenset[str]) -> list[Holder]:
        if short and short not in self._holders:
            self._holders[short] = list(filter(None, chain(self._own(), self._others(short))))
        return self._holders.get(short, [])

    def _own(self) -> Iterator[Holder | None]:
        for priority, runs in self._state.evictable.get(self._leaf, {}).items():
            if priority < self._job.priority:
                yield from (self._holder(run, Rule.PRIORITY) for run in runs if run.site.connected)

    def _others(self, short: frozenset[str]) -> Iterator[Holder | None]:
        for ours in self._leaf.lineage if self._reclaim else ():
            if ours.parent and (rule := self._rule(ours, short)):
                for branch in ours.parent.children:
                    if max((surplus := _surplus(branch, short)).values()) > 0:
                        yield from self._in_branch(branch, rule, surplus)

    def _in_branch(self, branch: Queue, rule: Rule, surplus: dict[str, int]) -> Iterator[Holder | None]:
        for leaf in branch.leaves():
            # Gentle reclaim reaches a run once now - began <= freely + WAIT_COUNTS * (now - waiting_since).
            reach = WAIT_COUNTS * self._job.waiting_since - leaf.reclaim_freely_for
            for run in chain.from_iterable(self._state.evictable.get(leaf, {}).values()):
                attempt = run.attempt
                may_go_whole = (
                    rule is Rule.GUARANTEE
                    or self._has_come((reach - attempt.admitted_at) / (WAIT_COUNTS - 1))
                    or attempt.state is AttemptState.CLAIMING
                )
                has_grown = len(attempt.pods) > attempt.terms.gang.min_pods
                if (may_go_whole or has_grown) and run.site.usable and self._is_past(attempt.admitted_at):
                    may_go_whole = may_go_whole and _may_lose(surplus, run.charged, rule)
                    yield self._holder(run, rule, branch, may_go_whole=may_go_whole)

    def _rule(self, ours: Queue, short: frozenset[str]) -> Rule | None:
        """By which rule this branch may reclaim from its siblings."""
        requests = self._requests
        if not ours.stays_within(ours.deserved, requests, short):
            return None
        if ours.stays_within(ours.guarantee, requests, short):
            return Rule.GUARANTEE
        return Rule.FAIR_SHARE if ours.stays_within(ours.deserved, requests, requests) else None

    def _holder(
        self, run: Run, rule: Rule, branch: Queue | None = None, *, may_go_whole: bool = True
    ) -> Holder | None:
        spare_pods = run.charged[PODS] - run.attempt.terms.gang.min_pods
        began, min_runtime = run.attempt.admitted_at, self._state.tree[run.job.queue].min_runtime
        has_begun = run.attempt.state is not AttemptState.CLAIMING
        if not (may_go_whole or spare_pods) or (min_runtime and not has_begun):
            return None
        if not self._is_past(began) or not self._has_come(began + min_runtime):
            return None
        age = self._state.now - began if has_begun else 0
        return Holder(run, rule, branch, age, may_go_whole, run.booked, spare_pods)

    def _is_past(self, moment: float) -> bool:
        return moment < self._state.now or self._has_come(moment + _NEXT_MOMENT)

    def _has_come(self, time: float) -> bool:
        if time > self._state.now:
            self.lifts_at = min(self.lifts_at, time)
        return time <= self._state.now


class Ledger:
    """Takes units one by one while the rules allow, and gives the latest ones back."""

    def __init__(self, state: State, short: frozenset[str]) -> None:
        self._state = state
        self._short = short
        self.takings: list[Taking] = []
        self._taken: dict[Holder, list[Taking]] = {}
        self._lost: Counter[tuple[Queue | None, str]] = Counter()

    def preview(self, unit: Unit) -> Taking | None:
        """What taking the unit would mean, or None if it may not be taken now."""
        holder, earlier = unit.holder, self._taken.get(unit.holder, [])
        if earlier and earlier[-1].whole:
            return None
        gone = {pod.serial for taking in earlier for pod in taking.pods}
        if unit.pod is None:
            pods = [pod for pod in holder.pods if pod.serial not in gone]
        elif unit.pod.serial not in gone and _is_spare(holder, unit.pod, gone):
            pods = [unit.pod]
        else:
            return None
        amounts = holder.run.requests(pods)
        if holder.branch and not _may_lose(self._left_to_lose(holder.branch), amounts, holder.rule):
            return None
        age = holder.age if unit.pod is None else min(holder.age, self._state.now - unit.pod.booked_at)
        return Taking(unit, pods, amounts, self._state.tree.fraction(amounts) * age)

    def take(self, unit: Unit) -> Taking | None:
        taking = self.preview(unit)
        if taking:
            self.takings.append(taking)
            self._taken.setdefault(unit.holder, []).append(taking)
            self._count(taking, 1)
        return taking

    def give_back(self, keep: int) -> None:
        while len(self.takings) > keep:
            taking = self.takings.pop()
            self._taken[taking.unit.holder].pop()
            self._count(taking, -1)

    def _count(self, taking: Taking, sign: int) -> None:
        for name in self._short:
            self._lost[taking.unit.holder.branch, name] += sign * taking.amounts[name]

    def _left_to_lose(self, branch: Queue) -> dict[str, int]:
        return {name: n - self._lost[branch, name] for name, n in _surplus(branch, self._short).items()}


def most_obtainable(holders: list[Holder], resource: str) -> int:
    """No choice of victims among the holders frees more."""
    held: Counter[tuple[Queue | None, Rule]] = Counter()
    for holder in holders:
        held[holder.branch, holder.rule] += holder.run.charged[resource]
    return sum(
        min(amount, max(0, _surplus(branch, [resource])[resource]))
        if branch and rule is Rule.FAIR_SHARE
        else amount
        for (branch, rule), amount in held.items()
    )


def _surplus(branch: Queue, resources: Iterable[str]) -> dict[str, int]:
    return {name: branch.allocated[name] - branch.deserved.get(name, 0) for name in resources}


def _may_lose(surplus: dict[str, int], amounts: Resources, rule: Rule) -> bool:
    if max(surplus.values()) <= 0:
        return False
    return rule is Rule.GUARANTEE or all(amounts[name] <= max(0, spare) for name, spare in surplus.items())


def _is_spare(holder: Holder, pod: Pod, gone: set[int]) -> bool:
    if len(gone) >= holder.spare_pods:
        return False
    least = next(pods.min for pods in holder.run.attempt.terms.gang.sets if pods.name == pod.set)
    return sum(other.set == pod.set and other.serial not in gone for other in holder.pods) > least


def harm(takings: list[Taking]) -> tuple[bool, float, float, int]:
    """Lowest is best: no whole job, then the lowest highest priority, then the least work lost."""
    if not takings:
        return False, -math.inf, 0, 0
    return (
        any(taking.whole for taking in takings),
        max(taking.run.job.priority for taking in takings),
        sum(taking.work for taking in takings),
        sum(len(taking.pods) for taking in takings),
    )
