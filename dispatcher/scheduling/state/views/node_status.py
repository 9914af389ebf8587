"""Describes nodes: their room, their jobs, and why they take none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sized

from dispatcher.model.jobs import Pod
from dispatcher.model.node_records import Cordon, NodeRecord, NodeState, NodeStatus, less_cordons
from dispatcher.model.nodes import ENFORCEMENT_LABELS, Effect, Node, NodeId
from dispatcher.model.resources import GPU, SHARED_GPU
from dispatcher.model.states import PodState
from dispatcher.model.wording import counted, duration_text, joined
from dispatcher.scheduling.cache.cluster_info import Allocation, ClusterInfo
from dispatcher.scheduling.cache.node_records import sweep_of
from dispatcher.scheduling.pending.job_groups import JobGroup
from dispatcher.scheduling.state.engine_state import EngineState


def pods_on(state: EngineState, node: NodeId) -> list[tuple[Allocation, Pod]]:
    cluster = state.clusters[node[0]]
    position = cluster.table.position[node[1]]
    return _pods_by_node(state, cluster, range(position, position + 1))[node[1]]


def is_on(cordon: Cordon, allocation: Allocation, pod: Pod) -> bool:
    """Whether a pod of the cordon's node uses what is cordoned. One whose GPUs are not yet known might."""
    if not cordon.gpu or pod.gpus:
        return not cordon.gpu or cordon.gpu in pod.gpus
    return not {GPU, SHARED_GPU}.isdisjoint(allocation.requests([pod]))


def node_statuses(state: EngineState, cluster: ClusterInfo, positions: range, now: float) -> list[NodeStatus]:
    table = cluster.table
    nodes = table.nodes[positions.start : positions.stop]
    pods = _pods_by_node(state, cluster, positions)
    rooms = table.room[:, positions.start : positions.stop].T.tolist()
    statuses = []
    for position, node, room in zip(positions, nodes, rooms, strict=False):
        record, free = (
            state.node_records[cluster.name, node.name],
            dict(zip(table.resources, room, strict=True)),
        )
        live = [(allocation, pod) for allocation, pod in pods.get(node.name, ()) if allocation.live_job]
        to_drain = [each for each in live if any(is_on(cordon, *each) for cordon in record.cordons)]
        used = less_cordons(node, record.cordons).used if record.cordons else node.used
        # Every node has each exclusive resource, so only those that are taken are worth showing.
        taken = [name for name in table.exclusive if not free[name] and table.offered(node).usable]
        machine = cluster.record.machines.get(node.name)
        causes = _causes(cluster, node, record, now, drained=not to_drain)
        statuses.append(
            NodeStatus(
                cluster=cluster.name,
                name=node.name,
                state=_state(cluster, node, record),
                message="; ".join((*causes, *_suspicions(state, record, now))),
                flavor=table.flavors[position],
                capacity={name: max(0, amount - used[name]) for name, amount in node.allocatable.items()}
                | dict.fromkeys(taken, 1),
                available={name: free[name] for name in (*node.allocatable, *taken)},
                jobs=tuple(sorted({allocation.job.id for allocation, _ in live})),
                jobs_to_drain=tuple(sorted({allocation.job.id for allocation, _ in to_drain})),
                cordoned_gpus=tuple(cordon.gpu for cordon in record.cordons if cordon.gpu),
                quarantined_until=record.quarantine.until if record.quarantine else None,
                drain_ordered=any(cordon.drain_ordered for cordon in record.cordons if not cordon.gpu),
                enforcement={
                    name: node.labels[key] for name, key in ENFORCEMENT_LABELS.items() if key in node.labels
                },
                address=machine.address if machine else "",
                silent_since=machine.contact.silent_since if machine else None,
            )
        )
    return statuses


def record_causes(record: NodeRecord, now: float, *, drained: bool = False) -> Iterator[str]:
    """Yields a clause for each thing in the record that keeps jobs off the node."""
    for cordon in record.cordons:
        what = f"its GPU {cordon.gpu} is" if cordon.gpu else "it is"
        drain = (
            ""
            if drained or cordon.drain_at is None
            else f", and is drained in {duration_text(cordon.drain_at - now)}"
        )
        yield joined(f"{what} cordoned by {cordon.actor}{drain}", cordon.reason)
    if quarantine := record.quarantine:
        yield f"it is quarantined for another {duration_text(quarantine.until - now)}: {quarantine.message}"
    elif ends := [each.until for each in record.exclusions.values() if each.until and each.confirmed]:
        yield (
            f"for another {duration_text(max(ends) - now)} it takes no more of {counted(len(ends), 'sweep')} "
            "that failed there and ran well elsewhere"
        )


def silence_cause(cluster: ClusterInfo, node: str, now: float) -> str:
    since = cluster.record.contact_with(node).silent_since
    if since is None or cluster.is_redialling(node):
        return "its agent has yet to connect again"
    return f"its agent has been silent for {duration_text(now - since)}"


def _suspicions(state: EngineState, record: NodeRecord, now: float) -> Iterator[str]:
    """Tells of failures that are not yet known to be the node's fault, unless other nodes share them."""
    records = state.node_records
    if not record.results or record.quarantine or fleet_size(state) == 1:
        return
    ends = [
        each.until
        for sweep, each in record.exclusions.items()
        if each.until and not each.confirmed and waiting_group(state, sweep)
    ]
    if ends:
        yield (
            f"for {duration_text(max(ends) - now)} it takes no more of {counted(len(ends), 'sweep')} that "
            "failed there, to see whether the same work runs well elsewhere"
        )
    elif record.is_failing and are_few(state, records.failing):
        failures = record.latest_failures
        if len(records.failed_on[failures[0].sweep]) == 1:
            yield f"its last {len(failures)} jobs failed, so it is tried last (see job {failures[0].job})"


def fleet_size(state: EngineState) -> int:
    return sum(len(cluster.table) for cluster in state.clusters.values())


def are_few(state: EngineState, nodes: Sized) -> bool:
    """Whether they are so small a part of the fleet that what fails on them may be their own fault."""
    return len(nodes) <= (fleet_size(state) + 1) // 3


def waiting_group(state: EngineState, sweep: str) -> JobGroup | None:
    """Returns the group whose next job to start is of this sweep, which has failed somewhere."""
    example = state.node_records.examples.get(sweep)
    group = state.pending.group_like(example) if example else None
    return group if group and group.is_ready and sweep_of(group.first) == sweep else None


def _state(cluster: ClusterInfo, node: Node, record: NodeRecord) -> NodeState:
    if any(not cordon.gpu for cordon in cluster.table.cordons.get(node.name, ())):
        return NodeState.CORDONED
    if record.quarantine:
        return NodeState.QUARANTINED
    if node.name in cluster.table.silent:
        return NodeState.SILENT
    return NodeState.READY if node.usable and cluster.usable else NodeState.UNAVAILABLE


def _causes(
    cluster: ClusterInfo, node: Node, record: NodeRecord, now: float, *, drained: bool
) -> Iterator[str]:
    yield from record_causes(record, now, drained=drained)
    if any(cordon.gpu for cordon in record.cordons) and not cluster.record.cordons_gpus:
        yield "its agent is too old to keep a GPU from pods, so the whole node takes none"
    if node.name in cluster.table.silent:
        yield silence_cause(cluster, node.name, now)
    elif not cluster.connected:
        yield "its cluster is not connected"
    if cluster.record.cordoned:
        yield joined("its cluster is cordoned", cluster.record.cordon_reason)
    if not node.usable:
        yield "its agent reports that it is not ready, or is cordoned in its own cluster"
    if taints := [taint.key for taint in node.taints if taint.effect is not Effect.PREFER_NO_SCHEDULE]:
        yield f"it takes only jobs that tolerate {', '.join(taints)}"


def _pods_by_node(
    state: EngineState, cluster: ClusterInfo, positions: range
) -> defaultdict[str, list[tuple[Allocation, Pod]]]:
    """The result has all the pods of the nodes at those positions, and may have others."""
    rows, found = cluster.pod_table.rows(), defaultdict(list)
    there = rows.allocations[(rows.nodes >= positions.start) & (rows.nodes < positions.stop)]
    allocations = map(state.allocation_table.item, set(there.tolist()))
    for allocation in sorted(allocations, key=lambda each: each.attempt.id):
        for pod in allocation.attempt.pods:
            if pod.state is not PodState.GONE:
                found[pod.node].append((allocation, pod))
    return found
