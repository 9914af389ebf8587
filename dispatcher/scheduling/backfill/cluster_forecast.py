"""Works out one cluster's future room from its pods' time limits, or guesses it from their ages."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dispatcher.scheduling.cache.allocation_table import AllocationTable
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.cache.pod_table import PodRows
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.gang_placer import GangPlacer
from dispatcher.scheduling.structures.arrays import Floats, Ints, add_at

HOUR = 3600.0  # Younger jobs count as this old, so among them the emptiest node is best.
_MOST_REMEMBERED, _MOST_GUESSES = 64, 4
_FIRST_PODS = 256  # The pods that end first are usually enough, so the others are looked at only if not.
_Number = TypeVar("_Number", np.int64, np.float64)


@dataclass(frozen=True, slots=True)
class ReservedRoom:
    """The room on one cluster that is reserved for a gang."""

    cluster: ClusterInfo
    start: float | None  # None if the nodes were chosen by a guess and not by time limits
    guess: float  # with no `start`, the sum of the nodes' distances from being free
    whole: Ints  # all that the gang will take of each node
    held: Ints  # the part that is reserved from now on; the rest will be freed by `start`
    new_nodes: Mapping[str, int] = field(default_factory=dict)  # how many it will ask each pool for


def version_of(cluster: ClusterInfo) -> tuple[int, int]:
    return cluster.table.version, cluster.time_limits_version


class ClusterForecast:
    """It is valid until the cluster's version changes."""

    def __init__(self, cluster: ClusterInfo, allocation_table: AllocationTable, lent: list[int]) -> None:
        """The pods of the allocations in the rows `lent` are left out."""
        self.version = version_of(cluster), lent
        self._cluster = cluster
        self._rooms: dict[tuple[Minimum, float, bool], ReservedRoom | None] = {}
        self._guesses: dict[tuple[tuple[int, ...], float], tuple[Floats, _Departures]] = {}
        pods = cluster.pod_table.rows()
        if lent:
            pods = PodRows._make(array.compress(~np.isin(pods.allocations, lent), axis=-1) for array in pods)
        self._nodes, self._amounts = pods.nodes, pods.amounts
        room_with_all = cluster.table.capacity.copy()
        add_at(room_with_all, self._nodes, -self._amounts)
        self._free = room_with_all.clip(0) if lent else cluster.table.room
        self._began = allocation_table.began.take(pods.allocations)
        ends = np.where(pods.staying, allocation_table.ends_by.take(pods.allocations), pods.since)
        self._by_limits = _Departures(room_with_all, self._nodes, self._amounts, ends)

    def start_by_limits(self, minimum: Minimum, before: float) -> float | None:
        """Returns when time limits will have made room, if that is `before` the given time."""
        return self._by_limits.first_fit(minimum, self._cluster, before)

    def by_limits(self, minimum: Minimum, start: float) -> ReservedRoom | None:
        if (minimum, start, False) not in self._rooms:
            self._remember((minimum, start, False), self._room_by_limits(minimum, start))
        return self._rooms[minimum, start, False]

    def by_guess(self, minimum: Minimum, ages_at: float) -> ReservedRoom | None:
        if (minimum, ages_at, True) not in self._rooms:
            self._remember((minimum, ages_at, True), self._room_by_guess(minimum, ages_at))
        return self._rooms[minimum, ages_at, True]

    def _remember(self, key: tuple[Minimum, float, bool], room: ReservedRoom | None) -> None:
        if len(self._rooms) >= _MOST_REMEMBERED:
            self._rooms.clear()
        self._rooms[key] = room

    def _room_by_limits(self, minimum: Minimum, start: float) -> ReservedRoom | None:
        table, room = self._cluster.table, self._by_limits.room_by(start)
        # Prefer the busiest nodes that will have room by then, which leaves the idle ones to other jobs.
        busiest = self._cluster.scorer.worth(table.room).astype(np.int64)
        if (whole := minimum.placer(self._cluster).taken_in_order(room, busiest)) is None:
            return None
        held = np.maximum(whole - np.maximum(room - table.room, 0), 0)
        return ReservedRoom(self._cluster, start=start, guess=0, whole=whole, held=held)

    def _room_by_guess(self, minimum: Minimum, ages_at: float) -> ReservedRoom | None:
        table, placer = self._cluster.table, minimum.placer(self._cluster)
        key = tuple(sorted({row for shape_pods in placer.shapes for row in shape_pods.view.rows})), ages_at
        if key not in self._guesses:
            if len(self._guesses) >= _MOST_GUESSES:
                self._guesses.clear()
            self._guesses[key] = self._guess(*key)
        costs, departures = self._guesses[key]
        if (enough := departures.first_fit(minimum, self._cluster, math.inf)) is None:
            return None
        distances = np.bincount(self._nodes, costs * (departures.times <= enough), len(table))
        for shape_pods in placer.shapes:
            distances[shape_pods.view.fits(self._free)] = 0
        if (whole := placer.taken_in_order(departures.room_by(enough), distances.astype(np.int64))) is None:
            return None
        guess = float(distances @ whole.any(axis=0))
        return ReservedRoom(self._cluster, start=None, guess=guess, whole=whole, held=whole)

    def _guess(self, rows: tuple[int, ...], ages_at: float) -> tuple[Floats, _Departures]:
        """Returns each pod's distance from being gone, and departures that clear each node youngest first."""
        ages, ends = np.maximum(ages_at - self._began, HOUR), self._by_limits.times
        by_age = ages * self._parts_of_node.take(rows, axis=0).max(axis=0)
        costs = np.rint(np.where(ends < math.inf, np.maximum(ends - ages_at, 0), by_age)) + 1
        times = _running_totals(self._nodes, np.lexsort((self._sizes, costs, ages, self._nodes)), costs)
        return costs, _Departures(self._by_limits.room_with_all, self._nodes, self._amounts, times)

    @cached_property
    def _parts_of_node(self) -> Floats:
        parts: Floats = self._amounts / np.maximum(
            self._cluster.table.allocatable.take(self._nodes, axis=1), 1
        )
        return parts

    @cached_property
    def _sizes(self) -> Ints:
        """Pods' sizes break ties, so that a guess does not depend on the order of the rows."""
        sizes: Ints = (1 + np.arange(len(self._amounts))) @ self._amounts
        return sizes


class _Departures:
    """A cluster's pods, each with the time at which it leaves."""

    def __init__(self, room_with_all: Ints, nodes: Ints, amounts: Ints, times: Floats) -> None:
        self.room_with_all = room_with_all
        self.times = times
        self._nodes, self._amounts = nodes, amounts
        self._first: dict[int, tuple[Floats, Ints, Ints]] = {}

    def room_by(self, time: float) -> Ints:
        """Returns each node's room once the pods that leave no later than `time` have gone."""
        room: Ints = self.room_with_all.copy()
        gone = (self.times <= time).nonzero()[0]
        add_at(room, self._nodes.take(gone), self._amounts.take(gone, axis=1))
        np.maximum(room, 0, out=room)
        return room

    def first_fit(self, minimum: Minimum, cluster: ClusterInfo, before: float) -> float | None:
        """Returns the earliest time at which the gang fits, or None if that is not `before` the given one."""
        if minimum.is_plain:
            start = self._by_counting(minimum, cluster, before)
        else:
            start = self._by_bisection(minimum.placer(cluster), before)
        return start if start < before else None

    def _by_counting(self, minimum: Minimum, cluster: ClusterInfo, before: float) -> float:
        """Adds up, in the order of leaving, how many more of the gang's pods each one makes room for."""
        [(shape, wanted)] = minimum.needs
        view, pods = cluster.table.view(shape), _FIRST_PODS
        missing = wanted - int(view.fit_count(self._room_at_first).sum())
        while missing > 0:
            times, nodes, rooms = self._first_to_leave(pods)
            fitting = view.fit_count_anywhere(rooms)
            gains = (fitting[len(nodes) :] - fitting[: len(nodes)]) * view.allowed.take(nodes)
            if (last := gains.cumsum().searchsorted(missing)) < len(times):
                return float(times[last])
            if len(times) < pods or times[-1] >= before:
                return math.inf
            pods *= 16
        return -math.inf

    def _first_to_leave(self, pods: int) -> tuple[Floats, Ints, Ints]:
        """Returns their times in order, their nodes, and the node's room before and after each leaves."""
        if pods not in self._first:
            first = (self.times < math.inf).nonzero()[0]
            if len(first) > pods:
                first = first[self.times.take(first).argpartition(pods)[:pods]]
            first = first[self.times.take(first).argsort()]
            nodes, amounts = self._nodes.take(first), self._amounts.take(first, axis=1)
            after = _running_totals(nodes, nodes.argsort(kind="stable"), amounts)
            after += self.room_with_all.take(nodes, axis=1)
            rooms = np.maximum(np.concatenate([after - amounts, after], axis=1), 0)
            self._first[pods] = self.times.take(first), nodes, rooms
        return self._first[pods]

    @cached_property
    def _room_at_first(self) -> Ints:
        room: Ints = np.maximum(self.room_with_all, 0)
        return room

    def _by_bisection(self, placer: GangPlacer, before: float) -> float:
        if before < math.inf and not placer.fits(self.room_by(math.nextafter(before, -math.inf))):
            return math.inf
        steps = np.unique(np.append(self.times[self.times < before], -math.inf)).tolist()
        index = bisect_left(steps, True, key=lambda time: placer.fits(self.room_by(time)))
        return float(steps[index]) if index < len(steps) else math.inf


def _running_totals(nodes: Ints, order: Ints, values: NDArray[_Number]) -> NDArray[_Number]:
    """Returns each pod's value plus those of the pods before it on its node. `order` groups them by node."""
    ordered, grouped = values.take(order, axis=-1), nodes.take(order)
    totals, running = ordered.cumsum(axis=-1), np.empty_like(values)
    running[..., order] = totals - (totals - ordered).take(grouped.searchsorted(grouped), axis=-1)
    return running
