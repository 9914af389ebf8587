"""One walk through the waiting groups: queue by queue in the order, and in each by place."""

from __future__ import annotations

from collections.abc import Iterable

from dispatcher.model.jobs import Job
from dispatcher.model.states import JobState
from dispatcher.scheduling.cycle.prefilter import Sieve
from dispatcher.scheduling.pending.job_groups import Group, Place
from dispatcher.scheduling.quota.queue_order import Order
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import State

_END: Place = (2**62, 0)


class Turns:
    """Each group has one turn, and another whenever its first job starts. A pause loses nothing."""

    take_in_all = True

    def __init__(self, state: State) -> None:
        self._state = state
        self._reached: dict[Queue, Place] = {}
        self._reservers: dict[Queue, list[Group]] = {}  # to reserve again, last first
        self._order = Order(state.tree, state.now, ())

    def resume(self, reservers: Iterable[Group]) -> None:
        """Anything may have happened since the last turn."""
        self._order = Order(self._state.tree, self._state.now, self._state.waiting.lines)
        self._reservers = {}
        self.recall(reservers)

    def recall(self, reservers: Iterable[Group]) -> None:
        for group in reservers:
            if group.listed_at:
                recalled = self._reservers.setdefault(group.queue, [])
                recalled.append(group)
                recalled.sort(key=lambda group: group.place, reverse=True)
                self._order.add(group.queue)

    def next(self, sieve: Sieve | None) -> tuple[Group, bool] | None:
        """A group, and whether it only reserves again. Those that the sieve holds back are passed over."""
        while self._order and not (sieve and sieve.is_spent and not self._reservers):
            leaf = self._order.first()
            if recalled := self._reservers.pop(leaf, None):
                self._reservers.update({leaf: recalled[:-1]} if len(recalled) > 1 else {})
                return recalled[-1], True
            if turn := self._next_in(leaf, self._reached.get(leaf), sieve):
                self._reached[leaf] = turn[0].place
                return turn
            self._reached[leaf] = _END
            self._order.drop(leaf)
        return None

    def _next_in(self, leaf: Queue, reached: Place | None, sieve: Sieve | None) -> tuple[Group, bool] | None:
        line = self._state.waiting.lines.get(leaf)
        group = line and (sieve.next_in(leaf, reached) if sieve else line.after(reached))
        return (group, False) if group else None


class FewTurns(Turns):
    """For a hurried dry run: only these jobs' groups are tried, and the reservers only reserve."""

    take_in_all = False

    def __init__(self, state: State, job_ids: Iterable[str], reservers: Iterable[Job]) -> None:
        super().__init__(state)
        self._only_reserves: dict[Queue, dict[Group, bool]] = {}
        for job in reservers:
            self._add(job, only_reserves=True)
        for job_id in job_ids:  # last, so that a reserver's group is tried if one of these has joined it
            self._add(state.jobs[job_id], only_reserves=False)

    def _add(self, job: Job, *, only_reserves: bool) -> None:
        if job.state is JobState.PENDING and job.reason is None:
            group = self._state.waiting.group_of(job)
            self._only_reserves.setdefault(group.queue, {})[group] = only_reserves

    def _next_in(self, leaf: Queue, reached: Place | None, sieve: Sieve | None) -> tuple[Group, bool] | None:
        turns = self._only_reserves.get(leaf, {}).items()
        left = (turn for turn in turns if turn[0].listed_at and (not reached or turn[0].place > reached))
        return min(left, key=lambda turn: turn[0].place, default=None)
