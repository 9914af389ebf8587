"""Who may be preempted for a waiting job, and a ledger that keeps a choice of victims within the rules."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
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


class Prey:
    """The holders that one claimant may take from. `lifts_at` is when time alone will add to them."""

    def __init__(self, state: State, job: Job, requests: Resources, *, reclaim: bool) -> None:
        self._state = state
        self._job = job
        self._leaf = state.tree[job.queue]
        self._requests = requests
        self._reclaim = reclaim
        self._holders: dict[frozenset[str], list[Holder]] = {}
        self._surplus: dict[frozenset[str], dict[str, float]] = {}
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
        if short not in self._surplus:
            self._surplus[short] = self._surplus_within_reach(short)
        surplus = self._surplus[short]
        return all(surplus[name] >= amount for name, amount in amounts.items())

    def _surplus_within_reach(self, short: frozenset[str]) -> dict[str, float]:
        surplus: dict[str, float] = dict.fromkeys(short, 0)
        for ours in self._leaf.lineage:
            if ours.parent and (rule := self._rule(ours, short)):
                for name in short:
                    gentle = sum(max(0, branch.surplus(name)) for branch in ours.parent.children)
                    surplus[name] += math.inf if rule is Rule.GUARANTEE else gentle
        return surplus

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
                    if any(branch.surplus(name) > 0 for name in short):
                        yield from self._in_branch(branch, rule, _Loss.none_yet(branch, short))

    def _in_branch(self, branch: Queue, rule: Rule, loss: _Loss) -> Iterator[Holder | None]:
        may_lose: dict[Resources, bool] = {}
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
                    if may_go_whole and run.charged not in may_lose:
                        may_lose[run.charged] = loss.plus(run.charged).is_allowed(rule)
                    yield self._holder(run, rule, branch, may_go_whole=may_go_whole and may_lose[run.charged])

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
        return Holder(run, rule, branch, age, may_go_whole, spare_pods)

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


def most_obtainable(holders: list[Holder], resource: str) -> int:
    """No choice of victims among the holders frees more."""
    held: Counter[tuple[Queue | None, Rule]] = Counter()
    for holder in holders:
        held[holder.branch, holder.rule] += holder.run.charged[resource]
    return sum(
        min(amount, max(0, branch.surplus(resource))) if branch and rule is Rule.FAIR_SHARE else amount
        for (branch, rule), amount in held.items()
    )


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
