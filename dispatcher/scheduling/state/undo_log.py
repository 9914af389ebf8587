"""Undoes a dry run, at a cost that depends on what it changed and not on the size of the backlog."""

from __future__ import annotations

from dataclasses import fields
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from dispatcher.model.changes import Changes
from dispatcher.model.fleet import Usage
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.states import AttemptState
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.pending.job_groups import GroupTable
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.column_store import Column

_NOTES: tuple[Column[Any], ...] = (
    GroupTable.reason,
    GroupTable.audited,
    GroupTable.audited_at,
    GroupTable.failed_in,
)


class _Before(NamedTuple):
    """A job, and its allocation if it had one, as they were before the dry run."""

    job: Job
    allocation: tuple[Allocation, Attempt] | None
    tentative: bool
    row: int | None  # its group's row, if the job was waiting


class UndoLog:
    """Records a dry run's changes. Until `restore`, pass a job to `save` before it or its attempt changes."""

    def __init__(self, state: EngineState) -> None:
        self._state = state
        self._saved: dict[str, _Before] = {}
        self._added: dict[str, Job] = {}
        self._real = state.now, state.changes, state.new_attempt_id
        self._unseen = state.fleet_changed, state.capacity_changed
        groups = state.pending.columns
        self._notes = {column: groups.values(column).copy() for column in _NOTES}
        numbers = count()
        state.changes, state.new_attempt_id = Changes(), lambda: f"dry-run-{next(numbers)}"

    @property
    def moved_others(self) -> bool:
        """Whether the dry run changed any job besides those that it submitted."""
        return bool(self._saved)

    def added(self, job: Job) -> None:
        self._added[job.id] = job

    def save(self, job: Job) -> None:
        if job.id not in self._saved and job.id not in self._added:
            allocation = self._state.allocation_of.get(job.id)
            row = None if allocation else self._state.pending.group_of(job).row
            self._saved[job.id] = _Before(
                job.snapshot(),
                (allocation, allocation.attempt.snapshot()) if allocation else None,
                tentative=bool(allocation and allocation.tentative),
                row=row,
            )

    def restore(self) -> None:
        state = self._state
        for job in self._added.values():
            self._take_out(job)
            state.forget_job(job)
        for before in self._saved.values():
            self._take_out(state.jobs[before.job.id])
        for before in self._saved.values():
            self._put_back(before)
        self._restore_notes()
        for leaf in dict.fromkeys(map(state.tree.leaf_of, self._added.values())):
            if leaf.owner and not leaf.jobs and leaf.usage == Usage():
                state.tree.forget(leaf)
        if state.claims:  # Only a real cycle checks them against changes to the fleet, so it must see those.
            state.fleet_changed |= self._unseen[0]
            state.capacity_changed |= self._unseen[1]
        state.now, state.changes, state.new_attempt_id = self._real
        state.changes.reasons_changed |= not np.array_equal(
            self._notes[GroupTable.reason], state.pending.columns.reason
        )

    def _take_out(self, job: Job) -> None:
        state = self._state
        if allocation := state.allocation_of.pop(job.id, None):
            allocation.attempt.state, allocation.live_job = AttemptState.WITHDRAWN, None
            state.book(allocation)
        else:
            state.dequeue(job)

    def _put_back(self, before: _Before) -> None:
        state, job = self._state, self._state.jobs[before.job.id]
        _overwrite(job, before.job)
        if before.allocation is None:
            state.enqueue(job)
            return
        old, attempt = before.allocation
        _overwrite(old.attempt, attempt)
        allocation = state.allocation_of[job.id] = Allocation(
            old.attempt, old.cluster, job, tentative=before.tentative
        )
        state.book(allocation)

    def _restore_notes(self) -> None:
        """Restores what passes note about each group, such as why it waits.

        A group that takes no turns keeps what the dry run found, since it will not be checked again.
        """
        pending = self._state.pending
        groups = pending.columns
        shared = min(len(self._notes[GroupTable.reason]), len(groups.items))
        listed = groups.listed[:shared]
        for column, values in self._notes.items():
            groups.values(column)[:shared][listed] = values[:shared][listed]
        for before in self._saved.values():
            if before.row is not None:
                row = pending.group_of(before.job).row
                for column, values in self._notes.items():
                    groups.values(column)[row] = values[before.row]


def _overwrite(live: Job | Attempt, before: Job | Attempt) -> None:
    """Restores the fields in place, since changes that have not been taken yet refer to the live object."""
    for field in fields(live):
        setattr(live, field.name, getattr(before, field.name))
