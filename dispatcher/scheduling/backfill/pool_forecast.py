"""Reserves room for a gang that needs both new nodes and some that are busy.

Without it, small jobs could keep a few of a pool's nodes for ever from a gang that needs them all.
"""

from __future__ import annotations

import math

import numpy as np

from dispatcher.scheduling.backfill.cluster_forecast import ReservedRoom
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.work_budget import budgeted


@budgeted(separate=True)
def soonest_with_new_nodes(state: EngineState, minimum: Minimum, cluster: ClusterInfo) -> ReservedRoom | None:
    """Takes new nodes first, then those whose time limits end first, and of the rest the emptiest."""
    pools, table, pods = cluster.pools, cluster.table, cluster.pod_table.rows()
    if not pools:
        return None
    grown, free_at = pools.grown, np.full(len(table), state.now)
    ends = np.where(pods.staying, state.allocation_table.ends_by[pods.allocations], pods.since)
    np.maximum.at(free_at, pods.nodes, ends)
    in_use = cluster.scorer.worth(table.capacity - table.room)
    preference = np.zeros(len(grown.table), np.int64)
    preference[grown.present] = 1 + np.lexsort((in_use, free_at)).argsort()
    capacity = pools.capacity_with(table.capacity, cluster.open_pools(state.now))
    if (taken := minimum.placer(grown).taken_in_order(capacity, preference)) is None:
        return None
    whole = grown.on_present(taken)
    start = free_at[(whole > table.room).any(axis=0)].max(initial=state.now)
    return ReservedRoom(
        cluster,
        start=None if start == math.inf else float(start),
        guess=0,
        whole=whole,
        held=np.minimum(whole, table.room),
        new_nodes={name: int(taken[:, nodes].any(axis=0).sum()) for name, nodes in grown.future.items()},
    )
