"""Skips, many at a time, the groups whose turn could change nothing.

A turn changes something if the job starts in free room, asks for nodes, preempts, or reserves. Each test
errs only towards giving a turn. A group that has been excluded stays so for as long as the prefilter lasts.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from dispatcher.model.flavors import is_accelerator
from dispatcher.model.resources import CPU
from dispatcher.model.states import Reason
from dispatcher.scheduling.backfill.long_waiters import lending_groups
from dispatcher.scheduling.backfill.reservation import Reservation
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.pending.job_groups import REASONS, JobGroup, Position
from dispatcher.scheduling.preemption.policy_bounds import PreemptibleBounds
from dispatcher.scheduling.preemption.search_budget import SearchBudget
from dispatcher.scheduling.quota.charges import totals
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Ints, Mask

# Once this many jobs have reserved nodes in a pass, others do so only where some waiting job could start now.
MOST_RESERVERS = 16


class Prefilter:
    """The waiting groups that may still need a turn, as rows of the `GroupTable`."""

    def __init__(
        self,
        state: EngineState,
        reservations: Reservations,
        budget: SearchBudget,
        bounds: PreemptibleBounds,
        *,
        within_deserved: bool,
    ) -> None:
        """With `within_deserved`, it also excludes groups that would borrow or only search for victims."""
        self._within_deserved = within_deserved
        self._state = state
        self._reservations = reservations
        self._budget = budget
        self._bounds = bounds
        self._groups = state.pending.columns
        self._gang_classes = state.pending.gang_classes.described()
        self._might_fit = state.pending.gang_classes.might_fit(state.fit_counts.now())  # by gang class
        self._may_reserve: Mask = self._gang_classes.reserves.copy()
        self._may_provision: Mask | None = self._gang_classes.provisions.copy() if _can_grow(state) else None
        self._around: dict[tuple[Reservation, ...], tuple[Mask, float]] = {}
        self._is_crowded = False
        self._rows: Ints = self._groups.listed.nonzero()[0]
        self._leaves: set[int] = set()
        self._rows_in: dict[Queue, Ints] = {}
        self._filtered_for: object = None  # the conditions under which `_rows` was last filtered
        self._has_tightened = False  # since then

    @property
    def excludes_all(self) -> bool:
        self._filter_all_queues()
        return not self._leaves

    def tighten(self, bounds: PreemptibleBounds) -> None:
        """Follows an admission in free room, after which less fits."""
        self._bounds, self._has_tightened = bounds, True
        might_fit = self._state.pending.gang_classes.might_fit(self._state.fit_counts.now())
        self._might_fit = might_fit & self._might_fit[: len(might_fit)]
        self._around.clear()

    def learn(self, group: JobGroup, reason: Reason) -> None:
        """Notes why the group could not start, since that also stops the other groups of its gang class."""
        gang_classes, gang_class = self._state.pending.gang_classes, group.gang_class.row
        if self._reservations.node_reservations >= MOST_RESERVERS and not self._is_crowded:
            self._is_crowded = True
            self._may_reserve[: len(self._might_fit)] &= gang_classes.share_nodes_with(self._might_fit)
            self._filtered_for = self._filtered_for and ()
        if (
            self._state.queue_columns.capped[group.queue.number]
            and not self._gang_classes.one_option[gang_class]
        ):
            return
        self._might_fit[gang_class] &= reason is not Reason.NO_ROOM
        if self._may_provision is not None:
            self._may_provision[gang_class] &= reason is not Reason.NO_ROOM
        if self._may_reserve[gang_class] and (contested := self._reservations.contested_node(group)):
            self._may_reserve[: len(self._might_fit)] &= ~gang_classes.surely_use(*contested)
            self._may_reserve[gang_class] = False

    def found_no_victims(self, group: JobGroup, mark: int) -> None:
        """Gives the mark to the groups of its leaf that need more and have no better right to evict."""
        groups = self._groups
        rows = self._rows_of(group.queue)
        rows = rows[
            (groups.priority.take(rows) <= group.priority)
            & (groups.since.take(rows) >= groups.since[group.row])
            & (groups.time_limit.take(rows) >= groups.time_limit[group.row])
        ]
        harder = self._state.pending.gang_classes.harder(groups.gang_class.take(rows), group.gang_class.row)
        groups.failed_in[rows[harder]] = mark

    def next_in(self, leaf: Queue, reached: Position | None) -> JobGroup | None:
        """Returns the leaf's next group after the position `reached` that needs a turn, if any."""
        self._filter_all_queues()
        if leaf.number not in self._leaves:
            return None
        groups, rows = self._groups, self._rows_of(leaf)
        if reached:
            rank, seq = -groups.priority.take(rows), groups.seq.take(rows)
            rows = rows[(rank > reached[0]) | ((rank == reached[0]) & (seq > reached[1]))]
        rows = self._rows_in[leaf] = rows[self._need_turns_in(leaf, rows)] if len(rows) else rows
        if not len(rows):
            self._leaves.remove(leaf.number)
            if self._has_tightened:  # Other leaves may have run out as well.
                self._filtered_for = ()
            return None
        priorities = groups.priority.take(rows)
        rows = rows[priorities == priorities.max()]
        return groups.item(rows[groups.seq.take(rows).argmin()])

    def reasons(self) -> Ints:
        """Returns the wait reason of each row of the `GroupTable`.

        It is right only for groups that were skipped.
        """
        by_class = np.where(
            self._might_fit, REASONS.index(Reason.ROOM_RESERVED), REASONS.index(Reason.NO_ROOM)
        )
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

    def _rows_of(self, leaf: Queue) -> Ints:
        if leaf in self._rows_in:
            return self._still_listed(self._rows_in[leaf])
        rows = self._rows[: self._rows.searchsorted(len(self._groups.items))]
        return self._still_listed(rows[self._groups.leaf.take(rows) == leaf.number])

    def _still_listed(self, rows: Ints) -> Ints:
        listed = self._groups.listed
        rows = rows[: rows.searchsorted(len(listed))]
        return rows[listed.take(rows)]

    def _filter_all_queues(self) -> None:
        """Applies the coarse tests to all queues at once. Capabilities are left to `_need_turns_in`."""
        conditions = min(self._reservations.node_reservations, MOST_RESERVERS), self._budget.left
        if self._filtered_for == conditions:
            return
        rows = self._still_listed(self._rows) if self._has_tightened else self._rows
        first, self._filtered_for, self._has_tightened = self._filtered_for is None, conditions, False
        keep = self._may_start_or_reserve(rows, self._groups.gang_class.take(rows)) | self._always.take(rows)
        keep |= self._might_preempt(rows, ~keep)
        if (capped := self._state.queue_columns.capped).any():
            keep |= capped.take(self._groups.leaf.take(rows))
        self._rows = rows[keep]
        left = set(np.bincount(self._groups.leaf.take(self._rows)).nonzero()[0].tolist())
        self._leaves = left if first else left & self._leaves

    def _need_turns_in(self, leaf: Queue, rows: Ints) -> Mask:
        """Applies the finer tests to rows that all belong to one leaf."""
        gang_classes = self._groups.gang_class.take(rows)
        need = self._may_start_or_reserve(rows, gang_classes)
        if self._state.queue_columns.capped[leaf.number]:
            need = self._under_capabilities(leaf, rows, gang_classes, need)
        need |= self._might_preempt(rows, ~need, leaf)
        if self._within_deserved and leaf.allocated:
            outranks = self._groups.priority.take(rows) > self._state.pending.lines[leaf].groups[-1].priority
            need &= outranks | ~self._would_borrow(leaf, gang_classes)
        need |= self._always.take(rows)
        return need

    def _would_borrow(self, leaf: Queue, gang_classes: Ints) -> Mask:
        """Returns the classes that would put the leaf over on an accelerator or, with none, on CPU."""
        exceed = self._state.pending.gang_classes.exceed
        headroom = {name: -leaf.surplus(name) for name in totals(leaf.demand) if is_accelerator(name)}
        led_by_cpu = ~exceed(gang_classes, dict.fromkeys(headroom, 0))
        return exceed(gang_classes, headroom) | (led_by_cpu & exceed(gang_classes, {CPU: -leaf.surplus(CPU)}))

    def _might_preempt(self, rows: Ints, among: Mask, leaf: Queue | None = None) -> Mask:
        if self._within_deserved:
            return np.zeros_like(among)
        may_search = among & self._budget.allows(self._groups.failed_in.take(rows))
        tested = (among if self._bounds.has_guarantees else may_search).nonzero()[0]
        if len(tested):
            may_search[tested] = self._bounds.might_preempt(rows[tested], may_search[tested], leaf)
        return may_search

    def _may_start_or_reserve(self, rows: Ints, gang_classes: Ints) -> Mask:
        may: Mask = self._may_reserve.take(gang_classes)
        if self._may_provision is not None:
            may |= self._may_provision.take(gang_classes)
        fitting = self._might_fit.take(gang_classes).nonzero()[0]
        if len(fitting):
            # Only a turn can tell whether a gang that is not plain lacks room or is blocked by a reservation.
            unsure = ~self._gang_classes.plain.take(gang_classes[fitting])
            may[fitting] |= unsure | self._may_pass_reservations(rows[fitting], gang_classes[fitting])
        return may

    def _may_pass_reservations(self, rows: Ints, gang_classes: Ints) -> Mask:
        groups, active = self._groups, tuple(self._reservations.active.values())
        may = self._fit_around(active, rows, gang_classes)
        for starving in self._reservations.starving.values():
            if starving.options:
                exempt = groups.priority[rows] > starving.job.priority
                may &= exempt | self._fit_around((*active, starving), rows, gang_classes)
        return may

    def _fit_around(self, reservations: tuple[Reservation, ...], rows: Ints, gang_classes: Ints) -> Mask:
        """Returns which rows might fit beside the reserved room, or end early enough to backfill it."""
        reservations = tuple(
            reservation for reservation in reservations if reservation.options and not reservation.lends
        )
        if reservations not in self._around:
            reserved: dict[ClusterInfo, Ints] = {}
            rooms = [reservation.room for reservation in reservations if reservation.room]
            for room in rooms:
                reserved[room.cluster] = np.maximum(reserved.get(room.cluster, 0), room.held)
            fit_counts = self._state.fit_counts
            counts = fit_counts.now().copy()
            for cluster, amounts in reserved.items():
                counts[:, fit_counts.fleet.index_of[cluster]] = fit_counts.now_without(cluster, amounts)
            latest = max((room.start for room in rooms if room.start is not None), default=-math.inf)
            self._around[reservations] = self._state.pending.gang_classes.might_fit(counts), latest
        might_fit, latest = self._around[reservations]
        may: Mask = might_fit.take(gang_classes) | (
            self._state.now + self._groups.time_limit.take(rows) <= latest
        )
        return may

    def _under_capabilities(self, leaf: Queue, rows: Ints, gang_classes: Ints, on_nodes: Mask) -> Mask:
        """Returns which rows could start or reserve nodes within their capabilities, or reserve quota."""
        reservations, left = self._reservations, leaf.capability_left()
        unreserved: dict[str, int] = {}
        spare: dict[str, int] = {}
        reserved, latest = reservations.reserved_against_leaf(leaf, int(self._groups.priority[rows].max()))
        for queue in leaf.lineage:
            for name, most in queue.capability.items():
                room = most - queue.booked[name]
                spare[name] = min(spare.get(name, room), room - reserved.get(queue, {}).get(name, 0))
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
    def _always(self) -> Mask:
        """The groups that get a turn in any case: the long waiters', and those of lenders."""
        always = np.zeros(len(self._groups.items), np.bool_)
        for group in (*self._reservations.long_waiting_groups, *lending_groups(self._state)):
            always[group.row] = True
        return always


def _can_grow(state: EngineState) -> bool:
    """Whether any pool could be asked for a node, or has been and may have room to spare on it."""
    pools = (pool for each in state.clusters.values() if each.pools for pool in each.open_pools(state.now))
    return any(pool.headroom or pool.requested for pool in pools)
