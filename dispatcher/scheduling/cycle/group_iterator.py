"""The order of turns in one pass: queues by `QueueOrder`, and the groups in each queue by position."""

from __future__ import annotations

from collections.abc import Iterable

from dispatcher.model.jobs import Job
from dispatcher.model.states import JobState
from dispatcher.scheduling.cycle.prefilter import Prefilter
from dispatcher.scheduling.pending.job_groups import JobGroup, Position
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_order import QueueOrder
from dispatcher.scheduling.state.engine_state import EngineState

_END: Position = (2**62, 0)


class GroupIterator:
    """Gives each group one turn, and another whenever its first job starts. It can resume after a pause."""

    visits_all = True

    def __init__(self, state: EngineState) -> None:
        self._state = state
        self._reached: dict[Queue, Position] = {}
        # For each leaf, the groups that must reserve again, in reverse order.
        self._reservers: dict[Queue, list[JobGroup]] = {}
        self._order = QueueOrder(state.tree, state.now, ())

    def resume(self, reservers: Iterable[JobGroup]) -> None:
        """Starts or resumes the pass.

        The queues' order is rebuilt, since anything may have changed meanwhile.
        """
        self._order = QueueOrder(self._state.tree, self._state.now, self._state.pending.lines)
        self._reservers = {}
        self.recall(reservers)

    def recall(self, reservers: Iterable[JobGroup]) -> None:
        """Gives groups whose reservations were dropped a turn in which they only reserve again."""
        for group in reservers:
            if group.position_in_line:
                recalled = self._reservers.setdefault(group.queue, [])
                recalled.append(group)
                recalled.sort(key=lambda group: group.position, reverse=True)
                self._order.add(group.queue)

    def next(self, prefilter: Prefilter | None) -> tuple[JobGroup, bool] | None:
        """Returns the next group and whether it only reserves again, or None at the end of the pass.

        Groups that the prefilter excludes are skipped.
        """
        while self._order and not (prefilter and prefilter.excludes_all and not self._reservers):
            leaf = self._order.first()
            if recalled := self._reservers.pop(leaf, None):
                self._reservers.update({leaf: recalled[:-1]} if len(recalled) > 1 else {})
                return recalled[-1], True
            if turn := self._next_in(leaf, self._reached.get(leaf), prefilter):
                self._reached[leaf] = turn[0].position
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
    """The turns of a quick dry run: only the given jobs' groups are tried, and the reservers only reserve."""

    visits_all = False

    def __init__(self, state: EngineState, job_ids: Iterable[str], reservers: Iterable[Job]) -> None:
        super().__init__(state)
        self._only_reserves: dict[Queue, dict[JobGroup, bool]] = {}
        for job in reservers:
            self._add(job, only_reserves=True)
        # These come last, so that a reserver's group gets a full turn if one of these jobs has joined it.
        for job_id in job_ids:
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
            turn for turn in turns if turn[0].position_in_line and (not reached or turn[0].position > reached)
        )
        return min(left, key=lambda turn: turn[0].position, default=None)
