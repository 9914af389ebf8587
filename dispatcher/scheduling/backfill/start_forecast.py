"""Finds the room where a waiting gang could start soonest.

Time limits give the start time, if enough of the jobs on those nodes have one. Otherwise the nodes are chosen
by a guess. A job that has run for long tends to keep running for long, so a node's distance from being free
is the sum of its pods' ages, each weighted by the pod's fraction of the node.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable
from functools import cache, partial

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.scheduling.backfill.cluster_forecast import HOUR, ClusterForecast, ReservedRoom, version_of
from dispatcher.scheduling.cache.allocation_table import AllocationTable
from dispatcher.scheduling.cache.cluster_info import Allocation, ClusterInfo
from dispatcher.scheduling.feasibility.fit_counts import FitCounts
from dispatcher.scheduling.feasibility.start_options import StartOption
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.structures.work_budget import budgeted

_FAR_OFF = 86_400.0  # A start that time limits put further off than this may lose to a guess.
MOST_GUESSED = 4  # A guess looks at only this many clusters, since it reads every pod of each.


class StartForecasts:
    """Forecasts where gangs can start, and caches each cluster's answers until something there changes."""

    def __init__(self, allocation_table: AllocationTable, fit_counts: FitCounts) -> None:
        self._allocation_table = allocation_table
        self._fit_counts = fit_counts
        self._by_cluster: dict[tuple[str, bool], ClusterForecast] = {}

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
        forecast: Callable[[ClusterInfo], ClusterForecast],
        has_lent: bool,
        now: float,
    ) -> ReservedRoom | None:
        """Returns the room that time limits free soonest, on any of the option's clusters."""
        fit_counts, minimum = self._fit_counts, option.minimum
        roomy = set(fit_counts.fleet.chosen(minimum.might_fit(fit_counts, fit_counts.now)))
        candidates = [
            cluster for cluster in option.clusters if has_lent or cluster.ending or cluster in roomy
        ]
        starts: list[tuple[float, ClusterInfo]] = []  # Each is sooner than the one before it.
        for cluster in sorted(candidates, key=lambda cluster: cluster.preference(job)):
            before = starts[-1][0] if starts else math.inf
            if before > now and (start := forecast(cluster).start_by_limits(minimum, before)) is not None:
                starts.append((start, cluster))
        rooms = (forecast(cluster).by_limits(minimum, start) for start, cluster in reversed(starts))
        return next(filter(None, rooms), None)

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

    def _forecast(self, borrowers: Collection[Allocation], cluster: ClusterInfo) -> ClusterForecast:
        lent = [allocation.row for allocation in borrowers if allocation.cluster is cluster]
        forecast = self._by_cluster.get((cluster.name, bool(lent)))
        if forecast is None or forecast.version != (version_of(cluster), lent):
            forecast = self._by_cluster[cluster.name, bool(lent)] = ClusterForecast(
                cluster, self._allocation_table.current(), lent
            )
        return forecast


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
    hours = (now - waiting_since) / HOUR
    return waiting_since + (HOUR * 2.0 ** math.floor(math.log2(hours)) if hours >= 1 else 0)
