"""Finds running jobs whose end would let a waiting job start, preferring those that end soonest."""

from __future__ import annotations

import math
from bisect import bisect_left
from itertools import accumulate

import numpy as np

from dispatcher.model.decisions import Verdict
from dispatcher.model.states import Reason
from dispatcher.scheduling.cache.cluster_info import Allocation, ClusterInfo
from dispatcher.scheduling.explain.situation import Situation
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.booking import Booking
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.structures.arrays import Ints, add_at


def in_the_way(situation: Situation) -> list[Allocation]:
    """Returns allocations whose end gives the job room under its capabilities and on the nearest cluster.

    Those that borrow its reserved room are left out, since it will evict them.
    """
    nearest, lent = situation.nearest, set(situation.borrowers)
    if not situation.takes_turns or nearest is None or nearest.minimum is None:
        return []
    # Those that must end for a capability's sake anyway are the first choice for making room on nodes.
    anyway = {*lent, *_under_capabilities(situation, nearest.minimum, [*lent])}
    lacks_room = nearest.verdict is Verdict.NO_ROOM
    on_nodes = _on_nodes(nearest.cluster, nearest.minimum, anyway) if lacks_room else []
    under_capabilities = _under_capabilities(situation, nearest.minimum, [*on_nodes, *lent])
    return [allocation for allocation in on_nodes if allocation not in lent] + under_capabilities


def has_no_end(allocation: Allocation) -> bool:
    return _ends_at(allocation) == math.inf


def time_limits_free_no_room(situation: Situation) -> bool:
    """Whether the job lacks room on every cluster until some job without a time limit ends."""
    lent = set(situation.borrowers)
    may_grow = any(option.pools for option in situation.options)
    return (
        situation.reason is Reason.NO_ROOM
        and not may_grow
        and not any(
            option.minimum.placer(cluster).fits(_Leaving(cluster, ending).room_after(len(ending)))
            for option in situation.options
            for cluster in option.clusters
            if (ending := [each for each in _endable(cluster) if each in lent or not has_no_end(each)])
        )
    )


def _ends_at(allocation: Allocation) -> float:
    return allocation.ends_by if allocation.attempt.stop_at is None else allocation.attempt.stop_at


def _endable(cluster: ClusterInfo) -> list[Allocation]:
    return [
        allocation
        for allocation in cluster.allocations.values()
        if allocation.live_job and allocation.booking and allocation.booking.pods
    ]


def _on_nodes(cluster: ClusterInfo, minimum: Minimum, first: set[Allocation]) -> list[Allocation]:
    placer = minimum.placer(cluster)
    # Allocations that end together are taken node by node, so that a large pod finds a whole node.
    allocations = sorted(
        _endable(cluster),
        key=lambda each: (each not in first, _ends_at(each), int(_booking(each).nodes[0]), each.job.seq),
    )
    if not allocations:
        return []
    leaving = _Leaving(cluster, allocations)
    enough = bisect_left(
        range(len(allocations)), True, key=lambda count: placer.fits(leaving.room_after(count))
    )
    allocations, room = allocations[:enough], leaving.room_after(enough)
    busy = np.all(
        [shape_pods.view.fit_count(cluster.table.room) == 0 for shape_pods in placer.shapes], axis=0
    )
    placement = placer.place(room, busy.astype(np.int64))
    if not isinstance(placement, Placement):
        return []
    wanted, planned = placer.amounts(placement), set(placement.nodes.tolist())
    needed = []
    for allocation in reversed(allocations):
        booking = _booking(allocation)
        if planned.isdisjoint(booking.nodes.tolist()):
            continue
        add_at(room, booking.nodes, -booking.amounts)
        if (wanted[:, booking.nodes] > room[:, booking.nodes].clip(0)).any():
            add_at(room, booking.nodes, booking.amounts)
            needed.append(allocation)
    return needed[::-1]


def _under_capabilities(situation: Situation, minimum: Minimum, ending: list[Allocation]) -> list[Allocation]:
    """Returns the allocations that must end, besides those `ending`, to make room under the capabilities."""
    chosen = list(ending)
    for queue, gaps in situation.leaf.capability_gaps(minimum.charges).items():
        under = [
            other
            for other in situation.state.allocation_of.values()
            if other.account and queue in other.account.queue.lineage
        ]
        already = set(chosen)
        for allocation in sorted(
            under,
            key=lambda allocation: (allocation not in already, _ends_at(allocation), allocation.job.seq),
        ):
            if allocation not in already and any(allocation.charged[name] for name in gaps):
                chosen.append(allocation)
            gaps = {
                name: left for name, lack in gaps.items() if (left := lack - allocation.charged[name]) > 0
            }
            if not gaps:
                break
    return chosen[len(ending) :]


class _Leaving:
    """One or more of a cluster's allocations, in the order in which they end."""

    def __init__(self, cluster: ClusterInfo, allocations: list[Allocation]) -> None:
        bookings = [_booking(allocation) for allocation in allocations]
        sizes = [len(booking.nodes) for booking in bookings]
        amounts = np.concatenate([booking.amounts for booking in bookings], axis=1)
        self._table = cluster.table
        self._pods_after = [0, *accumulate(sizes)]
        self._nodes = np.concatenate([booking.nodes for booking in bookings])
        self._present = amounts * np.repeat([booking.present for booking in bookings], sizes)
        self._staying = amounts * np.concatenate([booking.staying for booking in bookings])

    def room_after(self, allocations: int) -> Ints:
        """Returns each node's room once that many of the allocations have ended."""
        now, later, pods = self._table.now.copy(), self._table.later.copy(), self._pods_after[allocations]
        add_at(now, self._nodes[:pods], self._present[:, :pods])
        add_at(later, self._nodes[:pods], self._staying[:, :pods])
        room: Ints = np.minimum(now, later).clip(0)
        return room


def _booking(allocation: Allocation) -> Booking:
    assert allocation.booking
    return allocation.booking
