"""Events of the machines of a local cluster whose nodes each have an agent of their own.

Such a cluster is connected while any of its machines is. A silent machine's node has no room.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from dispatcher.model.agents import AgentId
from dispatcher.model.checks import quoted
from dispatcher.model.contact import Contact
from dispatcher.model.decisions import DecisionKind
from dispatcher.model.errors import Conflict, NotFound
from dispatcher.model.machines import Machine
from dispatcher.model.nodes import Node
from dispatcher.model.specs import Backend
from dispatcher.model.states import AttemptState
from dispatcher.model.wording import counted, gone_for_good
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.state import fleet_events, lifecycle, parts
from dispatcher.scheduling.state.engine_state import EngineState


def connect(state: EngineState, name: str, node: Node, machine: Machine) -> None:
    cluster = state.clusters.get(name) or fleet_events.register(state, name)
    known = cluster.record.machines.get(node.name)
    contact = known.contact.regained(state.now) if known else Contact()
    cluster.awaited_machines.pop(node.name, None)
    cluster.long_silent -= {node.name}
    fleet_events.mark_connected(state, cluster)
    fleet_events.await_stops_again(cluster, node.name)
    fleet_events.update_nodes(state, name, [node], set())
    _put(state, cluster, {**cluster.record.machines, node.name: replace(machine, contact=contact)})
    _audit(state, DecisionKind.CONNECT, cluster, node.name, f"node {node.name}, at {machine.address}")
    fleet_events.requeue_unsupported(state, cluster, node.name)


def disconnect(state: EngineState, agent: AgentId) -> None:
    cluster = state.clusters.get(agent.cluster)
    if not cluster or not (machine := cluster.record.machines.get(agent.node)) or machine.is_silent:
        return
    silent = replace(machine, contact=machine.contact.lost(state.now))
    _put(state, cluster, {**cluster.record.machines, agent.node: silent})
    _audit(state, DecisionKind.DISCONNECT, cluster, agent.node, f"node {agent.node}")


def set_offers(state: EngineState, agent: AgentId, offers: frozenset[str]) -> None:
    cluster = state.clusters[agent.cluster]
    machines = cluster.record.machines
    if offers != machines[agent.node].offers:
        _put(state, cluster, {**machines, agent.node: replace(machines[agent.node], offers=offers)})


def delete(state: EngineState, agent: AgentId, actor: str, *, force: bool) -> None:
    cluster, node = _cluster_of(state, agent), agent.node
    there = [each for each in cluster.allocations.values() if node in each.attempt.open_nodes]
    jobs = sum(allocation.live_job is not None for allocation in there)
    has_jobs = f"node {node} of {cluster.name} has {counted(jobs, 'live job')}"
    if jobs and not cluster.record.machines[node].is_silent:
        raise Conflict(f"{has_jobs} and is connected; drain it or cancel them first")
    if jobs and not force:
        raise Conflict(f"{has_jobs}, and is silent. {gone_for_good(cluster.name, node)}")
    message = f"node {node} of {cluster.name} was declared gone by {actor}"
    # Claims go first, since they wait for the other attempts.
    for allocation in sorted(there, key=lambda each: each not in state.claims):
        if allocation in state.claims:
            lifecycle.withdraw(state, allocation, message, actor)
        else:
            parts.write_off(state, allocation, node, message)
    cluster.awaited_machines.pop(node, None)
    cluster.long_silent -= {node}
    fleet_events.update_nodes(state, cluster.name, [], {node})
    _put(state, cluster, {name: each for name, each in cluster.record.machines.items() if name != node})
    forced = f" by force, with {counted(jobs, 'live job')}" if jobs else ""
    state.audit(
        DecisionKind.DELETE,
        actor=actor,
        cluster=cluster.name,
        nodes={node: jobs},
        message=f"node {node} was deleted{forced}",
    )


def doubt_unstarted(state: EngineState) -> None:
    """After a restore, a gang that was waiting for its machines to accept it may have started since."""
    for allocation in state.allocations.values():
        attempt = allocation.attempt
        waits = attempt.state is not AttemptState.CLAIMING and attempt.awaits_acceptance
        if waits and allocation.cluster.record.machines:
            attempt.parts = replace(attempt.parts, may_have_started=True)
            state.book(allocation)


def _cluster_of(state: EngineState, agent: AgentId) -> ClusterInfo:
    if (cluster := state.clusters.get(agent.cluster)) is None:
        raise NotFound(f"there is no cluster {quoted(agent.cluster)}")
    if agent.node not in cluster.table.position:
        listing = f"`dispatcher nodes {cluster.name}` lists them"
        raise NotFound(f"cluster {cluster.name} has no node {quoted(agent.node)}; {listing}")
    if not cluster.record.machines:
        raise Conflict(
            f"the agent of {cluster.name} reports all its nodes, and only one that was started with --node "
            "can be deleted here; cordon the node instead"
        )
    return cluster


def _put(state: EngineState, cluster: ClusterInfo, machines: Mapping[str, Machine]) -> None:
    if all(machine.is_silent for machine in machines.values()):
        fleet_events.mark_disconnected(state, cluster)
    # A job may be placed on any of the nodes, so the cluster offers only what all of them do.
    offers = frozenset.intersection(*(each.offers for each in machines.values())) if machines else None
    record = replace(cluster.record, backend=Backend.LOCAL, offers=offers, machines=machines)
    state.changes.reasons_changed = True
    fleet_events.set_record(state, cluster, record)


def _audit(state: EngineState, kind: DecisionKind, cluster: ClusterInfo, node: str, message: str) -> None:
    pods = sum(pod.node == node for each in cluster.allocations.values() for pod in each.booked)
    state.audit(kind, cluster=cluster.name, nodes={node: pods}, message=message)
