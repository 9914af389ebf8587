"""Cordons and drains single nodes and GPUs, and acts on the deadlines in nodes' records."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from dispatcher.model.checks import quoted
from dispatcher.model.decisions import DecisionKind
from dispatcher.model.errors import Conflict, Invalid, NotFound
from dispatcher.model.features import GPU_OFFER
from dispatcher.model.node_records import Cordon, NodeRecord
from dispatcher.model.nodes import NodeId
from dispatcher.model.resources import GPU
from dispatcher.model.specs import Backend
from dispatcher.model.states import AttemptState, Outcome, Reason
from dispatcher.model.wording import counted, joined
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.cache.node_records import NO_RECORD
from dispatcher.scheduling.state import lifecycle
from dispatcher.scheduling.state.bad_nodes import quarantine
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.views.node_status import is_on, pods_on


def cordon(state: EngineState, node: NodeId, order: Cordon, *, drain: bool = False) -> None:
    """Cordons a node, or the GPU that the order names. The node's name may be empty if there is only one."""
    cluster, node = _find(state, node)
    if order.gpu:
        _check_gpu(cluster, node[1], order.gpu)
    record = state.node_records[node]
    earlier = next((each for each in record.cordons if each.gpu == order.gpu), None)
    order = replace(order, drain_ordered=drain or bool(earlier and earlier.drain_ordered))
    if earlier:
        order = replace(
            order,
            reason=order.reason or earlier.reason,
            drain_at=order.drain_at if drain else earlier.drain_at,
        )
        if not drain and order.reason == earlier.reason:
            return
    others = (each for each in record.cordons if each is not earlier)
    _put(state, node, replace(record, cordons=(*others, order)))
    what = "is drained" if drain else "is cordoned"
    if drain and order.drain_at is not None:
        what += f", and what is left after {order.drain_at - state.now:g} s is requeued"
    _audit(state, DecisionKind.DRAIN if drain else DecisionKind.CORDON, node, order, what)


def uncordon(state: EngineState, node: NodeId, order: Cordon) -> None:
    """Ends the cordon of the GPU that the order names, or else all that keeps jobs off the node."""
    cluster, node = _find(state, node)
    record = state.node_records[node]
    if order.gpu and all(each.gpu != order.gpu for each in record.cordons):
        _check_gpu(cluster, node[1], order.gpu)
        return
    if order.gpu:
        after = replace(record, cordons=tuple(each for each in record.cordons if each.gpu != order.gpu))
    else:
        # A GPU stays cordoned, since cordoning one is how an admin gets a quarantined node back.
        after = NodeRecord(cordons=tuple(each for each in record.cordons if each.gpu))
    if after != record:
        _put(state, node, after)
        what = "is uncordoned" + (
            ", which ends its quarantine" if record.quarantine != after.quarantine else ""
        )
        _audit(state, DecisionKind.UNCORDON, node, order, what)


def forget(state: EngineState, cluster: str, names: Iterable[str]) -> None:
    """Drops the records of nodes that are no longer there."""
    for name in names if state.node_records.records else ():
        if (cluster, name) in state.node_records.records:
            _put(state, (cluster, name), NO_RECORD)


def next_deadline(state: EngineState) -> float | None:
    """Returns now if the exclusions must be applied again, as when a pass has changed a group's first job."""
    return (
        state.node_records.timers.next()
        if state.pending.excludes(quarantine.exclusions(state))
        else state.now
    )


def fire_deadlines(state: EngineState) -> bool:
    """Acts on the deadlines that have passed, and applies the exclusions. Returns whether any changed."""
    fired = False
    while node := state.node_records.pop_due(state.now):
        _requeue_drained(state, node)
        quarantine.expire(state, node)
        fired = True
    exclusions = quarantine.exclusions(state)
    if state.pending.excludes(exclusions):
        return fired
    state.pending.exclude(exclusions)
    state.changes.reasons_changed = True
    return True


def _requeue_drained(state: EngineState, node: NodeId) -> None:
    record = state.node_records[node]
    due = [each for each in record.cordons if each.drain_at is not None and each.drain_at <= state.now]
    for order in due:
        message = f"{_title(node, order)} was drained"
        for allocation, pod in pods_on(state, node):
            is_started = allocation.attempt.state in (AttemptState.STARTING, AttemptState.RUNNING)
            if is_started and is_on(order, allocation, pod):
                state.audit(DecisionKind.EVICT, allocation.job, reason=Reason.DRAINED, message=message)
                lifecycle.stop(state, allocation, Outcome.PREEMPTED, Reason.DRAINED, message)
    if due:
        cordons = tuple(replace(each, drain_at=None) if each in due else each for each in record.cordons)
        _put(state, node, replace(record, cordons=cordons))


def _find(state: EngineState, node: NodeId) -> tuple[ClusterInfo, NodeId]:
    if (cluster := state.clusters.get(node[0])) is None:
        raise NotFound(f"there is no cluster {node[0]!r}")
    table, listing = cluster.table, f"`dispatcher nodes {cluster.name}` lists them"
    if not node[1] and len(table) != 1:
        raise Invalid("node", f"is missing, and {cluster.name} has {counted(len(table), 'node')}; {listing}")
    if node[1] and node[1] not in table.position:
        raise NotFound(f"cluster {cluster.name} has no node {quoted(node[1])}; {listing}")
    return cluster, (cluster.name, node[1] or table.nodes[0].name)


def _check_gpu(cluster: ClusterInfo, name: str, gpu: str) -> None:
    record, table = cluster.record, cluster.table
    if record.backend is not Backend.LOCAL:
        raise Conflict(
            f"only a local cluster's GPUs can be cordoned, and {cluster.name} is not one; leave out --gpu"
        )
    if not record.cordons_gpus:
        raise Conflict(
            f"the agent of {cluster.name} is too old to keep a GPU from pods; upgrade it, or leave out --gpu"
        )
    offers = record.offers_on(name) or ()
    offered = (each.removeprefix(GPU_OFFER) for each in offers if each.startswith(GPU_OFFER))
    known = sorted(offered, key=lambda index: (len(index), index))
    node = table.nodes[table.position[name]]
    if not node.allocatable[GPU] and not node.gpu_shares:
        raise NotFound(f"node {name} has no GPUs")
    if gpu not in known:
        holder = f"node {name}" if record.machines else f"cluster {cluster.name}"
        raise NotFound(f"{holder} has no GPU {quoted(gpu)}; it has {', '.join(known[:16])}")
    # The nodes of one agent share one machine's GPUs, so each GPU may come off only one node's room.
    for other, cordons in () if record.machines else table.cordons.items():
        if other != name and any(each.gpu == gpu for each in cordons):
            raise Conflict(f"GPU {gpu} is cordoned under node {other}")


def _put(state: EngineState, node: NodeId, record: NodeRecord) -> None:
    quarantine.put(state, node, record)
    state.apply_cordons(state.clusters[node[0]])
    state.fleet_changed = True


def _title(node: NodeId, order: Cordon) -> str:
    return f"GPU {order.gpu} of node {node[1]}" if order.gpu else f"node {node[1]}"


def _audit(state: EngineState, kind: DecisionKind, node: NodeId, order: Cordon, what: str) -> None:
    cluster, name = node
    nodes = {name: len(pods_on(state, node))}
    message = joined(f"{_title(node, order)} {what}", order.reason)
    state.audit(kind, actor=order.actor, cluster=cluster, nodes=nodes, message=message)
