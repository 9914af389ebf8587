"""Puts back what a trial cycle changed, at a cost that follows the change and not the backlog."""

from __future__ import annotations

from dataclasses import fields
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dispatcher.model.changes import Changes
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.states import AttemptState
from dispatcher.scheduling.cache.cluster_info import Run

if TYPE_CHECKING:
    from dispatcher.scheduling.state.engine_state import State

_NOTES = ("reason", "audited", "audited_at", "failed_in")  # of a waiting group


class _Before(NamedTuple):
    job: Job
    run: tuple[Run, Attempt] | None
    row: int | None  # its group's, if it waited


class Undo:
    """Until `restore`, a job must be given to `keep` before it or its attempt changes."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._kept: dict[str, _Before] = {}
        self._added: dict[str, Job] = {}
        self._real = state.now, state.changes, state.reservations, state.new_attempt_id
        groups = state.waiting.columns
        self._notes = {name: groups[name].copy() for name in _NOTES}
        numbers = count()
        state.changes, state.new_attempt_id = Changes(), lambda: f"trial-{next(numbers)}"

    @property
    def moved_others(self) -> bool:
        return bool(self._kept)

    def added(self, job: Job) -> None:
        self._added[job.id] = job

    def keep(self, job: Job) -> None:
        if job.id not in self._kept and job.id not in self._added:
            run = self._state.run_of.get(job.id)
            row = None if run else self._state.waiting.group_of(job).row
            self._kept[job.id] = _Before(job.snapshot(), (run, run.attempt.snapshot()) if run else None, row)

    def restore(self) -> None:
        state = self._state
        for job in self._added.values():
            self._take_out(job)
            state.forget_job(job)
        for before in self._kept.values():
            self._take_out(state.jobs[before.job.id])
        for before in self._kept.values():
            self._put_back(before)
        self._restore_notes()
        state.now, state.changes, state.reservations, state.new_attempt_id = self._real
        state.changes.reasons_changed |= not np.array_equal(
            self._notes["reason"], state.waiting.columns["reason"]
        )

    def _take_out(self, job: Job) -> None:
        state = self._state
        if run := state.run_of.pop(job.id, None):
            run.attempt.state, run.owner = AttemptState.WITHDRAWN, None
            state.book(run)
        else:
            state.dequeue(job)

    def _put_back(self, before: _Before) -> None:
        state, job = self._state, self._state.jobs[before.job.id]
        _overwrite(job, before.job)
        if before.run is None:
            state.enqueue(job)
            return
        old, attempt = before.run
        _overwrite(old.attempt, attempt)
        run = state.run_of[job.id] = Run(old.attempt, old.site, job)
        state.book(run)

    def _restore_notes(self) -> None:
        """A group that takes no turn keeps what the trial found, since it will not be judged again."""
        waiting = self._state.waiting
        groups = waiting.columns
        shared = min(len(self._notes["reason"]), len(groups.items))
        listed = groups["listed"][:shared]
        for name, values in self._notes.items():
            groups[name][:shared][listed] = values[:shared][listed]
        for before in self._kept.values():
            if before.row is not None:
                row = waiting.group_of(before.job).row
                groups.put(row, **{name: values[before.row] for name, values in self._notes.items()})


def _overwrite(live: Job | Attempt, before: Job | Attempt) -> None:
    """In place, since changes that are yet to be taken hold the object."""
    for field in fields(live):
        setattr(live, field.name, getattr(before, field.name))
