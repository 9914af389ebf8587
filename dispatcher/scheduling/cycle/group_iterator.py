"""One walk through the waiting groups: queue by queue in the order, and in each by place."""

from __future__ import annotations

from collections.abc import Iterable

from dispatcher.model.jobs import Job
from dispatcher.model.states import JobState
from dispatcher.scheduling.cycle.prefilter import Prefilter
from dispatcher.scheduling.pending.job_groups import JobGroup, Position
from dispatcher.scheduling.quota.queue_order import QueueOrder
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import EngineState

_END: Position = (2**62, 0)


class GroupIterator:
    """Each group has one turn, and another whenever its first job starts. A pause loses nothing."""

    visits_all = True

    def __init__(self, state: EngineState) -> None:
        self._state = state
        self._reached: dict[Queue, Position] = {}
        self._reservers: dict[Queue, list[JobGroup]] = {}  # to reserve again, last first
        self._order = QueueOrder(state.tree, state.now, ())

    def resume(self, reservers: Iterable[JobGroup]) -> None:
        """Anything may have happened since the last turn."""
        self._order = QueueOrder(self._state.tree, self._state.now, self._state.pending.lines)
        self._reservers = {}
        self.recall(reservers)

    def recall(self, reservers: Iterable[JobGroup]) -> None:
        for group in reservers:
            if group.position_in_line:
                recalled = self._reservers.setdefault(group.queue, [])
                recalled.append(group)
                recalled.sort(key=lambda group: group.place, reverse=True)
                self._order.add(group.queue)

    def next(self, prefilter: Prefilter | None) -> tuple[JobGroup, bool] | None:
        """A group, and whether it only reserves again. Those that the sieve holds back are passed over."""
        while self._order and not (prefilter and prefilter.is_spent and not self._reservers):
            leaf = self._order.first()
            if recalled := self._reservers.pop(leaf, None):
                self._reservers.update({leaf: recalled[:-1]} if len(recalled) > 1 else {})
                return recalled[-1], True
            if turn := self._next_in(leaf, self._reached.get(leaf), prefilter):
                self._reached[leaf] = turn[0].place
                return turn
            self._reached[leaf] = _END
            self._order.drop(leaf)
        return None

    def _next_in(
        self, leaf: Queue, reached: Position | None, prefilter: Prefilter | None
    ) -> tuple[JobGroup, bool] | None:
        line = self._state.pending.lines.get(leaf)
        group = line and (prefilter.next_in(leaf, reached) if prefilter else line.after(reached))
        return (group, False) if group else None


class SelectedGroups(GroupIterator):
    """For a hurried dry run: only these jobs' groups are tried, and the reservers only reserve."""

    visits_all = False

    def __init__(self, state: EngineState, job_ids: Iterable[str], reservers: Iterable[Job]) -> None:
        super().__init__(state)
        self._only_reserves: dict[Queue, dict[JobGroup, bool]] = {}
        for job in reservers:
            self._add(job, only_reserves=True)
        for job_id in job_ids:  # last, so that a reserver's group is tried if one of these has joined it
            self._add(state.jobs[job_id], only_reserves=False)

    def _add(self, job: Job, *, only_reserves: bool) -> None:
        if job.state is JobState.PENDING and job.reason is None:
            group = self._state.pending.group_of(job)
            self._only_reserves.setdefault(group.queue, {})[group] = only_reserves

    def _next_in(
        self, leaf: Queue, reached: Position | None, prefilter: Prefilter | None
    ) -> tuple[JobGroup, bool] | None:
        turns = self._only_reserves.get(leaf, {}).items()
        left = (
            turn for turn in turns if turn[0].position_in_line and (not reached or turn[0].place > reached)
        )
        return min(left, key=lambda turn: turn[0].place, default=None)
