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
from dispatcher.scheduling.cache.cluster_info import Site
from dispatcher.scheduling.pending.job_groups import REASONS, Group, Place
from dispatcher.scheduling.placement.node_table import Ints, Mask
from dispatcher.scheduling.preemption.search_budget import Ration
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import State


class Sieve:
    def __init__(self, state: State, reservations: Reservations, ration: Ration) -> None:
        self._state = state
        self._reservations = reservations
        self._ration = ration
        self._groups = state.waiting.columns
        self._kinds = state.waiting.kinds.described()
        self._fits = state.waiting.kinds.might_fit(state.census.now())  # by kind
        self._may_reserve: Mask = self._kinds["reserves"].copy()
        self._around: dict[tuple[Reservation, ...], tuple[Mask, float]] = {}
        self._rows: Ints = self._groups["listed"].nonzero()[0]
        self._leaves: set[int] = set()
        self._line: tuple[Queue | None, Ints] = None, self._rows  # the leaf that is being walked
        self._sifted_for: object = None  # what `_rows` depends on

    @property
    def is_spent(self) -> bool:
        self._sift()
        return not self._leaves

    def learn(self, group: Group, reason: Reason) -> None:
        """The group has had its turn, and what stopped it stops the rest of its kind."""
        kind, capped = group.kind.row, self._state.balances["capped"][group.queue.number]
        if capped and not self._kinds["one_way"][kind]:
            return
        self._fits[kind] &= reason is not Reason.NO_ROOM
        if self._may_reserve[kind] and (contested := self._reservations.contested_node(group)):
            self._may_reserve &= ~self._state.waiting.kinds.surely_use(*contested)
            self._may_reserve[kind] = False

    def next_in(self, leaf: Queue, reached: Place | None) -> Group | None:
        self._sift()
        if leaf.number not in self._leaves:
            return None
        groups = self._groups
        if self._line[0] is leaf:
            rows = self._line[1]
        else:
            rows = self._rows[groups["leaf"][self._rows] == leaf.number]
            rows = rows[np.lexsort((groups["seq"][rows], -groups["priority"][rows]))]
            if reached:
                rank, seq = -groups["priority"][rows], groups["seq"][rows]
                rows = rows[(rank > reached[0]) | ((rank == reached[0]) & (seq > reached[1]))]
        rows = rows[self._deserve_turns_in(leaf, rows)] if len(rows) else rows
        self._line = leaf, rows[1:]
        if len(rows) <= 1:
            self._leaves.remove(leaf.number)
        return groups.item(rows[0]) if len(rows) else None

    def reasons(self) -> Ints:
        """For each row of the waiting groups, why it waits if it was held back."""
        by_kind = np.where(self._fits, REASONS.index(Reason.ROOM_RESERVED), REASONS.index(Reason.NO_ROOM))
        reasons: Ints = by_kind.take(self._groups["kind"], mode="clip")
        capped = self._state.balances["capped"]
        for leaf, line in self._state.waiting.lines.items() if capped.any() else ():
            if capped[leaf.number] and line.groups:
                rows = (self._groups["listed"] & (self._groups["leaf"] == leaf.number)).nonzero()[0]
                over = self._state.waiting.kinds.exceed(self._groups["kind"][rows], leaf.capability_left())
                reasons[rows[over]] = REASONS.index(Reason.QUEUE_AT_CAPABILITY)
        return reasons

    def _sift(self) -> None:
        """The coarse pass, over all queues at once. Capabilities are left to the fine one."""
        if self._sifted_for == (conditions := (self._reservations.node_keepers, self._ration.left)):
            return
        rows, first, self._sifted_for = self._rows, self._sifted_for is None, conditions
        kinds, leaves = self._groups["kind"].take(rows), self._groups["leaf"].take(rows)
        may_search = self._ration.allows(self._groups["failed_in"].take(rows))
        keep = self._may_start_or_reserve(rows, kinds) | self._may_reclaim(kinds, leaves, may_search)
        keep |= may_search & (self._groups["priority"].take(rows) > self._lowest_running.take(leaves))
        keep |= self._state.balances["capped"].take(leaves)
        self._rows = rows[keep | (rows == self._longest_waiter)]
        left = set(np.bincount(self._groups["leaf"][self._rows]).nonzero()[0].tolist())
        self._leaves = left if first else left & self._leaves

    def _deserve_turns_in(self, leaf: Queue, rows: Ints) -> Mask:
        kinds = self._groups["kind"][rows]
        deserve = self._may_start_or_reserve(rows, kinds)
        if self._state.balances["capped"][leaf.number]:
            deserve = self._under_capabilities(leaf, rows, kinds, deserve)
        may_search, priorities = (
            self._ration.allows(self._groups["failed_in"][rows]),
            self._groups["priority"][rows],
        )
        deserve |= self._may_reclaim(kinds, np.full(len(rows), leaf.number), may_search)
        deserve |= rows == self._longest_waiter
        outranks = may_search & (priorities > self._lowest_running[leaf.number])
        for priority in set(priorities[outranks].tolist()):
            gently = self._state.awaited_until is None
            reach = {
                name: self._state.reach.at_most(name, leaf, priority, gently=gently).max()
                for name in self._kinds.resources("least")
            }
            deserve |= outranks & (priorities == priority) & ~self._state.waiting.kinds.exceed(kinds, reach)
        return deserve

    def _may_start_or_reserve(self, rows: Ints, kinds: Ints) -> Mask:
        may: Mask = self._may_reserve.take(kinds)
        fitting = self._fits.take(kinds).nonzero()[0]
        if len(fitting):
            # Only a turn can tell whether a gang that is not plain lacks room, or is kept from it.
            unsure = ~self._kinds["plain"].take(kinds[fitting])
            may[fitting] |= unsure | self._may_pass_reservations(rows[fitting], kinds[fitting])
        return may

    def _may_pass_reservations(self, rows: Ints, kinds: Ints) -> Mask:
        groups, standing = self._groups, tuple(self._reservations.standing.values())
        may = self._fit_around(standing, rows, kinds)
        if starving := self._reservations.starving:
            exempt = groups["priority"][rows] > starving.job.priority
            exempt |= self._state.balances["guaranteed"][groups["leaf"][rows]]
            may &= exempt | self._fit_around((*standing, starving), rows, kinds)
        return may

    def _fit_around(self, reservations: tuple[Reservation, ...], rows: Ints, kinds: Ints) -> Mask:
        reservations = tuple(reservation for reservation in reservations if reservation.way)
        if reservations not in self._around:
            kept: dict[Site, Ints] = {}
            rooms = [reservation.room for reservation in reservations if reservation.room]
            for room in rooms:
                kept[room.site] = np.maximum(kept.get(room.site, 0), room.held)
            census = self._state.census
            copies = census.now().copy()
            for site, amounts in kept.items():
                copies[:, census.grid.place[site]] = census.now_without(site, amounts)
            latest = max((room.start for room in rooms if room.start is not None), default=-math.inf)
            self._around[reservations] = self._state.waiting.kinds.might_fit(copies), latest
        fits, latest = self._around[reservations]
        may: Mask = fits.take(kinds) | (self._state.now + self._groups["time_limit"].take(rows) <= latest)
        return may

    def _under_capabilities(self, leaf: Queue, rows: Ints, kinds: Ints, on_nodes: Mask) -> Mask:
        """Those that capabilities let start or reserve nodes, and those that may reserve under one."""
        reservations, left = self._reservations, leaf.capability_left()
        unreserved: dict[str, int] = {}
        spare: dict[str, int] = {}
        kept, latest = reservations.kept_from_all_in(leaf)
        for queue in leaf.lineage:
            for name, most in queue.spec.capability.items():
                room = most - queue.booked[name]
                spare[name] = min(spare.get(name, room), room - kept.get(queue, {}).get(name, 0))
                if not reservations.is_reserved_under(queue, name):
                    unreserved[name] = min(unreserved.get(name, room), room)
        in_time = self._state.now + self._groups["time_limit"][rows] <= latest
        unhindered = in_time | ~self._state.waiting.kinds.exceed(kinds, spare) | ~self._kinds["plain"][kinds]
        within = (
            ~self._state.waiting.kinds.exceed(kinds, left)
            & on_nodes
            & (unhindered | self._may_reserve[kinds])
        )
        may: Mask = (
            within | self._state.waiting.kinds.exceed(kinds, unreserved) | ~self._kinds["one_way"][kinds]
        )
        return may

    def _may_reclaim(self, kinds: Ints, leaves: Ints, may_search: Mask) -> Mask:
        may = np.zeros(len(kinds), np.bool_)
        if not self._overdrawn:
            return may
        balances, least = self._state.balances, self._kinds.amounts
        if balances["guaranteed"].any():
            for name in self._kinds.resources("least"):
                room = balances.at_best("guaranteed", name).take(leaves)
                unsure = ~self._kinds["one_way"].take(kinds)
                asked = least("least", name).take(kinds)
                may |= (room > 0) & (asked <= room) & ((asked > 0) | unsure)
        if not may_search.any():
            return may
        places = (may_search & self._within_gentle_reach.take(kinds)).nonzero()[0]
        for name in self._kinds.resources("least") if len(places) else ():
            asked, headroom = least("least", name), np.maximum(balances.at_best("headroom", name), 0)
            places = places[asked.take(kinds[places]) <= headroom.take(leaves[places])]
        may[places] = True
        return may

    @cached_property
    def _overdrawn(self) -> bool:
        state = self._state
        return state.awaited_until is None and any(
            state.balances.at_best("surplus", name).max() > 0 for name in state.holdings.resources("charged")
        )

    @cached_property
    def _within_gentle_reach(self) -> Mask:
        reach = {
            name: self._state.reach.at_most(name, gently=True).max()
            for name in self._kinds.resources("least")
        }
        return ~self._state.waiting.kinds.exceed(np.arange(len(self._fits)), reach)

    @cached_property
    def _lowest_running(self) -> Ints:
        """By queue: the lowest priority that can be evicted."""
        lowest = np.full(self._state.tree.numbers, 2**62)
        for leaf in self._state.waiting.lines:
            if leaf.evictable:
                lowest[leaf.number] = min(leaf.evictable)
        return lowest

    @cached_property
    def _longest_waiter(self) -> int:
        """Its row, if it has waited long enough to reserve whoever else does."""
        group = self._reservations.long_waiter
        return group.row if group else -1
