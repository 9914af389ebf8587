"""Gives new nodes to the claims that wait for them, and ends the claims whose nodes will not come."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.jobs import Attempt
from dispatcher.model.nodes import HOSTNAME_LABEL
from dispatcher.model.pools import Pool, awaited_pool
from dispatcher.model.specs import Shape
from dispatcher.model.states import Reason
from dispatcher.model.wording import counted, duration_text
from dispatcher.scheduling.cache.cluster_info import Allocation, ClusterInfo
from dispatcher.scheduling.cache.cluster_pools import ClusterPools, PoolNodes
from dispatcher.scheduling.feasibility.start_options import FeasibilityKey
from dispatcher.scheduling.state import lifecycle
from dispatcher.scheduling.state.engine_state import EngineState


def awaited_text(attempt: Attempt) -> str:
    """Names the nodes that it waits for, as in `2 nodes of pool gpu`."""
    nodes = {pod.node for pod in attempt.pods}
    pools = list(filter(None, map(awaited_pool, nodes)))
    return " and ".join(f"{counted(pools.count(name), 'node')} of pool {name}" for name in sorted(set(pools)))


def set_reason(claim: Allocation) -> None:
    claim.job.reason = Reason.PROVISIONING
    claim.job.message = f"it waits for {awaited_text(claim.attempt)} to join {claim.cluster.name}"


def nodes_changed(state: EngineState, cluster: ClusterInfo, names: Iterable[str]) -> None:
    """Call it once the cluster's table has the changes.

    A node is given out in the event that makes it ready, so no other job can take it first. Nodes that were
    there before are not, since they may be reserved.
    """
    if not (pools := cluster.pools):
        return
    table, arrived = cluster.table, []
    for name in sorted(names, key=lambda name: (len(name), name)):
        position = table.position.get(name)
        if pools.put_node(name, None if position is None else table.nodes[position]):
            state.fleet_changed = True
            if (pool := pools.pool_with(name)) and name in pool.ready:
                arrived.append((pool, name))
        for claim in sorted(pools.claims_on.get(name, ()), key=_age, reverse=True):
            if why := _why_node_is_lost(state, claim, name):
                lifecycle.withdraw(state, claim, why)
    if pools.awaited:
        state.changes.node_requests[cluster.name] = ()
        _give_out(state, cluster, pools, arrived)


def pools_will_change(state: EngineState, cluster: ClusterInfo, specs: tuple[Pool, ...]) -> None:
    """Withdraws the claims that wait for a pool which is removed, made smaller or given other nodes."""
    if not (pools := cluster.pools):
        return
    new = {spec.name: spec for spec in specs}
    for old in pools.specs:
        spec = new.get(old.name)
        if spec is None or spec.max < old.max or spec.node("") != old.node(""):
            for claim in sorted((c for c, names in pools.awaited.items() if old.name in names), key=_age):
                lifecycle.withdraw(state, claim, f"pool {old.name} was changed")


def withdraw_outdated(state: EngineState) -> bool:
    """Withdraws the claims that changed settings or cordons forbid. Returns whether there were any."""
    claims = [claim for alike in state.provisioning.values() for claim in alike]
    state.provisioning_unchecked, withdrew = False, False
    for claim in sorted(claims, key=_age, reverse=True):
        if why := _why_no_longer_allowed(state, claim):
            lifecycle.withdraw(state, claim, why)
            withdrew = True
    return withdrew


def time_out(state: EngineState, claim: Allocation) -> None:
    cluster = claim.cluster
    assert cluster.pools
    if not cluster.connected:
        lifecycle.withdraw(state, claim, f"cluster {cluster.name} has gone silent")
        return
    late = dict.fromkeys(sorted(cluster.pools.awaited[claim]), state.now)
    waited = duration_text(state.now - claim.attempt.admitted_at)
    lifecycle.withdraw(state, claim, f"{awaited_text(claim.attempt)} did not come in {waited}")
    _set_timeouts(state, cluster, {**cluster.record.pool_timeouts, **late})


def deadlines(state: EngineState) -> Iterator[float]:
    """Yields the times at which a pool that timed out may be asked again, or is no longer asked last."""
    for cluster in state.clusters.values():
        for spec in cluster.record.spec.pools if cluster.record.pool_timeouts else ():
            if (time := cluster.record.pool_timeouts.get(spec.name)) is not None:
                paused_until = spec.paused_until(time)
                yield paused_until if paused_until > state.now else spec.avoided_until(time)


def forget_timeouts(state: EngineState, cluster: ClusterInfo) -> bool:
    """Returns whether any had passed."""
    times = cluster.record.pool_timeouts
    kept = {
        spec.name: times[spec.name]
        for spec in cluster.record.spec.pools
        if spec.name in times and spec.avoided_until(times[spec.name]) > state.now
    }
    return _set_timeouts(state, cluster, kept)


def _set_timeouts(state: EngineState, cluster: ClusterInfo, times: dict[str, float]) -> bool:
    if times == cluster.record.pool_timeouts:
        return False
    cluster.record = state.changes.clusters[cluster.name] = replace(cluster.record, pool_timeouts=times)
    state.fleet_changed = state.changes.reasons_changed = True
    return True


def _age(claim: Allocation) -> tuple[float, int]:
    return claim.attempt.admitted_at, claim.job.seq


def _shapes(state: EngineState, claim: Allocation) -> dict[str, Shape]:
    """Returns each set's shape as it is held to the claim's flavor, or nothing if that flavor has gone."""
    key = FeasibilityKey.of(claim.job.terms.gang, state.tree.leaf_of(claim.job), ())
    gang = state.checker.by_flavor(key).get(claim.attempt.flavor)
    return {pods.name: pods.shape for pods in gang.sets} if gang else {}


def _why_node_is_lost(state: EngineState, claim: Allocation, node: str) -> str:
    table = claim.cluster.table
    if (position := table.position.get(node)) is None:
        return "a planned node has gone"
    if table.later[:, position].min() < 0:
        return "a planned node no longer has the room"
    shapes, sets = _shapes(state, claim), {pod.set for pod in claim.attempt.pods if pod.node == node}
    if not all(name in shapes and table.view(shapes[name]).allowed[position] for name in sets):
        return "it may no longer use a planned node"
    return ""


def _why_no_longer_allowed(state: EngineState, claim: Allocation) -> str:
    cluster, booking, leaf = claim.cluster, claim.booking, state.tree.leaf_of(claim.job)
    assert cluster.pools and booking
    if cluster.record.cordoned:
        return f"cluster {cluster.name} takes no new jobs"
    if not cluster.record.requests_nodes:
        return f"the agent of {cluster.name} can no longer ask for nodes"
    if any(left < 0 and key in claim.charged for key, left in leaf.capability_left().items()):
        return "its queue is now over a capability"
    if booking.taken[cluster.table.later[:, booking.span] < 0].any():
        return "a planned node no longer has the room"
    table, shapes = cluster.pools.grown.table, _shapes(state, claim)
    for pod in claim.attempt.pods:
        position = table.position[pod.node]
        if not (shapes and table.view(shapes[pod.set]).allowed[position]) or (
            pod.flavor != table.flavors[position]
        ):
            return "it may no longer use a planned node"
    return ""


def _give_out(
    state: EngineState,
    cluster: ClusterInfo,
    pools: ClusterPools[Allocation],
    arrived: list[tuple[PoolNodes, str]],
) -> None:
    """Each node takes the place of the future node that has been awaited longest, if any of its pods fit."""
    oldest_first, moves = cache(PoolNodes.oldest_first), _Moves(state, cluster)
    for pool, node in arrived:
        if (cluster.name, node) in state.node_records.quarantined:
            continue
        for place, future in enumerate(map(pool.spec.future_node, oldest_first(pool))):
            if moves.fill(node, future, sorted(pools.claims_on[future], key=_age)):
                if not moves.has_pods_on(future, pools.claims_on[future]):
                    del oldest_first(pool)[place]
                break
    for claim in sorted(moves.claims, key=_age):
        awaited = set(pools.awaited[claim])
        state.book(claim)
        state.changes.jobs[claim.job.id] = claim.job
        if claim.awaits_nodes:
            set_reason(claim)
        else:
            _complete(state, claim, awaited)


def _complete(state: EngineState, claim: Allocation, pools: set[str]) -> None:
    """It is now like any other claim, and the next cycle starts it."""
    attempt, job, cluster = claim.attempt, claim.job, claim.cluster
    message = f"its nodes have all come, after {duration_text(state.now - attempt.admitted_at)}"
    nodes: dict[str, int] = {}
    for pod in attempt.pods:
        nodes[pod.node] = nodes.get(pod.node, 0) + 1
    state.audit(DecisionKind.PROVISION, job, message=message, nodes=nodes)
    attempt.pods = [pod._replace(booked_at=state.now) for pod in attempt.pods]
    job.reason, job.message = Reason.WAITING_FOR_VICTIMS, f"its room on {cluster.name} is booked"
    state.book(claim)
    _set_timeouts(state, cluster, {n: t for n, t in cluster.record.pool_timeouts.items() if n not in pools})


class _Moves:
    """Moves pods from future nodes to real ones. Each of its `claims` must be booked again afterwards."""

    def __init__(self, state: EngineState, cluster: ClusterInfo) -> None:
        self.claims: dict[Allocation, None] = {}
        self._table = cluster.table
        self._shapes = cache(lambda claim: _shapes(state, claim))
        self._places = cache(_places)

    def has_pods_on(self, future: str, claims: Iterable[Allocation]) -> bool:
        return any(self._places(claim)[future] for claim in claims)

    def fill(self, node: str, future: str, claims: list[Allocation]) -> bool:
        """Returns whether any pod moved. A node may have less room than its pool says, so some may stay."""
        table, position, moved = self._table, self._table.position[node], False
        room = table.room[:, position].copy()
        for claim in claims:
            places, shapes, pods = self._places(claim), self._shapes(claim), claim.attempt.pods
            left, fitting = room.copy(), []
            for place in places[future] if shapes else ():
                view = table.view(shapes[pods[place].set])
                if view.allowed[position] and (view.vector <= left).all():
                    left -= view.vector
                    fitting.append(place)
            by_host = HOSTNAME_LABEL in claim.attempt.terms.gang.domain_labels
            if not fitting or (by_host and (fitting != places[future] or node in places)):
                continue
            for place in fitting:
                pods[place] = pods[place]._replace(node=node, flavor=table.flavors[position])
            places[future] = [place for place in places[future] if pods[place].node == future]
            room, moved, self.claims[claim] = left, True, None
        return moved


def _places(claim: Allocation) -> dict[str, list[int]]:
    """Returns the places in its list of the pods on each node."""
    places: dict[str, list[int]] = {}
    for place, pod in enumerate(claim.attempt.pods):
        places.setdefault(pod.node, []).append(place)
    return places
