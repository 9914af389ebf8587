"""Estimates, for all of the preemptees' pods on a cluster at once, what evicting each would cost."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.preemption.preemptees import PreempteePods, Preemptees
from dispatcher.scheduling.structures.arrays import Floats, Ints, add_at

_WHOLE = 2**40  # A pod's level is its job's priority, plus this much if only the whole job can go.
_MOST_LEVELS = 8  # Any levels beyond this many are merged into one.


def rooms_by_level(
    table: NodeTable, preemptees: Preemptees, pods: PreempteePods, room: Ints, domains: Ints | None = None
) -> Iterator[tuple[Ints, Floats]]:
    """Yields each node's room and the work lost there, as ever more important victims are evicted.

    The first room has no victims. A whole job's work is shared among its pods in one of the `domains`, since
    it is lost only once.
    """
    levels = preemptees.order[pods.preemptees] + _WHOLE * (preemptees.spare_pods[pods.preemptees] <= 0)
    capacity = [preemptees.state.tree.capacity.get(name) or np.inf for name in table.resources]
    sizes = np.array([preemptees.charged(name) for name in table.resources])[:, pods.preemptees]
    places = (
        pods.preemptees if domains is None else pods.preemptees * (domains.max() + 1) + domains[pods.nodes]
    )
    _, place, together = np.unique(places, return_inverse=True, return_counts=True)
    sizes = np.where(levels > _WHOLE // 2, sizes / together[place], pods.amounts)
    work = (sizes / np.array(capacity)[:, None]).max(axis=0, initial=0) * preemptees.age[pods.preemptees]
    present = np.unique(levels)
    for level in [-(2**62), *present[:-1][: _MOST_LEVELS - 1].tolist(), *present[-1:].tolist()]:
        more, taken = room.copy(), levels <= level
        add_at(more, pods.nodes, pods.amounts * taken)
        yield np.maximum(more, 0), np.bincount(pods.nodes, work * taken, len(table)).astype(np.float64)
