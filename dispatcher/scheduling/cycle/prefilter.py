"""Holds back, many at a time, the groups whose turn could change nothing.

A turn changes something if the job starts in free room, preempts, or reserves. Each test here errs only
towards giving a turn, so a walk with the sieve decides what a walk through every group would. A sieve
lasts until a job starts, and meanwhile can only get finer.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from dispatcher.model.states import Reason
from dispatcher.scheduling.backfill.reservations import Reservation, Reservations
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.pending.job_groups import REASONS, JobGroup, Position
from dispatcher.scheduling.preemption.policy_bounds import PreemptibleBounds
from dispatcher.scheduling.preemption.search_budget import SearchBudget
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Ints, Mask


class Prefilter:
    def __init__(
        self, state: EngineState, reservations: Reservations, budget: SearchBudget, bounds: PreemptibleBounds
    ) -> None:
        self._state = state
        self._reservations = reservations
        self._budget = budget
        self._bounds = bounds
        self._groups = state.pending.columns
        self._gang_classes = state.pending.gang_classes.described()
        self._fits = state.pending.gang_classes.might_fit(state.fit_counts.now())  # by kind
        self._may_reserve: Mask = self._gang_classes.reserves.copy()
        self._around: dict[tuple[Reservation, ...], tuple[Mask, float]] = {}
        self._rows: Ints = self._groups.listed.nonzero()[0]
        self._leaves: set[int] = set()
        self._line: tuple[Queue | None, Ints] = None, self._rows  # the leaf that is being walked
        self._filtered_for: object = None  # what `_rows` depends on

    @property
    def is_spent(self) -> bool:
        self._filter_all_queues()
        return not self._leaves

    def learn(self, group: JobGroup, reason: Reason) -> None:
        """The group has had its turn, and what stopped it stops the rest of its kind."""
        gang_class, capped = group.gang_class.row, self._state.queue_columns.capped[group.queue.number]
        if capped and not self._gang_classes.one_option[gang_class]:
            return
        self._fits[gang_class] &= reason is not Reason.NO_ROOM
        if self._may_reserve[gang_class] and (contested := self._reservations.contested_node(group)):
            self._may_reserve &= ~self._state.pending.gang_classes.surely_use(*contested)
            self._may_reserve[gang_class] = False

    def next_in(self, leaf: Queue, reached: Position | None) -> JobGroup | None:
        self._filter_all_queues()
        if leaf.number not in self._leaves:
            return None
        groups = self._groups
        if self._line[0] is leaf:
            rows = self._line[1]
        else:
            rows = self._rows[groups.leaf[self._rows] == leaf.number]
            rows = rows[np.lexsort((groups.seq[rows], -groups.priority[rows]))]
            if reached:
                rank, seq = -groups.priority[rows], groups.seq[rows]
                rows = rows[(rank > reached[0]) | ((rank == reached[0]) & (seq > reached[1]))]
        rows = rows[self._deserve_turns_in(leaf, rows)] if len(rows) else rows
        self._line = leaf, rows[1:]
        if len(rows) <= 1:
            self._leaves.remove(leaf.number)
        return groups.item(rows[0]) if len(rows) else None

    def reasons(self) -> Ints:
        """For each row of the waiting groups, why it waits if it was held back."""
        by_class = np.where(self._fits, REASONS.index(Reason.ROOM_RESERVED), REASONS.index(Reason.NO_ROOM))
        reasons: Ints = by_class.take(self._groups.gang_class, mode="clip")
        capped = self._state.queue_columns.capped
        for leaf, line in self._state.pending.lines.items() if capped.any() else ():
            if capped[leaf.number] and line.groups:
                rows = (self._groups.listed & (self._groups.leaf == leaf.number)).nonzero()[0]
                over = self._state.pending.gang_classes.exceed(
                    self._groups.gang_class[rows], leaf.capability_left()
                )
                reasons[rows[over]] = REASONS.index(Reason.QUEUE_AT_CAPABILITY)
        return reasons

    def _filter_all_queues(self) -> None:
        """The coarse pass, over all queues at once. Capabilities are left to the fine one."""
        if self._filtered_for == (conditions := (self._reservations.node_reservations, self._budget.left)):
            return
        rows, first, self._filtered_for = self._rows, self._filtered_for is None, conditions
        gang_classes, leaves = self._groups.gang_class.take(rows), self._groups.leaf.take(rows)
        may_search = self._budget.allows(self._groups.failed_in.take(rows))
        keep = self._may_start_or_reserve(rows, gang_classes) | self._bounds.might_preempt(rows, may_search)
        keep |= self._state.queue_columns.capped.take(leaves)
        self._rows = rows[keep | (rows == self._longest_waiter)]
        left = set(np.bincount(self._groups.leaf[self._rows]).nonzero()[0].tolist())
        self._leaves = left if first else left & self._leaves

    def _deserve_turns_in(self, leaf: Queue, rows: Ints) -> Mask:
        gang_classes = self._groups.gang_class[rows]
        deserve = self._may_start_or_reserve(rows, gang_classes)
        if self._state.queue_columns.capped[leaf.number]:
            deserve = self._under_capabilities(leaf, rows, gang_classes, deserve)
        may_search = self._budget.allows(self._groups.failed_in[rows])
        deserve |= self._bounds.might_preempt(rows, may_search, leaf)
        deserve |= rows == self._longest_waiter
        return deserve

    def _may_start_or_reserve(self, rows: Ints, gang_classes: Ints) -> Mask:
        may: Mask = self._may_reserve.take(gang_classes)
        fitting = self._fits.take(gang_classes).nonzero()[0]
        if len(fitting):
            # Only a turn can tell whether a gang that is not plain lacks room, or is kept from it.
            unsure = ~self._gang_classes.plain.take(gang_classes[fitting])
            may[fitting] |= unsure | self._may_pass_reservations(rows[fitting], gang_classes[fitting])
        return may

    def _may_pass_reservations(self, rows: Ints, gang_classes: Ints) -> Mask:
        groups, active = self._groups, tuple(self._reservations.active.values())
        may = self._fit_around(active, rows, gang_classes)
        if starving := self._reservations.starving:
            exempt = groups.priority[rows] > starving.job.priority
            exempt |= self._state.queue_columns.guaranteed[groups.leaf[rows]]
            may &= exempt | self._fit_around((*active, starving), rows, gang_classes)
        return may

    def _fit_around(self, reservations: tuple[Reservation, ...], rows: Ints, gang_classes: Ints) -> Mask:
        reservations = tuple(reservation for reservation in reservations if reservation.option)
        if reservations not in self._around:
            kept: dict[ClusterInfo, Ints] = {}
            rooms = [reservation.room for reservation in reservations if reservation.room]
            for room in rooms:
                kept[room.cluster] = np.maximum(kept.get(room.cluster, 0), room.held)
            fit_counts = self._state.fit_counts
            fit_count = fit_counts.now().copy()
            for cluster, amounts in kept.items():
                fit_count[:, fit_counts.fleet.place[cluster]] = fit_counts.now_without(cluster, amounts)
            latest = max((room.start for room in rooms if room.start is not None), default=-math.inf)
            self._around[reservations] = self._state.pending.gang_classes.might_fit(fit_count), latest
        fits, latest = self._around[reservations]
        may: Mask = fits.take(gang_classes) | (self._state.now + self._groups.time_limit.take(rows) <= latest)
        return may

    def _under_capabilities(self, leaf: Queue, rows: Ints, gang_classes: Ints, on_nodes: Mask) -> Mask:
        """Those that capabilities let start or reserve nodes, and those that may reserve under one."""
        reservations, left = self._reservations, leaf.capability_left()
        unreserved: dict[str, int] = {}
        spare: dict[str, int] = {}
        kept, latest = reservations.reserved_against_leaf(leaf)
        for queue in leaf.lineage:
            for name, most in queue.spec.capability.items():
                room = most - queue.booked[name]
                spare[name] = min(spare.get(name, room), room - kept.get(queue, {}).get(name, 0))
                if not reservations.is_reserved_under(queue, name):
                    unreserved[name] = min(unreserved.get(name, room), room)
        in_time = self._state.now + self._groups.time_limit[rows] <= latest
        unhindered = (
            in_time
            | ~self._state.pending.gang_classes.exceed(gang_classes, spare)
            | ~self._gang_classes.plain[gang_classes]
        )
        within = (
            ~self._state.pending.gang_classes.exceed(gang_classes, left)
            & on_nodes
            & (unhindered | self._may_reserve[gang_classes])
        )
        may: Mask = (
            within
            | self._state.pending.gang_classes.exceed(gang_classes, unreserved)
            | ~self._gang_classes.one_option[gang_classes]
        )
        return may

    @cached_property
    def _longest_waiter(self) -> int:
        """Its row, if it has waited long enough to reserve whoever else does."""
        group = self._reservations.long_waiter
        return group.row if group else -1
