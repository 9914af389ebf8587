"""Says in words what a cluster's pools can give."""

from __future__ import annotations

from dispatcher.model.wording import counted, duration_text
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.cache.cluster_pools import PoolNodes
from dispatcher.scheduling.feasibility.minimums import Minimum

_MOST_POOLS_NAMED = 3


def why_not_asked(cluster: ClusterInfo, pool: PoolNodes, now: float) -> str:
    """Returns why the pool is not asked for nodes, or is asked last, or else an empty string."""
    if not cluster.record.requests_nodes:
        return "only a Kubernetes agent that is new enough can ask for its nodes"
    if (time := cluster.record.pool_timeouts.get(pool.spec.name)) is None:
        return ""
    if (pause := pool.spec.paused_until(time) - now) > 0:
        return f"its nodes did not come in time, and it is asked again in {duration_text(pause)}"
    return "its nodes did not come in time, so other pools are asked first"


def pools_text(cluster: ClusterInfo, minimum: Minimum, now: float) -> str:
    """Describes the pools that could take some of the pods."""
    assert cluster.pools
    grown, parts = cluster.pools.grown, []
    usable = minimum.placer(grown).usable_nodes()
    for name, pool in cluster.pools.by_name.items():
        if usable[grown.future[name]].any():
            text = f"pool {name} has {counted(len(pool.present), 'node')} of at most {pool.spec.max:,}"
            text += f", with {len(pool.requested):,} asked for" if pool.requested else ""
            parts.append(f"{text} ({cause})" if (cause := why_not_asked(cluster, pool, now)) else text)
    return ", and ".join(parts[:_MOST_POOLS_NAMED])


def at_most_text(cluster: ClusterInfo) -> str:
    """Returns the words that follow what an idle cluster could hold."""
    if not cluster.pools:
        return ""
    if not cluster.record.requests_nodes:
        return ", and its agent cannot ask its pools for nodes"
    return ", counting all that its pools could add"
