"""The running jobs in a waiting job's way. Of those that would do, the ones that end soonest."""

from __future__ import annotations

import math
from bisect import bisect_left
from itertools import accumulate

import numpy as np

from dispatcher.model.decisions import Verdict
from dispatcher.model.states import Reason
from dispatcher.scheduling.cache.cluster_info import Run, Site
from dispatcher.scheduling.explain.situation import Situation
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.placement.node_table import Booking, Ints, add_at


def in_the_way(situation: Situation) -> list[Run]:
    """Once these have ended, its queue's capability and the nearest cluster have room for it."""
    nearest = situation.nearest
    if not situation.takes_turns or nearest is None or nearest.minimum is None:
        return []
    on_nodes = _on_nodes(nearest.site, nearest.minimum) if nearest.verdict is Verdict.NO_ROOM else []
    return on_nodes + _under_capabilities(situation, nearest.minimum, on_nodes)


def has_no_end(run: Run) -> bool:
    return _ends_at(run) == math.inf


def time_limits_free_no_room(situation: Situation) -> bool:
    """Whether it lacks room on every cluster until some job ends that has no time limit."""
    return situation.reason is Reason.NO_ROOM and not any(
        way.minimum.layout(site).fits(_Leaving(site, ending).room_after(len(ending)))
        for way in situation.ways
        for site in way.sites
        if (ending := [run for run in _endable(site) if not has_no_end(run)])
    )


def _ends_at(run: Run) -> float:
    return run.ends_by if run.attempt.stop_at is None else run.attempt.stop_at


def _endable(site: Site) -> list[Run]:
    return [run for run in site.runs.values() if run.owner and run.booking and run.booking.pods]


def _on_nodes(site: Site, minimum: Minimum) -> list[Run]:
    layout = minimum.layout(site)
    # Among equals, node by node, so that a large pod finds a whole one.
    runs = sorted(_endable(site), key=lambda run: (_ends_at(run), int(_booking(run).nodes[0]), run.job.seq))
    if not runs:
        return []
    leaving = _Leaving(site, runs)
    enough = bisect_left(range(len(runs)), True, key=lambda count: layout.fits(leaving.room_after(count)))
    runs, room = runs[:enough], leaving.room_after(enough)
    busy = np.all([demand.view.copies(site.table.room) == 0 for demand in layout.demands], axis=0)
    placement = layout.place(room, busy.astype(np.int64))
    if not isinstance(placement, Placement):
        return []
    wanted, planned = layout.amounts(placement), set(placement.nodes.tolist())
    needed = []
    for run in reversed(runs):
        booking = _booking(run)
        if planned.isdisjoint(booking.nodes.tolist()):
            continue
        add_at(room, booking.nodes, -booking.amounts)
        if (wanted[:, booking.nodes] > room[:, booking.nodes].clip(0)).any():
            add_at(room, booking.nodes, booking.amounts)
            needed.append(run)
    return needed[::-1]


def _under_capabilities(situation: Situation, minimum: Minimum, ending: list[Run]) -> list[Run]:
    chosen = list(ending)
    for queue, lacks in situation.leaf.lacks(minimum.requests).items():
        under = [r for r in situation.state.run_of.values() if r.account and queue in r.account.queue.lineage]
        already = set(chosen)
        for run in sorted(under, key=lambda run: (run not in already, _ends_at(run), run.job.seq)):
            if run not in already and any(run.charged[name] for name in lacks):
                chosen.append(run)
            lacks = {name: left for name, lack in lacks.items() if (left := lack - run.charged[name]) > 0}
            if not lacks:
                break
    return chosen[len(ending) :]


class _Leaving:
    """Some of a cluster's runs, at least one, in the order in which they go."""

    def __init__(self, site: Site, runs: list[Run]) -> None:
        bookings = [_booking(run) for run in runs]
        sizes = [len(booking.nodes) for booking in bookings]
        amounts = np.concatenate([booking.amounts for booking in bookings], axis=1)
        self._table = site.table
        self._pods_after = [0, *accumulate(sizes)]
        self._nodes = np.concatenate([booking.nodes for booking in bookings])
        self._present = amounts * np.repeat([booking.present for booking in bookings], sizes)
        self._staying = amounts * np.concatenate([booking.staying for booking in bookings])

    def room_after(self, runs: int) -> Ints:
        now, later, pods = self._table.now.copy(), self._table.later.copy(), self._pods_after[runs]
        add_at(now, self._nodes[:pods], self._present[:, :pods])
        add_at(later, self._nodes[:pods], self._staying[:, :pods])
        room: Ints = np.minimum(now, later).clip(0)
        return room


def _booking(run: Run) -> Booking:
    assert run.booking
    return run.booking
