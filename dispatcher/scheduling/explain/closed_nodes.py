"""Says which single nodes a waiting job cannot use, or keeps off, and why."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from dispatcher.model.jobs import Job
from dispatcher.model.nodes import NodeId
from dispatcher.model.resources import GPU, SHARED_GPU
from dispatcher.model.wording import counted, duration_text
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.views.node_status import record_causes, silence_cause

_MOST_NODES = 5


def closed_node_notes(
    state: EngineState, job: Job, left_out: Collection[NodeId], clusters: Iterable[ClusterInfo], now: float
) -> list[str]:
    """Returns a sentence for each node there that is cordoned, silent or left out, and could hold a pod."""
    notes: list[str] = []
    more = 0
    for cluster in clusters:
        table = cluster.table
        names = {*table.closed, *(name for its_cluster, name in left_out if its_cluster == cluster.name)}
        for name in sorted(names & table.position.keys()):
            node = table.nodes[table.position[name]]
            if not any(pods.shape.requests.fits_in(node.allocatable) for pods in job.terms.gang.sets):
                continue
            partly = (cluster.name, name) not in left_out and _lacks_only_gpus(cluster, name)
            if partly and not _asks_for_gpus(job):
                continue
            if len(notes) < _MOST_NODES:
                cause = _cause(state, job, (cluster.name, name), now)
                what = "offers fewer GPUs" if partly else "is left out"
                notes.append(f"node {name} of {cluster.name} {what}, since {cause}")
            else:
                more += 1
    return notes + (
        [f"the same goes for {counted(more, 'more node')}; see `dispatcher nodes`"] if more else []
    )


def _lacks_only_gpus(cluster: ClusterInfo, node: str) -> bool:
    cordons = cluster.table.cordons.get(node, ())
    return node not in cluster.table.silent and all(cordon.gpu for cordon in cordons)


def _asks_for_gpus(job: Job) -> bool:
    return any(not {GPU, SHARED_GPU}.isdisjoint(pods.shape.requests) for pods in job.terms.gang.sets)


def _cause(state: EngineState, job: Job, node: NodeId, now: float) -> str:
    causes = list(record_causes(state.node_records[node], now))
    if node[1] in (cluster := state.clusters[node[0]]).table.silent:
        causes.append(silence_cause(cluster, node[1], now))
    for each in job.avoided_nodes:
        if (each.cluster, each.node) == node and each.avoided_until is not None:
            what, wait = "refused" if each.refused else "failed", duration_text(each.avoided_until - now)
            causes.append(f"it {what} an earlier attempt, and the job waits up to {wait} more for another")
    if causes:
        return "; ".join(causes)
    ends = [each.until for each in state.node_records[node].exclusions.values() if each.until]
    wait = duration_text(max(ends, default=now) - now)
    return (
        f"jobs like this one keep failing there, and wait up to {wait} more to be tried elsewhere; if the "
        f"fault is theirs, cancel them, or have an admin run `dispatcher uncordon {node[0]} --node {node[1]}`"
    )
