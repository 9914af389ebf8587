"""Compares flavors and fleet files with the nodes that agents have reported, on another thread."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence

from dispatcher.formats.fleet_warnings import mismatch_warnings, with_pools
from dispatcher.model.flavors import Flavor, flavor_of
from dispatcher.model.fleet import ClusterStatus, FlavorStatus, Fleet
from dispatcher.model.resources import Resources
from dispatcher.scheduling.placement.node_table import NodeRoom
from dispatcher.server.leader.leader import Leader


async def flavor_statuses(leader: Leader) -> list[FlavorStatus]:
    """Every flavor, in the order in which nodes are matched."""
    with leader.reading() as state:
        engine, flavors = state.engine, state.engine.state.settings.flavors
        clusters = [(each, engine.nodes(each.cluster.spec.name)) for each in engine.clusters() if flavors]
    await leader.committed()
    return await asyncio.to_thread(_statuses, flavors, clusters)


async def fleet_warnings(leader: Leader, fleet: Fleet, prune: Collection[str] = ()) -> list[str]:
    """The warnings are the same before and after the fleet is applied."""
    with leader.reading() as state:
        engine, flavors = state.engine, state.engine.state.settings.flavors
        nodes = {cluster: engine.nodes(cluster).nodes for cluster in engine.state.clusters}
        for name in nodes.keys() - {cluster.name for cluster in fleet.clusters}:
            nodes[name] = list(with_pools(nodes[name], engine.state.clusters[name].record.spec))
    return await asyncio.to_thread(mismatch_warnings, fleet, nodes, () if "flavors" in prune else flavors)


def _statuses(
    flavors: Sequence[Flavor], clusters: Sequence[tuple[ClusterStatus, NodeRoom]]
) -> list[FlavorStatus]:
    nodes: defaultdict[str, dict[str, int]] = defaultdict(dict)
    capacity: defaultdict[str, Resources] = defaultdict(Resources)
    available: defaultdict[str, Resources] = defaultdict(Resources)
    for status, room in clusters:
        cluster = status.cluster.spec.name
        positions = defaultdict(list)
        for position, node in enumerate(room.nodes):
            positions[flavor_of(flavors, cluster, node)].append(position)
        for name, found in positions.items():
            nodes[name][cluster] = len(found)
            if status.connected and not status.cluster.cordoned:
                usable = (node for position in found if (node := room.nodes[position]).usable)
                capacity[name] += Resources.total((node.allocatable.less(node.used), 1) for node in usable)
                free = room.available[:, found].sum(axis=1).tolist()
                available[name] += dict(zip(room.resources, free, strict=True))
    return [
        FlavorStatus(
            flavor=flavor,
            nodes=sum(nodes[flavor.name].values()),
            clusters=tuple(sorted(nodes[flavor.name])),
            capacity=dict(capacity[flavor.name]),
            available={resource: available[flavor.name][resource] for resource in capacity[flavor.name]},
        )
        for flavor in flavors
    ]
