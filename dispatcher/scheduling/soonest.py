"""Finds the room where a waiting gang could start soonest."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dispatcher.model.jobs import Job
from dispatcher.scheduling.nodes import Ints, add_at
from dispatcher.scheduling.placement import Layout, Placement
from dispatcher.scheduling.plans import preference
from dispatcher.scheduling.prospects import Way
from dispatcher.scheduling.queues import Queue
from dispatcher.scheduling.sites import Run, Site
import os

X = dict(kv.split("=") for kv in os.environ.get("X", "").split(",") if kv)


@dataclass(frozen=True, slots=True)
class ReservedRoom:
    site: Site
    start: float | None  # None: something in the way has no time limit
    whole: Ints  # all that the gang will take of each node
    held: Ints  # the part that must be kept from now on; the rest will be freed by `start`


def soonest_room(job: Job, way: Way, now: float) -> ReservedRoom | None:
    found = []
    for site in way.sites:
        if outlook := _Forecast(site, job, now).earliest(way.minimum.layout(site)):
            wait, room = outlook
            found.append((wait, preference(job, site), site.name, room))
    return min(found)[-1] if found else None


def soonest_under_capability(
    queue: Queue, wanted: dict[str, int], runs: Iterable[Run], now: float
) -> tuple[float | None, dict[str, int]]:
    """When there will be that much room, if time limits say, and how much must be kept until then."""
    spare = {name: queue.spec.capability[name] - queue.booked[name] for name in wanted}
    endings = sorted(
        (run.ends_by(now), run.job.seq, run.account.charged)
        for run in runs
        if run.account and run.job.terms.time_limit is not None and queue in run.account.queue.lineage
    )
    held = wanted
    for end, _, charged in endings:
        held = {name: amount - charged[name] for name, amount in held.items()}
        if all(amount <= spare[name] for name, amount in held.items()):
            return end, {name: max(0, amount) for name, amount in held.items()}
    return None, wanted


class _Forecast:
    """A cluster's pods in the order in which they should end: by time limit, and then by a guess."""

    def __init__(self, site: Site, job: Job, now: float) -> None:
        self._site = site
        runs = [run for run in site.runs.values() if run.booking and run.booking.pods]
        bookings = [run.booking for run in runs if run.booking]
        rows = len(site.table.resources)
        self._nodes = np.concatenate([np.empty(0, np.int64), *(booking.nodes for booking in bookings)])
        self._amounts = np.concatenate(
            [np.empty((rows, 0), np.int64), *(b.amounts for b in bookings)], axis=1
        )
        self._ends = np.maximum([end for run in runs for end in _ends(run, now)], now)
        self._now = now
        since = np.repeat([run.attempt.admitted_at for run in runs], [len(b.pods) for b in bookings])
        self._ages = now - since

    def earliest(self, layout: Layout) -> tuple[tuple[float, float], ReservedRoom] | None:
        times = np.unique([self._now, *self._ends[np.isfinite(self._ends)]])
        if not layout.fits(self._room_without(self._ends <= times[-1])):
            return self._likeliest(layout)
        start = times[
            bisect_left(times, True, key=lambda time: layout.fits(self._room_without(self._ends <= time)))
        ]
        room, table = self._room_without(self._ends <= start), self._site.table
        # The busiest nodes that will do by then, which leaves the idle ones to others.
        placement = layout.place(room, self._site.packer.worth(table.room).astype(np.int64))
        if not isinstance(placement, Placement):
            return None
        whole = layout.amounts(placement)
        held = np.maximum(whole - np.maximum(room - table.room, 0), 0)
        return (float(start), 0), ReservedRoom(self._site, float(start), whole, held)

    def _likeliest(self, layout: Layout) -> tuple[tuple[float, float], ReservedRoom] | None:
        table = self._site.table
        mode = X.get("g", "sum")
        ages = self._ages + float(X.get("c", 60))
        N = len(table)
        if mode == "sum":
            cost = np.bincount(self._nodes, ages ** float(X.get("p", 1)), N)
        elif mode == "empty":
            cost = np.bincount(self._nodes, self._amounts[0], N)
        guess = cost[self._nodes] if X.get("k", "node") == "node" else ages
        steps = np.unique(guess)
        at = bisect_left(steps, True, key=lambda step: layout.fits(self._room_without(guess <= step)))
        if at == len(steps):
            return None
        placement = layout.place(self._room_without(guess <= steps[at]), cost.astype(np.int64))
        if not isinstance(placement, Placement):
            return None
        whole = layout.amounts(placement)
        total = float(cost[placement.nodes].sum()) if X.get("t", "sum") == "sum" else float(steps[at])
        return (math.inf, total), ReservedRoom(self._site, None, whole, whole)

    def _room_without(self, gone: NDArray[np.bool_]) -> Ints:
        room = self._site.table.capacity.copy()
        add_at(room, self._nodes, -self._amounts * ~gone)
        return room.clip(0)


def _ends(run: Run, now: float) -> list[float]:
    assert run.booking
    if run.owner is None:
        return [math.inf] * len(run.booking.pods)
    end, grace = run.ends_by(now), run.attempt.terms.grace
    return [end if pod.stop_at is None else pod.stop_at + grace for pod in run.booking.pods]
