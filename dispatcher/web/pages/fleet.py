"""The pages of the whole fleet and of one cluster."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from aiohttp import web

from dispatcher.model.checks import quoted
from dispatcher.model.errors import NotFound
from dispatcher.model.flavors import flavor_of
from dispatcher.model.fleet import ClusterStatus
from dispatcher.server.explain.hardware import flavor_statuses
from dispatcher.server.leader.restore_guard import doubts_by_cluster
from dispatcher.server.leader.state import LeaderState
from dispatcher.web.display.ordering import natural_order, shown_resources
from dispatcher.web.display.room import left_out, node_map, rooms_of
from dispatcher.web.page_context import PageContext

_CLUSTERS = 48
_NODES = 50
_QUARANTINED = 5  # So many are named at the top of a cluster's page.
_SQUARES_IN_MAP = 2_048
_SQUARES_IN_PAGE = 10_000


async def fleet_page(context: PageContext) -> web.Response:
    leader = context.leader
    with leader.reading() as state:
        clusters = sorted(_clusters(state), key=lambda status: natural_order(status.cluster.spec.name))
        shown = context.slice(clusters, _CLUSTERS)
        rooms = [state.engine.nodes(status.cluster.spec.name) for status in shown.items]
        roots = [queue for queue in state.engine.queues(leader.clock.now()) if not queue.spec.parent]
    await leader.committed()
    resources = shown_resources(status.capacity for status in clusters)
    resource, choices = context.resource(resources)
    squares = min(_SQUARES_IN_MAP, _SQUARES_IN_PAGE // max(len(rooms), 1))
    maps = await asyncio.to_thread(lambda: [node_map(room, resource, squares) for room in rooms])
    usable = [status for status in clusters if status.connected and not status.cluster.cordoned]
    return await context.page(
        "fleet.html",
        clusters=shown,
        cards=[(status, rooms_of([status]), each) for status, each in zip(shown.items, maps, strict=True)],
        usable=len(usable),
        nodes=sum(status.nodes for status in clusters),
        totals=rooms_of(usable),
        running=sum(queue.running for queue in roots),
        waiting=sum(queue.waiting for queue in roots),
        flavors=await flavor_statuses(leader),
        pause=leader.pause,
        left_out=left_out(clusters),
        choices=choices,
        resources=resources,
        resource=resource,
    )


async def cluster_page(context: PageContext) -> web.Response:
    leader, name = context.leader, context.request.match_info["cluster"]
    with leader.reading() as state:
        status = next((each for each in _clusters(state) if each.cluster.spec.name == name), None)
        if status is None:
            raise NotFound(f"no cluster is named {quoted(name)}")
        room, flavors = state.engine.nodes(name), state.engine.state.settings.flavors
        places, now = context.slice(range(len(room.nodes)), _NODES), leader.clock.now()
        shown = range(places.items[0], places.items[-1] + 1) if places.items else range(0)
        statuses = {each.name: each for each in state.engine.node_statuses(name, shown, now)}
        quarantined = [
            state.engine.node_statuses(name, range(n, n + 1), now)[0] for n in room.quarantined[:_QUARANTINED]
        ]
    await leader.committed()
    resources = shown_resources([status.capacity, *(room.nodes[n].allocatable for n in places.items)])
    resource, choices = context.resource(resources)
    nodes = [room.nodes[n] for n in places.items]
    available = [dict(zip(room.resources, room.available[:, n].tolist(), strict=True)) for n in places.items]
    return await context.page(
        "cluster.html",
        status=status,
        rooms=rooms_of([status]),
        map=await asyncio.to_thread(node_map, room, resource, _SQUARES_IN_MAP, large=True),
        places=places,
        choices=choices,
        left_out=left_out([status], whole=False),
        statuses=statuses,
        quarantined=quarantined,
        nodes=list(zip(nodes, available, strict=True)),
        flavor_of={node.name: flavor_of(flavors, name, node) for node in nodes} if flavors else {},
        resources=resources,
        resource=resource,
    )


def _clusters(state: LeaderState) -> list[ClusterStatus]:
    mismatches = doubts_by_cluster(state.mismatches)
    return [
        replace(each, doubt=mismatches.get(each.cluster.spec.name, "")) for each in state.engine.clusters()
    ]
