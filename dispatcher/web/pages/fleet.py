"""The fleet, and one cluster."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from aiohttp import web

from dispatcher.model.checks import quoted
from dispatcher.model.errors import NotFound
from dispatcher.model.fleet import ClusterStatus
from dispatcher.server.leader.restore_guard import describe_doubt
from dispatcher.server.leader.state import State
from dispatcher.web.ordering import natural_order, shown_resources
from dispatcher.web.room import node_map, rooms_of
from dispatcher.web.visits import Visit

_CLUSTERS = 48
_NODES = 50
_SQUARES_IN_MAP = 2_048
_SQUARES_IN_PAGE = 10_000


async def fleet_page(visit: Visit) -> web.Response:
    core = visit.core
    with core.looking() as state:
        clusters = sorted(_clusters(state), key=lambda status: natural_order(status.cluster.spec.name))
        shown = visit.slice(clusters, _CLUSTERS)
        rooms = [state.engine.nodes(status.cluster.spec.name) for status in shown.items]
        roots = [queue for queue in state.engine.queues(core.clock.now()) if not queue.spec.parent]
    await core.committed()
    resources = shown_resources(status.capacity for status in clusters)
    resource = visit.choice("resource", resources)
    squares = min(_SQUARES_IN_MAP, _SQUARES_IN_PAGE // max(len(rooms), 1))
    maps = await asyncio.to_thread(lambda: [node_map(room, resource, squares) for room in rooms])
    usable = [status for status in clusters if status.connected and not status.cluster.cordoned]
    return await visit.page(
        "fleet.html",
        clusters=shown,
        cards=[(status, rooms_of([status]), each) for status, each in zip(shown.items, maps, strict=True)],
        usable=len(usable),
        nodes=sum(status.nodes for status in clusters),
        totals=rooms_of(usable),
        running=sum(queue.running for queue in roots),
        waiting=sum(queue.waiting for queue in roots),
        pause=core.pause,
        resources=resources,
        resource=resource,
    )


async def cluster_page(visit: Visit) -> web.Response:
    core, name = visit.core, visit.request.match_info["cluster"]
    with core.looking() as state:
        status = next((each for each in _clusters(state) if each.cluster.spec.name == name), None)
        if status is None:
            raise NotFound(f"no cluster is named {quoted(name)}; the fleet's page lists them")
        room = state.engine.nodes(name)
    await core.committed()
    resources = shown_resources([status.capacity])
    resource = visit.choice("resource", resources)
    places = visit.slice(range(len(room.nodes)), _NODES)
    available = [dict(zip(room.resources, room.available[:, n].tolist(), strict=True)) for n in places.items]
    return await visit.page(
        "cluster.html",
        status=status,
        rooms=rooms_of([status]),
        map=await asyncio.to_thread(node_map, room, resource, _SQUARES_IN_MAP, large=True),
        places=places,
        nodes=list(zip((room.nodes[n] for n in places.items), available, strict=True)),
        resources=resources,
        resource=resource,
    )


def _clusters(state: State) -> list[ClusterStatus]:
    doubts = {name: describe_doubt(name, doubt) for name, doubt in state.doubts.items()}
    return [replace(each, doubt=doubts.get(each.cluster.spec.name, "")) for each in state.engine.clusters()]
