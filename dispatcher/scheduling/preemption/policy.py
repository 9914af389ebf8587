"""The rule for who may be evicted. `preemptees.py` and `policy_bounds.py` hold its quick bounds.

A waiting job, the claimant, may evict lower priorities in its own queue, and jobs that borrowed its reserved
room. To reclaim from another queue, the two branches just below the common ancestor are compared: the
claimant's as it would stand after the whole plan, and the victim's as it stands just before that victim goes.
A job that a guarantee covers is never reclaimed. A victim is *over* if every queue from its leaf up to its
branch holds more than it deserves of a resource that both jobs ask for.

- A branch within its guarantee may take any victim that is over. As a fallback, if the guarantee covers the
  job, it may take any other victim.
- A branch within what it deserves may take a young victim that is over, if the victim's branch keeps what it
  deserves. As a fallback, it may take a young victim with the same lead resource, if the victim's branch
  keeps as much of that for its weight as the claimant's will have.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum, auto
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dispatcher.model.decisions import Rule
from dispatcher.model.flavors import lead_resource
from dispatcher.model.jobs import Job
from dispatcher.model.resources import NOTHING, Amounts
from dispatcher.scheduling.backfill.long_waiters import LONG_WAIT
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.plan.evictions import PlannedEviction, Preemptee
from dispatcher.scheduling.preemption.turnover import Turnover
from dispatcher.scheduling.quota.charges import key_of
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Floats, Ints, Mask

WAIT_COUNTS = 4  # Each second that a claimant waits exposes work that is this many seconds older.
_NEXT_MOMENT = 1.0
_SLACK = 1 + 1e-9

QueueChanges = Mapping[Queue, Amounts]  # what a plan adds to each queue's allocated; victims are negative


class Assume(Enum):
    """What a search assumes that victims inside the claimant's own branch will do for that branch."""

    NOTHING = auto()
    WITHIN_DESERVED = auto()
    WITHIN_GUARANTEE = auto()


class Stage(NamedTuple):
    """How far one search for victims may go. A later stage is tried only if the earlier ones find no plan."""

    fallback: bool  # Each rule's fallback applies.
    assume: Assume
    # A guarantee that covers the job also counts for the branches above it. Otherwise a sibling that cannot
    # be evicted would void the guarantee.
    cover_from_below: bool = False


STAGES = [Stage(fallback, assume) for fallback in (False, True) for assume in Assume]
STAGES.append(Stage(True, Assume.WITHIN_GUARANTEE, cover_from_below=True))


class Right(NamedTuple):
    """What one of the claimant's branches may take from its siblings."""

    by_guarantee: bool  # any victim that is over
    any_victim: bool
    by_fair_share: bool
    by_fair_share_of_lead: bool  # Only the claimant's companion resources are above deserved.
    equalize_to: int | None  # How much of the lead resource the branch will hold, if that fallback applies.


class Rights(NamedTuple):
    """For each of the claimant's branches that has a right, and the flavor by whose figures it is judged."""

    by_branch: tuple[tuple[Queue, str, Right], ...]
    assumed: bool  # They rest on an assumption, so a plan must be confirmed.


class EvictionPolicy:
    """What one claimant may evict, to start one minimum or to grow by it."""

    def __init__(
        self, state: EngineState, job: Job, minimum: Minimum, turnover: Turnover, *, growing: bool = False
    ) -> None:
        self.state = state
        self.job = job
        self.leaf = state.tree.leaf_of(job)
        self.requests = minimum.requests
        self.flavor = minimum.flavor
        self.lead = lead_resource(minimum.requests)
        self.growing = growing  # A gang that grows takes only pods above other jobs' minimums.
        self.borrowers = {} if growing else state.borrowers_for(job)
        self.outranks = any(priority < job.priority for priority in self.leaf.evictable)
        self.protection_ends_at = math.inf  # the first time at which it may evict more, with nothing new
        self._minimum = minimum
        self._turnover = turnover
        self._has_guarantee = any(queue.guarantee for queue in self.leaf.lineage)

    @cached_property
    def companions(self) -> dict[str, float]:
        """The resources of which it asks for no more than its accelerators' part of a node, with that part.

        They do not count between two jobs with the same lead resource that both keep within that part. A
        resource that is more fully used than the accelerators is no companion, since jobs compete for it.
        """
        parts, units = self.state.per_accelerator.get(self.lead, {}), self.requests[self.lead]
        used = partial(self.state.tree.used_fraction, flavor=self.flavor)
        return {
            name: parts[name]
            for name, amount in self.requests.items()
            if amount <= parts.get(name, 0) * units and used(name) <= used(self.lead) * _SLACK
        }

    @cached_property
    def is_guaranteed(self) -> bool:
        """Whether it has a right by guarantee as things stand, whatever it turns out to be short of."""
        return self._has_guarantee and any(
            right.by_guarantee for _, _, right in self.rights(STAGES[0], short=None).by_branch
        )

    def rights(
        self, stage: Stage, short: frozenset[str] | None, victims: QueueChanges | None = None
    ) -> Rights:
        """`short` is what it lacks, or None for anything. Known `victims` replace the stage's assumption."""
        found, assumed, covered_below = [], False, False
        has_victims_inside = self.outranks
        for queue in self.leaf.lineage if self.state.may_reclaim else ():
            has_victims_inside |= queue in self._borrowers_queues
            after: Amounts = self._minimum.charges
            if victims and queue in victims:
                after = {
                    key: after.get(key, 0) + change
                    for key, change in {**dict.fromkeys(after, 0), **victims[queue]}.items()
                }
            # At best, the victims inside the branch free as much as the claimant takes.
            assume = stage.assume if has_victims_inside and victims is None else Assume.NOTHING
            for_guarantee = NOTHING if assume is Assume.WITHIN_GUARANTEE else after
            for_deserved = after if assume is Assume.NOTHING else NOTHING
            covered = queue.covers(self.requests, self.flavor, for_guarantee)
            covered = covered_below = covered or (covered_below and stage.cover_from_below)
            by_guarantee = covered or self._is_within_guarantee(queue, short, for_guarantee)
            for scope in self._scopes:
                over = {
                    r for r in self.requests if not queue.is_within_deserved(key_of(r, scope), for_deserved)
                }
                of_lead, lead = not over or over <= self.companions.keys(), key_of(self.lead, scope)
                if by_guarantee or of_lead:
                    level = queue.allocated[lead] + for_deserved.get(lead, 0)
                    right = Right(
                        by_guarantee=by_guarantee,
                        any_victim=covered and stage.fallback,
                        by_fair_share=not over,
                        by_fair_share_of_lead=of_lead,
                        equalize_to=level if of_lead and stage.fallback else None,
                    )
                    found.append((queue, scope, right))
                    has_victims_inside, assumed = True, assumed or assume is not Assume.NOTHING
        return Rights(tuple(found), assumed)

    def rights_after(
        self, stage: Stage, short: frozenset[str], evictions: Iterable[PlannedEviction]
    ) -> Rights:
        """Returns the rights that it really has if those victims go."""
        victims: dict[Queue, Counter[str]] = {}
        for eviction in evictions:
            for queue in eviction.unit.preemptee.leaf.lineage:
                victims.setdefault(queue, Counter()).subtract(eviction.amounts)
        return self.rights(stage, short, victims)

    def rule_for(
        self, victim: Preemptee, amounts: Amounts, *, whole: bool, rights: Rights, changes: QueueChanges
    ) -> Rule | None:
        """Returns the rule that allows taking `amounts` from the victim, after the earlier `changes`."""
        if not victim.path and victim.allocation.job.priority < self.job.priority:
            return None if self._would_undo_a_reclaim(victim, amounts) else Rule.PRIORITY
        allocation = victim.allocation
        if any(
            q.covers(allocation.whole, allocation.attempt.flavor, changes.get(q, NOTHING))
            for q in victim.path
        ):
            return None
        if allocation in self.borrowers:
            return Rule.RESERVATION
        branch = victim.path[-1]
        scope = self.flavor if allocation.attempt.flavor == self.flavor else ""
        right = next(
            (r for ours, s, r in rights.by_branch if ours.parent is branch.parent and s == scope), None
        )
        if right is None:
            return None
        same_lead = lead_resource(allocation.whole) == self.lead
        over = [
            key
            for key in self._contested(victim, scope, same_lead=same_lead)
            if not any(queue.is_within_deserved(key, changes.get(queue, NOTHING)) for queue in victim.path)
        ]
        if right.any_victim or (right.by_guarantee and over):
            return Rule.GUARANTEE
        if (whole and not victim.is_young) or not (
            right.by_fair_share or (same_lead and right.by_fair_share_of_lead)
        ):
            return None
        change = changes.get(branch, NOTHING)
        if any(branch.surplus(key) + change.get(key, 0) >= amounts.get(key, 0) > 0 for key in over):
            return Rule.FAIR_SHARE
        lead, ours = key_of(self.lead, scope), self.leaf.lineage[-len(branch.lineage)]
        keeps = branch.allocated[lead] + change.get(lead, 0) - amounts.get(lead, 0)
        if (
            same_lead
            and right.equalize_to is not None
            and keeps * ours.weight >= right.equalize_to * branch.weight
        ):
            return Rule.FAIR_SHARE
        return None

    def unprotected(self, rows: Ints, among: Mask) -> Mask:
        """Returns which of those allocations have run for their `minRuntime`, and at least a moment."""
        table = self.state.allocation_table
        began, min_runtime = table.began[rows], self.state.queue_columns.min_runtime[table.leaf[rows]]
        may: Mask = among & ~(table.claiming[rows] & (min_runtime > 0))
        may &= ~self._not_until(
            began + _NEXT_MOMENT, may & (began >= self.state.now) & ~table.tentative[rows]
        )
        may &= ~self._not_until(began + min_runtime, may)
        return may

    def young(self, rows: Ints, among: Mask) -> Mask:
        """Returns which of those allocations the fair-share rule may evict whole.

        They have run no longer than `reclaimFreelyFor` plus `WAIT_COUNTS` times the job's wait. The wait
        does not count while room is changing hands by itself.

        One that had waited for `LONG_WAIT` is spared until the job has waited that long too. Otherwise a job
        that is larger than its queue's share would lose its room as soon as it got it.
        """
        table, now = self.state.allocation_table, self.state.now
        if (long_waiters := among & (table.waited[rows] >= LONG_WAIT)).any():
            until = np.full(len(rows), self.job.waiting_since + LONG_WAIT)
            among = among & ~self._not_until(until, long_waiters)
        freely_until = table.began[rows] + self.state.queue_columns.reclaim_freely_for[table.leaf[rows]]
        older = among & (freely_until < now) & ~table.claiming[rows]
        if not older.any():
            return among
        # This solves `now <= freely_until + WAIT_COUNTS * (now - waiting_since)` for `now`.
        times = (WAIT_COUNTS * self.job.waiting_since - freely_until) / (WAIT_COUNTS - 1)
        young: Mask = among & ~self._not_until(np.maximum(times, self.spares_older_work_until), older)
        return young

    @cached_property
    def spares_older_work_until(self) -> float:
        return self._turnover.spares_older_work_until(self.job, self._minimum)

    @cached_property
    def _scopes(self) -> list[str]:
        """Victims on its flavor are judged by that flavor's figures, and any others by the totals."""
        elsewhere = len(self._minimum.needs) > 1 or any(
            q.capability or q.guarantee for q in self.leaf.lineage
        )
        return [self.flavor, ""] if self.flavor and elsewhere else [self.flavor]

    @cached_property
    def _borrowers_queues(self) -> set[Queue]:
        return {queue for each in self.borrowers for queue in self.state.tree.leaf_of(each.job).lineage}

    def _is_within_guarantee(self, queue: Queue, short: frozenset[str] | None, change: Amounts) -> bool:
        """Whether the queue is within its guarantee on all that the job is short of."""
        if not queue.guarantee:
            return False
        within = {
            name
            for name in self.requests
            for key in (name, key_of(name, self.flavor))
            if key in queue.guarantee and queue.is_within_guarantee(key, change)
        }
        return bool(within) if short is None else short <= within

    def _would_undo_a_reclaim(self, victim: Preemptee, amounts: Amounts) -> bool:
        """Whether a job that was evicted would come back, uncovered, in place of a covered one.

        Another queue could then evict it again and lose the room to the covered job, and so on for ever.
        """
        job, allocation = self.job, victim.allocation
        if not (self._has_guarantee and job.attempts and allocation.attempt.admitted_at >= job.waiting_since):
            return False
        change = {key: amount - amounts.get(key, 0) for key, amount in self._minimum.charges.items()}
        return any(
            queue.covers(allocation.whole, allocation.attempt.flavor)
            and not queue.covers(self.requests, self.flavor, change)
            for queue in self.leaf.lineage
        )

    def _contested(self, victim: Preemptee, scope: str, *, same_lead: bool) -> Iterator[str]:
        """Yields the keys of the resources that the victim holds and the claimant asks for."""
        held, companions = victim.allocation.charged, self.companions if same_lead else {}
        for name in self.requests:
            if key_of(name, scope) in held and not (
                name in companions and held[name] <= companions[name] * held[self.lead]
            ):
                yield key_of(name, scope)

    def _not_until(self, times: Floats, among: Mask) -> Mask:
        future: Mask = among & (times > self.state.now)
        self.protection_ends_at = min(
            self.protection_ends_at, float(times.min(where=future, initial=math.inf))
        )
        return future
