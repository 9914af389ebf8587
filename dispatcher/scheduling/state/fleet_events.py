"""Events that change the clusters and their nodes."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dispatcher.model.contact import Contact
from dispatcher.model.decisions import DecisionKind
from dispatcher.model.errors import Conflict, NotFound
from dispatcher.model.features import missing_features
from dispatcher.model.fleet import Cluster, ClusterSpec
from dispatcher.model.nodes import Node
from dispatcher.model.specs import Backend
from dispatcher.model.states import AttemptState, Outcome, Reason
from dispatcher.model.wording import counted, gone_for_good, joined
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.state import lifecycle, node_events, pool_events
from dispatcher.scheduling.state.engine_state import EngineState

BRIEF_SILENCE = 600.0  # For this long, a silent cluster still counts in the shares.


def set_cluster(state: EngineState, spec: ClusterSpec) -> None:
    known = state.clusters.get(spec.name)
    if not known or known.record.spec != spec:
        cluster = known or register(state, spec.name)
        pool_events.pools_will_change(state, cluster, spec.pools)
        set_record(state, cluster, replace(cluster.record, spec=spec))


def live_jobs_on(cluster: ClusterInfo) -> int:
    return sum(allocation.live_job is not None for allocation in cluster.allocations.values())


def delete_cluster(state: EngineState, name: str, actor: str, *, force: bool) -> None:
    cluster = _cluster(state, name)
    jobs = live_jobs_on(cluster)
    has_jobs = f"cluster {name} has {counted(jobs, 'live job')}"
    if jobs and cluster.connected:
        raise Conflict(f"{has_jobs} and is connected; drain it or cancel them first")
    if jobs and not force:
        raise Conflict(f"{has_jobs}, and is silent. {gone_for_good(name)}")
    remove_cluster(state, name, actor)
    forced = f" by force, with {counted(jobs, 'live job')}" if jobs else ""
    state.audit(DecisionKind.DELETE, actor=actor, cluster=name, message=f"cluster {name} was deleted{forced}")


def remove_cluster(state: EngineState, name: str, actor: str) -> None:
    cluster, message = state.clusters[name], f"cluster {name} was declared gone by {actor}"
    # Claims go first, since they wait for the other attempts.
    for allocation in [
        each for each in cluster.allocations.values() if each in state.claims or each.awaits_nodes
    ]:
        lifecycle.withdraw(state, allocation, message, actor)
    for allocation in list(cluster.allocations.values()):
        lifecycle.write_off(state, allocation, message)
    node_events.forget(state, name, cluster.table.position)
    del state.clusters[name]
    state.fleet_changed = True
    state.changes.clusters[name] = None
    state.changes.nodes.update(dict.fromkeys((name, node.name) for node in cluster.table.nodes))


def cordon(state: EngineState, name: str, actor: str, reason: str) -> None:
    cluster = _cluster(state, name)
    if not cluster.record.cordoned or reason not in ("", cluster.record.cordon_reason):
        set_record(state, cluster, replace(cluster.record, cordoned=True, cordon_reason=reason))
        state.audit(DecisionKind.CORDON, actor=actor, cluster=name, message=reason)


def uncordon(state: EngineState, name: str, actor: str, reason: str) -> None:
    cluster = _cluster(state, name)
    if cluster.record.cordoned:
        record = replace(cluster.record, cordoned=False, drain_ordered=False, drain_at=None, cordon_reason="")
        set_record(state, cluster, record)
        state.audit(DecisionKind.UNCORDON, actor=actor, cluster=name, message=reason)


def drain(state: EngineState, name: str, deadline: float | None, actor: str, reason: str) -> None:
    cluster = _cluster(state, name)
    drain_at = None if deadline is None else state.now + deadline
    reason = reason or cluster.record.cordon_reason
    record = replace(
        cluster.record, cordoned=True, drain_ordered=True, drain_at=drain_at, cordon_reason=reason
    )
    set_record(state, cluster, record)
    message = "" if deadline is None else f"what is left after {deadline:g} s is requeued"
    state.audit(DecisionKind.DRAIN, actor=actor, cluster=name, message=joined(message, reason))


def connect(
    state: EngineState, name: str, nodes: list[Node], backend: Backend | None, offers: frozenset[str] | None
) -> None:
    cluster = state.clusters.get(name) or register(state, name)
    if not cluster.connected:
        mark_connected(state, cluster)
        await_stops_again(cluster)
        state.audit(DecisionKind.CONNECT, cluster=name, message=f"{len(nodes)} node(s)")
    update_nodes(state, name, nodes, cluster.table.position.keys() - {node.name for node in nodes})
    set_record(state, cluster, replace(cluster.record, backend=backend, offers=offers))
    requeue_unsupported(state, cluster)
    if backend and cluster.record.requests_nodes:  # The agent may hold requests that have ended meanwhile.
        state.changes.node_requests[name] = ()


def mark_connected(state: EngineState, cluster: ClusterInfo) -> None:
    """The caller must store the cluster's record afterwards, as after `mark_disconnected`."""
    if not cluster.connected:
        cluster.connected = state.changes.reasons_changed = True
        cluster.record = replace(cluster.record, contact=cluster.record.contact.regained(state.now))
    cluster.awaited, cluster.briefly_silent = bool(cluster.awaited_machines), False


def mark_disconnected(state: EngineState, cluster: ClusterInfo) -> None:
    if cluster.connected:
        cluster.connected, cluster.briefly_silent, state.changes.reasons_changed = False, True, True
        cluster.record = replace(cluster.record, contact=cluster.record.contact.lost(state.now))


def await_stops_again(cluster: ClusterInfo, node: str = "") -> None:
    """An agent that has connected may only now receive a stop, so the stop's deadline applies again."""
    for allocation in [allocation for allocation in cluster.allocations.values() if allocation.stuck]:
        if not node or node in allocation.attempt.open_nodes:
            allocation.stuck = False
            cluster.rebook(allocation)


def requeue_unsupported(state: EngineState, cluster: ClusterInfo, node: str = "") -> None:
    """An older agent may have replaced the one that these jobs were placed for."""
    for allocation in list(cluster.allocations.values()):
        attempt = allocation.attempt
        # A Kubernetes object that has gone does not stop a job that has started, so only features count.
        unmet = cluster.record.unmet(attempt.terms.gang.needs)
        missing = missing_features(unmet, cluster.record.offers_on(node))
        if not missing or (node and node not in attempt.open_nodes):
            continue
        where = f"node {node} of {cluster.name}" if node else f"cluster {cluster.name}"
        message = f"{where} now lacks {', '.join(sorted(missing))}"
        if attempt.state is AttemptState.CLAIMING:
            lifecycle.withdraw(state, allocation, message)
        elif attempt.state in (AttemptState.STARTING, AttemptState.RUNNING):
            state.audit(DecisionKind.STOP, allocation.job, reason=Reason.UNSUITABLE, message=message)
            lifecycle.stop(state, allocation, Outcome.REFUSED, Reason.UNSUITABLE, message)


def disconnect(state: EngineState, name: str) -> None:
    cluster = state.clusters.get(name)
    if cluster and cluster.connected:
        mark_disconnected(state, cluster)
        set_record(state, cluster, cluster.record)
        state.audit(DecisionKind.DISCONNECT, cluster=name)


def update_nodes(state: EngineState, name: str, nodes: list[Node], removed: set[str]) -> None:
    cluster = _cluster(state, name)
    known = cluster.table.position
    removed = removed & known.keys()
    changed = [
        node for node in nodes if node.name not in known or cluster.table.nodes[known[node.name]] != node
    ]
    if changed or removed:
        node_events.forget(state, name, sorted(removed))
        if (rebooked := cluster.change_nodes(changed, removed)) is not None:
            state.fleet_changed = True
            state.relabel(rebooked)
        state.capacity_changed = True
        pool_events.nodes_changed(state, cluster, removed.union(node.name for node in changed))
        state.changes.nodes.update({(name, node.name): node for node in changed})
        state.changes.nodes.update(dict.fromkeys((name, node) for node in removed))


def set_offers(state: EngineState, name: str, offers: frozenset[str] | None) -> None:
    cluster = _cluster(state, name)
    if offers != cluster.record.offers:
        set_record(state, cluster, replace(cluster.record, offers=offers))


def await_clusters(state: EngineState, stopped_at: float | None, until: float) -> None:
    """Gives the clusters until then to report after the dispatcher starts, before they count as silent."""
    state.awaited_until, stopped_at = until, state.now if stopped_at is None else stopped_at
    for cluster in state.clusters.values():
        cluster.awaited = cluster.briefly_silent = True
        cluster.was_connected = cluster.record.contact.silent_since is None
        cluster.awaited_machines = {
            name: not each.is_silent for name, each in cluster.record.machines.items()
        }
        machines = {
            name: replace(machine, contact=machine.contact.resumed(stopped_at, state.now))
            for name, machine in cluster.record.machines.items()
        }
        contact = cluster.record.contact.resumed(stopped_at, state.now)
        set_record(state, cluster, replace(cluster.record, contact=contact, machines=machines))


def deadlines(state: EngineState) -> Iterator[float | None]:
    yield state.awaited_until
    yield node_events.next_deadline(state)
    yield from pool_events.deadlines(state)
    yield from (
        cluster.record.contact.when_silent_for(BRIEF_SILENCE)
        for cluster in state.clusters.values()
        if cluster.briefly_silent
    )
    yield from (cluster.record.drain_at for cluster in state.clusters.values())
    for cluster in state.clusters.values():
        yield from _ends_of_brief_silence(cluster).values() if cluster.table.silent else ()


def _ends_of_brief_silence(cluster: ClusterInfo) -> dict[str, float]:
    contact_with = cluster.record.contact_with
    return {
        node: contact_with(node).when_silent_for(BRIEF_SILENCE) for node in cluster.briefly_silent_machines
    }


def fire_deadlines(state: EngineState) -> bool:
    """Acts on the fleet's deadlines that have passed, and returns whether there were any."""
    fired = False
    if state.awaited_until is not None:
        awaited = [cluster for cluster in state.clusters.values() if cluster.awaited]
        if not awaited or state.now >= state.awaited_until:
            state.awaited_until, fired = None, True
            for cluster in awaited:
                cluster.awaited, cluster.awaited_machines, state.changes.reasons_changed = False, {}, True
                state.cluster_changed(cluster)
    for cluster in state.clusters.values():
        if cluster.briefly_silent and cluster.record.contact.when_silent_for(BRIEF_SILENCE) <= state.now:
            cluster.briefly_silent, fired = False, True
            state.cluster_changed(cluster)
        if cluster.table.silent and (
            left := {node for node, time in _ends_of_brief_silence(cluster).items() if time <= state.now}
        ):
            cluster.long_silent, fired = cluster.long_silent | left, True
            state.cluster_changed(cluster)
        if cluster.record.pool_timeouts:
            fired |= pool_events.forget_timeouts(state, cluster)
        if cluster.record.drain_at is not None and cluster.record.drain_at <= state.now:
            _requeue_all(state, cluster)
            fired = True
    return fired


def _requeue_all(state: EngineState, cluster: ClusterInfo) -> None:
    message = f"cluster {cluster.name} was drained"
    for allocation in list(cluster.allocations.values()):
        if allocation.attempt.state in (AttemptState.STARTING, AttemptState.RUNNING):
            state.audit(DecisionKind.EVICT, allocation.job, reason=Reason.DRAINED, message=message)
            lifecycle.stop(state, allocation, Outcome.PREEMPTED, Reason.DRAINED, message)
    set_record(state, cluster, replace(cluster.record, drain_at=None))


def register(state: EngineState, name: str) -> ClusterInfo:
    return state.add_cluster(Cluster(ClusterSpec(name), contact=Contact().lost(state.now)))


def set_record(state: EngineState, cluster: ClusterInfo, record: Cluster) -> None:
    cluster.record = state.changes.clusters[cluster.name] = record
    state.cluster_changed(cluster)


def _cluster(state: EngineState, name: str) -> ClusterInfo:
    if name not in state.clusters:
        raise NotFound(f"there is no cluster {name!r}")
    return state.clusters[name]
