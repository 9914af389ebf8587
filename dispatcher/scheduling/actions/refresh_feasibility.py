"""Follows changes to the fleet: updates its capacity, and checks which gang classes could ever start."""

from __future__ import annotations

from collections.abc import Iterator

from dispatcher.model.resources import Resources
from dispatcher.model.states import Reason
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.quota.charges import on_flavor
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.wait_reasons import ReasonLog
from dispatcher.scheduling.structures.arrays import Ints
from dispatcher.scheduling.structures.stepping import ShouldYield

_SPARE_SHAPES = 1024  # `FitCounts` may keep counting this many shapes that no waiting job has.


def refresh(state: EngineState, log: ReasonLog, should_yield: ShouldYield) -> bool:
    """Groups new jobs, and checks every unchecked gang class. Returns false if it yielded before the end."""
    if not state.pending.group_new(should_yield):
        return False
    gang_classes = state.pending.gang_classes
    if len(state.fit_counts) > _SPARE_SHAPES and len(state.fit_counts) > _SPARE_SHAPES + _shapes_at_most(
        state
    ):
        state.fit_counts.forget_shapes()
        state.fleet_changed = True
    # Other owners' use changes all the time. If that restarted a paused check, it might never finish.
    if state.fleet_changed or (state.capacity_changed and not gang_classes.check_paused):
        _refresh_fleet(state)
    if not state.fit_counts.count_new_nodes(should_yield):
        gang_classes.check_paused = True
        return False
    for gang_class in list(gang_classes.unchecked):
        feasibility = state.checker.of(gang_class.key)
        state.pending.set_feasibility(gang_class, feasibility)
        if not feasibility.options:
            for group in gang_class.groups:
                log.note(group, feasibility.obstacle or Reason.NO_ROOM)
        if gang_classes.unchecked and should_yield():
            gang_classes.check_paused = True
            return False
    gang_classes.check_paused = not gang_classes.describe_new(should_yield)
    return not gang_classes.check_paused


def _shapes_at_most(state: EngineState) -> int:
    shapes = sum(len(gang_class.key.gang.sets) for gang_class in state.pending.gang_classes)
    return shapes * (2 + len(state.settings.flavors) if state.settings.flavors else 1)


def _corrections(
    state: EngineState, counted: list[ClusterInfo]
) -> Iterator[tuple[NodeTable, str, Ints, int]]:
    """Yields each node that counts otherwise in the shares than in its table, with a capacity and a sign."""
    quarantined = state.node_records.quarantined
    # If quarantined nodes counted, one queue could hold all the others and still not be over its share.
    for name, node in quarantined:
        if (cluster := state.clusters[name]).in_shares:
            yield cluster.table, node, cluster.table.capacity, -1
    # Otherwise the restart of one machine's agent would let queues reclaim from each other.
    for cluster in counted:
        if nodes := [
            node for node in cluster.briefly_silent_machines if (cluster.name, node) not in quarantined
        ]:
            capacity = cluster.table.capacity_if_heard(nodes)
            yield from ((cluster.table, node, capacity, 1) for node in nodes)


def _future_capacity(counted: list[ClusterInfo]) -> Iterator[tuple[dict[str, int], str, int]]:
    """Yields what one node of each pool has, its flavor, and how many of them have yet to come.

    They count in the shares, so that queues take turns at a pool that is empty, and none is over its share
    while others could still get nodes. A pool that has timed out is not counted on.
    """
    for cluster in counted:
        if pools := cluster.growing_pools:
            table = pools.grown.table
            for name, pool in pools.by_name.items():
                if pool.missing and name not in cluster.record.pool_timeouts:
                    first = pools.grown.future[name][:1]
                    yield table.totals(table.allocatable[:, first]), table.flavors[first[0]], pool.missing


def _refresh_fleet(state: EngineState) -> None:
    for cluster in state.clusters.values() if state.fleet_changed else ():
        cluster.rebuild_if_outdated(state.exclusive.requested)
    state.checker.forget()
    state.fit_counts.refresh(state.clusters.values())
    unchanged_up_to = state.fit_counts.take_unchanged_up_to()
    counted = [cluster for cluster in state.clusters.values() if cluster.in_shares]
    capacity = [(cluster.capacity, 1) for cluster in counted]
    flavor_capacity = [(cluster.flavor_capacity, 1) for cluster in counted]
    for table, node, counts, sign in _corrections(state, counted):
        amounts = table.totals(counts[:, [table.position[node]]])
        capacity.append((amounts, sign))
        if flavor := table.flavors[table.position[node]]:
            flavor_capacity.append((on_flavor(amounts, flavor), sign))
    for amounts, flavor, nodes in _future_capacity(counted):
        capacity.append((amounts, nodes))
        if flavor:
            flavor_capacity.append((on_flavor(amounts, flavor), nodes))
    state.tree.set_capacity(dict(Resources.total(capacity)), dict(Resources.total(flavor_capacity)))
    if state.fleet_changed:
        state.per_accelerator = {}
        for cluster in state.clusters.values():
            for accelerator, parts in cluster.table.per_accelerator.items():
                most = state.per_accelerator.setdefault(accelerator, {})
                most.update({name: max(part, most.get(name, 0)) for name, part in parts.items()})
        state.pending.gang_classes.recheck_all()
    else:
        state.pending.gang_classes.recheck_affected(unchanged_up_to)
    state.fleet_changed = state.capacity_changed = False
