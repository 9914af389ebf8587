"""Describes each cluster, and copies the room on its nodes."""

from __future__ import annotations

from collections import Counter

from dispatcher.model.exclusive import without_exclusive
from dispatcher.model.fleet import ClusterStatus
from dispatcher.model.pools import PoolStatus
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.pool_messages import why_not_asked
from dispatcher.scheduling.placement.node_table import NodeRoom
from dispatcher.scheduling.state.engine_state import EngineState


def cluster_statuses(state: EngineState) -> list[ClusterStatus]:
    quarantined = Counter(cluster for cluster, _ in state.node_records.quarantined)
    return [
        ClusterStatus(
            cluster.record,
            cluster.connected,
            nodes=len(cluster.table),
            capacity=without_exclusive(cluster.capacity),
            available=without_exclusive(cluster.available),
            preemptable=dict(sorted(cluster.preemptable.items())),
            jobs=sum(allocation.live_job is not None for allocation in cluster.allocations.values()),
            cordoned_nodes=len(cluster.table.cordons),
            quarantined_nodes=quarantined[cluster.name],
            silent_since=cluster.record.contact.silent_since,
            silent_nodes=len(cluster.table.silent),
            pools=_pool_statuses(cluster, state.now),
        )
        for cluster in state.clusters.values()
    ]


def _pool_statuses(cluster: ClusterInfo, now: float) -> tuple[PoolStatus, ...]:
    if not (pools := cluster.pools):
        return ()
    jobs = Counter(name for names in pools.awaited.values() for name in names)
    return tuple(
        PoolStatus(
            name=name,
            max=pool.spec.max,
            nodes=len(pool.present),
            requested=len(pool.requested),
            jobs=jobs[name],
            message=why_not_asked(cluster, pool, now),
        )
        for name, pool in pools.by_name.items()
    )


def node_room(state: EngineState, cluster: str) -> NodeRoom:
    table = state.clusters[cluster].table
    nodes = table.nodes.copy()
    for position in map(table.position.__getitem__, table.closed):
        nodes[position] = table.offered(nodes[position])
    quarantined = sorted(table.position[n] for c, n in state.node_records.quarantined if c == cluster)
    return NodeRoom(nodes, table.resources, table.allocatable, table.room.copy(), quarantined)
