"""Finds the room where a waiting gang could start soonest.

Time limits give the start time, if enough of the jobs on those nodes have one. Otherwise the nodes are chosen
by a guess. A job that has run for long tends to keep running for long, so a node's distance from being free
is the sum of its pods' ages, each weighted by the pod's fraction of the node.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.scheduling.cache.allocation_table import AllocationTable
from dispatcher.scheduling.cache.cluster_info import Allocation, ClusterInfo
from dispatcher.scheduling.cache.pod_table import PodRows
from dispatcher.scheduling.feasibility.checker import StartOption
from dispatcher.scheduling.feasibility.fit_counts import FitCounts
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.gang_placer import GangPlacer, Placement
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.structures.arrays import Floats, Ints, add_at
from dispatcher.scheduling.structures.work_budget import budgeted

_HOUR = 3600.0  # Younger jobs count as this old, so among them the emptiest node is best.
_FAR_OFF = 86_400.0  # A start that time limits put further off than this may lose to a guess.
_MOST_REMEMBERED = 64
MOST_GUESSED = 4  # A guess looks at only this many clusters, since it reads every pod of each.


@dataclass(frozen=True, slots=True)
class ReservedRoom:
    """The room on one cluster that is reserved for a gang."""

    cluster: ClusterInfo
    start: float | None  # None if the nodes were chosen by a guess and not by time limits
    guess: float  # with no `start`, the sum of the nodes' distances from being free
    whole: Ints  # all that the gang will take of each node
    held: Ints  # the part that is reserved from now on; the rest will be freed by `start`


class StartForecasts:
    """Forecasts where gangs can start, and caches each cluster's answers until something there changes."""

    def __init__(self, allocation_table: AllocationTable, fit_counts: FitCounts) -> None:
        self._allocation_table = allocation_table
        self._fit_counts = fit_counts
        self._by_cluster: dict[tuple[str, bool], _Forecast] = {}

    @budgeted(separate=True)
    def soonest_room(
        self, job: Job, options: list[StartOption], borrowers: Collection[Allocation], now: float
    ) -> ReservedRoom | None:
        """The `borrowers` will make way for the job, so their room counts as free."""
        forecast = cache(partial(self._forecast, borrowers))
        by_limits = filter(
            None, (self._by_limits(job, option, forecast, bool(borrowers), now) for option in options)
        )
        sure = min(by_limits, key=lambda room: max(now, room.start or now), default=None)
        if needs_no_guess(sure, job, now):
            return sure
        ages_at = _last_revision(job.waiting_since, now)
        sure_in = math.inf if sure is None or sure.start is None else sure.start - ages_at
        lent_on = {allocation.cluster for allocation in borrowers}
        guesses = (
            forecast(cluster).by_guess(option.minimum, ages_at)
            for option in options
            for cluster in dict.fromkeys(
                [*self._nearest(job, option), *(c for c in option.clusters if c in lent_on)]
            )
        )
        guessed = min(
            filter(None, guesses), key=lambda room: (room.guess, room.cluster.preference(job)), default=None
        )
        return guessed if guessed and guessed.guess < sure_in else sure

    def _by_limits(
        self,
        job: Job,
        option: StartOption,
        forecast: Callable[[ClusterInfo], _Forecast],
        has_lent: bool,
        now: float,
    ) -> ReservedRoom | None:
        """Returns the room that time limits free soonest, on any of the option's clusters."""
        soonest: tuple[float, ReservedRoom] | None = None
        fit_counts, minimum = self._fit_counts, option.minimum
        roomy = set(fit_counts.fleet.chosen(minimum.might_fit(fit_counts, fit_counts.now)))
        candidates = [
            cluster for cluster in option.clusters if has_lent or cluster.ending or cluster in roomy
        ]
        for cluster in sorted(candidates, key=lambda cluster: cluster.preference(job)):
            if soonest and (soonest[0] == now or not forecast(cluster).fits_before(minimum, soonest[0])):
                continue
            if room := forecast(cluster).by_limits(minimum):
                soonest = max(now, room.start or now), room
        return soonest[1] if soonest else None

    def _nearest(self, job: Job, option: StartOption) -> list[ClusterInfo]:
        """Returns the few clusters that have room now for the largest fraction of the gang."""
        if len(option.clusters) <= MOST_GUESSED:
            return option.clusters
        fit_counts, index_of = self._fit_counts, self._fit_counts.fleet.index_of
        rows = [(fit_counts.row(shape), count) for shape, count in option.minimum.needs]
        parts = np.sum([np.minimum(fit_counts.now()[row] / count, 1) for row, count in rows], axis=0).tolist()
        nearest = sorted(
            option.clusters, key=lambda cluster: (-parts[index_of[cluster]], cluster.preference(job))
        )
        return sorted(nearest[:MOST_GUESSED], key=index_of.__getitem__)

    def _forecast(self, borrowers: Collection[Allocation], cluster: ClusterInfo) -> _Forecast:
        lent = [allocation.row for allocation in borrowers if allocation.cluster is cluster]
        forecast = self._by_cluster.get((cluster.name, bool(lent)))
        if forecast is None or forecast.version != (_version(cluster), lent):
            forecast = self._by_cluster[cluster.name, bool(lent)] = _Forecast(
                cluster, self._allocation_table.current(), lent
            )
        return forecast


def _version(cluster: ClusterInfo) -> tuple[int, int]:
    return cluster.table.version, cluster.time_limits_version


def needs_no_guess(room: ReservedRoom | None, job: Job, now: float) -> bool:
    """Whether time limits free the room so soon that no guess is made."""
    start = math.inf if room is None or room.start is None else room.start
    return start - _last_revision(job.waiting_since, now) <= _FAR_OFF


def soonest_under_capability(
    queue: Queue, wanted: dict[str, int], allocations: Iterable[Allocation]
) -> tuple[float | None, dict[str, int]]:
    """Returns when the capability will have the `wanted` room, and how much to reserve until then.

    The time is None if time limits do not free enough.
    """
    spare = {name: queue.capability[name] - queue.booked[name] for name in wanted}
    endings = sorted(
        (allocation.ends_by, allocation.job.seq, allocation.account.charged)
        for allocation in allocations
        if allocation.account
        and allocation.job.terms.time_limit is not None
        and queue in allocation.account.queue.lineage
    )
    held = wanted
    for end, _, charged in endings:
        held = {name: amount - charged[name] for name, amount in held.items()}
        if all(amount <= spare[name] for name, amount in held.items()):
            return end, {name: max(0, amount) for name, amount in held.items()}
    return None, wanted


def _last_revision(waiting_since: float, now: float) -> float:
    """Returns the time at which pods' ages are measured for a guess.

    It advances only when the job's wait has doubled, from an hour on. In between, the reserved nodes can only
    get closer to being free. So a bad guess is revised, but the reservation cannot hop from node to node for
    ever, although it is never stored.
    """
    hours = (now - waiting_since) / _HOUR
    return waiting_since + (_HOUR * 2.0 ** math.floor(math.log2(hours)) if hours >= 1 else 0)


class _Forecast:
    """One cluster's pods with their start and end times, from which its future room is worked out."""

    def __init__(self, cluster: ClusterInfo, allocation_table: AllocationTable, lent: list[int]) -> None:
        """The pods of the allocations in the rows `lent` are left out."""
        self.version = _version(cluster), lent
        self._cluster = cluster
        self.by_limits = lru_cache(_MOST_REMEMBERED)(self._by_limits)
        self.by_guess = lru_cache(_MOST_REMEMBERED)(self._by_guess)
        pods = cluster.pod_table.rows()
        if lent:
            pods = PodRows._make(array.compress(~np.isin(pods.allocations, lent), axis=-1) for array in pods)
        self._nodes, self._amounts = pods.nodes, pods.amounts
        # Pods' sizes break ties, so that a guess does not depend on the order of the rows.
        self._sizes = (1 + np.arange(len(pods.amounts))) @ pods.amounts
        self._room_with_all = cluster.table.capacity.copy()
        add_at(self._room_with_all, self._nodes, -self._amounts)
        self._free = self._room_with_all.clip(0) if lent else cluster.table.room
        self._began = allocation_table.began[pods.allocations]
        self._ends: Floats = np.where(pods.staying, allocation_table.ends_by[pods.allocations], pods.since)

    def fits_before(self, minimum: Minimum, time: float) -> bool:
        return minimum.placer(self._cluster).fits(self._room_by(self._ends, math.nextafter(time, -math.inf)))

    def _by_limits(self, minimum: Minimum) -> ReservedRoom | None:
        table, placer = self._cluster.table, minimum.placer(self._cluster)
        start = self._first_that_fits(placer, self._ends)
        if start is None:
            return None
        room = self._room_by(self._ends, start)
        # Prefer the busiest nodes that will have room by then, which leaves the idle ones to other jobs.
        placement = placer.place(room, self._cluster.scorer.worth(table.room).astype(np.int64))
        if not isinstance(placement, Placement):
            return None
        whole = placer.amounts(placement)
        held = (whole - (room - table.room).clip(0)).clip(0)
        return ReservedRoom(self._cluster, start=start, guess=0, whole=whole, held=held)

    def _by_guess(self, minimum: Minimum, ages_at: float) -> ReservedRoom | None:
        table, placer = self._cluster.table, minimum.placer(self._cluster)
        rows = sorted({row for shape_pods in placer.shapes for row in shape_pods.view.rows})
        parts = (self._amounts[rows] / table.allocatable[rows].take(self._nodes, axis=1).clip(1)).max(axis=0)
        ages = (ages_at - self._began).clip(_HOUR)
        costs = np.where(np.isfinite(self._ends), (self._ends - ages_at).clip(0), ages * parts).round() + 1
        guesses = _running_totals(self._nodes, np.lexsort((self._sizes, costs, ages, self._nodes)), costs)
        enough = self._first_that_fits(placer, guesses)
        if enough is None:
            return None
        distances = np.bincount(self._nodes, costs * (guesses <= enough), len(table))
        distances[np.any([shape_pods.view.fit_count(self._free) for shape_pods in placer.shapes], axis=0)] = 0
        placement = placer.place(self._room_by(guesses, enough), distances.astype(np.int64))
        if not isinstance(placement, Placement):
            return None
        whole = placer.amounts(placement)
        return ReservedRoom(
            self._cluster, start=None, guess=float(distances[placement.nodes].sum()), whole=whole, held=whole
        )

    def _first_that_fits(self, placer: GangPlacer, times: Floats) -> float | None:
        """Returns the earliest of the pods' end `times` at which the gang fits, or None if it never does."""
        order = times.argsort()
        steps = np.unique(np.append(times[np.isfinite(times)], -math.inf))
        gone_by = times[order].searchsorted(steps, "right")
        # The bisection remembers the room at its lower end, so each step adds half as many pods as the last.
        low, high, room, gone = 0, len(steps), self._room_with_all, 0
        while low < high:
            middle = (low + high) // 2
            pods, more = order[gone : gone_by[middle]], room.copy()
            add_at(more, self._nodes[pods], self._amounts.take(pods, axis=1))
            if placer.fits(np.maximum(more, 0)):
                high = middle
            else:
                low, room, gone = middle + 1, more, gone_by[middle]
        return float(steps[low]) if low < len(steps) else None

    def _room_by(self, times: Floats, time: float) -> Ints:
        """Returns each node's room once the pods whose end `times` are no later than `time` have gone."""
        room: Ints = self._room_with_all.copy()
        add_at(room, self._nodes, self._amounts * (times <= time))
        np.maximum(room, 0, out=room)
        return room


def _running_totals(nodes: Ints, order: Ints, costs: Floats) -> Floats:
    """Returns each pod's cost plus those of the pods before it on its node.

    `order` must group pods by node.
    """
    totals = np.concatenate([[0], costs[order].cumsum()])
    running = np.empty_like(costs)
    running[order] = totals[1:] - totals[nodes[order].searchsorted(nodes[order])]
    return running
