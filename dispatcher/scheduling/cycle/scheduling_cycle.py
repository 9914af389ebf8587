"""One round of decisions.

1. Fire the deadlines that have passed.
2. Start the claims whose victims are gone.
3. Judge which waiting jobs could ever start, and work out each queue's share from that.
4. Walk the order. Each job starts in free room, or preempts, or reserves, or is passed over.
5. Grow elastic gangs.
6. Bring usage up to date.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial

from dispatcher.model.states import Reason
from dispatcher.scheduling.actions import allocate, grow, preempt, refresh_feasibility, start_claims
from dispatcher.scheduling.actions.admit import admit
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Run
from dispatcher.scheduling.cycle.group_iterator import FewTurns, Turns
from dispatcher.scheduling.cycle.prefilter import Sieve
from dispatcher.scheduling.pending.job_groups import Group
from dispatcher.scheduling.plan.plans import Choice
from dispatcher.scheduling.preemption.policy import Prey
from dispatcher.scheduling.preemption.search_budget import Ration
from dispatcher.scheduling.state import lifecycle
from dispatcher.scheduling.state.engine_state import State
from dispatcher.scheduling.state.wait_reasons import ReasonLog

Pause = Callable[[], bool]

SIEVE_ABOVE = 24  # fewer groups are tried more quickly one by one


class _Walk:
    def __init__(self, turns: Turns) -> None:
        self.turns = turns
        self.passed: dict[Group, bool] = {}  # those that could not start, and whether they reserved
        self.sieved = False


class Cycle:
    """A walk that is paused goes on where it stopped, so that jobs deep in the order get their turn."""

    def __init__(self, state: State, ration: Ration, turns: Callable[[State], Turns] = Turns) -> None:
        self._state = state
        self._new_turns = turns
        self.ration = ration
        self._log = ReasonLog(state)
        self._paused: _Walk | None = None
        self._outdated = False  # since this walk began, something happened that could help a passed job
        self._started: set[Run] = set()

    def for_trial(self, only: Collection[str]) -> Cycle:
        state = self._state
        if not only:
            return Cycle(state, self.ration.for_trial())
        # Listed now, since the trial's own walks replace the reservations.
        reservers = [each.job for each in state.reservations.standing.values()] if state.reservations else []
        return Cycle(state, self.ration.unspent(), partial(FewTurns, job_ids=only, reservers=reservers))

    def notice_event(self) -> None:
        self._outdated = True
        self.ration.notice_change()

    def start_afresh(self) -> None:
        self._paused = None

    def run(self, pause: Pause) -> bool:
        state = self._state
        if state.undo:  # a trial only walks
            return self._walk_until_settled(pause)
        if lifecycle.fire_deadlines(state):
            self.notice_event()
        self._started = set(start_claims.settle(state))
        finished = self._walk_until_settled(pause)
        if finished:
            self._log.audit()
        state.changes.usage.update(state.tree.refresh_usage(state.now))
        return finished

    def _walk_until_settled(self, pause: Pause) -> bool:
        state, resumed = self._state, self._paused is not None
        while refresh_feasibility.judge(state, self._log, pause):
            if not self._paused:
                self._outdated = state.capacity_changed
                self.ration.begin_walk(state.now)
            walk, reservations = self._paused or _Walk(self._new_turns(state)), Reservations(state)
            self._paused = None
            if not self._walk(reservations, walk, pause):
                self._paused = walk if walk.passed else None
                return False
            state.reservations = reservations
            self._outdated = self._outdated or self._free_a_claim(reservations)
            # Under a load that outdates every walk, gangs would otherwise never grow.
            if (resumed or not self._outdated) and state.below_whole:
                self._outdated |= grow.grow(state, reservations, self._started) and bool(walk.passed)
            if self._outdated:
                self.ration.notice_change()
            self.ration.end_walk(state.now)
            if not self._outdated:
                return True
            if resumed and not state.undo:
                self._log.audit()
            resumed = False
        return False

    def _walk(self, reservations: Reservations, walk: _Walk, pause: Pause) -> bool:
        state, sieve, turns = self._state, None, walk.turns
        resumed = bool(walk.passed)
        turns.resume(group for group, reserved in walk.passed.items() if reserved)
        turn = turns.next(sieve)
        while turn:
            group, only_reserves = turn
            if only_reserves:
                walk.passed[group] = reservations.reserve_for(group)
            elif isinstance(choice := self._choose(group, reservations), Choice):
                self._admit(group, choice, walk, reservations)
                sieve = None
            else:
                self._log.note(group, choice)
                walk.passed[group] = reservations.reserve_for(group)
                if turns.take_in_all and len(state.waiting) > SIEVE_ABOVE:
                    sieve, walk.sieved = sieve or Sieve(state, reservations, self.ration), True
                    sieve.learn(group, choice)
            if not only_reserves and state.waiting.lines and pause():
                return False
            turn = turns.next(sieve)
        if walk.sieved and (resumed or not self._outdated) and state.waiting.lines:
            reasons = (sieve or Sieve(state, reservations, self.ration)).reasons()
            self._log.note_held_back(reasons, walk.passed, settled=not self._outdated)
        return True

    def _choose(self, group: Group, reservations: Reservations) -> Choice | Reason:
        state, job = self._state, group.first
        found = allocate.choose(state, job, group.prospects, reservations)
        if isinstance(found, Choice):
            return found
        return self._preempt(group, reservations) or found

    def _preempt(self, group: Group, reservations: Reservations) -> Choice | None:
        state, job, groups = self._state, group.first, self._state.waiting.columns
        mark, lifts = groups["failed_in"][group.row], []
        for way in group.prospects.ways:
            prey = Prey(state, job, way.minimum.requests, reclaim=state.awaited_until is None)
            if prey.might_exist() and (prey.by_guarantee or self.ration.allows(mark)):
                if choice := preempt.choose(state, job, way, prey, reservations):
                    return choice
                lifts.append(prey.lifts_at)
        if lifts:
            mark = self.ration.failed(mark, len(state.runs), state.now, min(lifts))
            groups.put(group.row, failed_in=mark)
        return None

    def _admit(self, group: Group, choice: Choice, walk: _Walk, reservations: Reservations) -> None:
        job = group.first
        self._started.add(admit(self._state, job, choice))
        self._outdated |= bool(walk.passed or choice.plan.takings)
        walk.turns.recall(reservations.admitted(job, choice.plan))

    def _free_a_claim(self, reservations: Reservations) -> bool:
        """A claim that cost nobody anything need not wait for its room, once other room is free."""
        state = self._state
        for run in sorted(state.claims, key=lambda run: run.job.seq):
            job = run.job
            if not run.attempt.awaits:
                prospects = state.judge.prospects(job.terms.gang, state.tree[job.queue], job.avoid)
                if isinstance(allocate.choose(state, job, prospects, reservations), Choice):
                    state.will_change(job)
                    lifecycle.withdraw(state, run, "other room has become free sooner")
                    return True
        return False
