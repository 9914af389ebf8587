"""Clusters' room as pages show it: totals, and a map of the nodes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dispatcher.model.exclusive import is_exclusive
from dispatcher.model.fleet import ClusterStatus
from dispatcher.model.wording import counted
from dispatcher.scheduling.placement.node_table import NodeRoom
from dispatcher.web.display.ordering import shown_resources

_PITCH = 10  # the distance between squares, in SVG units
_LOADS = (0, 0.3, 0.6, 0.9)  # a square is one shade darker for each of these that its load exceeds


class Room(NamedTuple):
    resource: str
    capacity: float
    available: float
    preemptable: float  # the part of `used` that preemptible jobs hold

    @property
    def used(self) -> float:
        return self.capacity - self.available


class LeftOut(NamedTuple):
    clusters: list[ClusterStatus]
    cordoned_nodes: int  # in the other clusters


class NodeMap(NamedTuple):
    width: int
    height: int
    nodes_in_square: int
    paths: dict[str, str]  # an SVG path for each shade
    titles: list[tuple[int, int, str]]  # each square's x, y and tooltip
    summary: str


def rooms_of(clusters: Sequence[ClusterStatus]) -> list[Room]:
    """Adds up the clusters' room for each resource."""
    rooms = []
    for name in shown_resources(cluster.capacity for cluster in clusters):
        capacity = sum(cluster.capacity.get(name, 0) for cluster in clusters)
        available = sum(cluster.available.get(name, 0) for cluster in clusters)
        held = sum(amounts[name] for cluster in clusters for amounts in cluster.preemptable.values())
        rooms.append(
            Room(name, capacity=capacity, available=available, preemptable=min(held, capacity - available))
        )
    return rooms


def left_out(clusters: Sequence[ClusterStatus], *, whole: bool = True) -> LeftOut:
    """What totals leave out. With `whole`, that includes the clusters that take no jobs."""
    closed = [each for each in clusters if whole and (each.closure or not each.connected)]
    nodes = sum(each.cordoned_nodes for each in clusters) - sum(each.cordoned_nodes for each in closed)
    return LeftOut(sorted(closed, key=lambda each: -each.jobs), nodes)


def node_map(room: NodeRoom, resource: str, most_squares: int, *, large: bool = False) -> NodeMap | None:
    """Draws nodes as squares, shaded by their use of the resource, or of their fullest if none is given.

    A square stands for several nodes if there are more than `most_squares`. A large map has tooltips.
    """
    count = len(room.nodes)
    if not count:
        return None
    step = math.ceil(count / most_squares)
    starts = np.arange(0, count, step)
    usable = np.array([node.usable for node in room.nodes])
    usable[list(room.quarantined)] = False
    loads, offering = _loads(room, resource)
    counted_in = np.add.reduceat(usable & offering, starts, dtype=int)
    means = np.add.reduceat(loads * usable, starts) / np.maximum(counted_in, 1)
    shades = [f"load-{level}" for level in np.searchsorted(_LOADS, means).tolist()]
    for square in np.flatnonzero(counted_in == 0).tolist():
        shades[square] = "lacking" if usable[square * step : (square + 1) * step].any() else "unusable"

    columns = max(40 if large else 16, math.ceil(math.sqrt(len(starts) * (6 if large else 4))))
    corners = [(square % columns * _PITCH, square // columns * _PITCH) for square in range(len(starts))]
    outlines = defaultdict(list)
    for shade, (x, y) in zip(shades, corners, strict=True):
        outlines[shade].append(f"M{x + 2} {y + 2}h6v6h-6z")
    titles = [
        (x, y, _title(room, start=start, end=min(start + step, count), shade=shade, load=mean))
        for (x, y), start, shade, mean in zip(corners, starts.tolist(), shades, means.tolist(), strict=True)
        if large
    ]
    idle, unusable = np.count_nonzero(usable & offering & (loads == 0)), np.count_nonzero(~usable)
    return NodeMap(
        width=columns * _PITCH,
        height=corners[-1][1] + _PITCH,
        nodes_in_square=step,
        paths={shade: "".join(parts) for shade, parts in outlines.items()},
        titles=titles,
        summary=f"{counted(count, 'node')}: {idle:,} idle, {unusable:,} not usable",
    )


def _loads(room: NodeRoom, resource: str) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Returns how full each node is, counting other owners' use, and whether it has the resource."""
    rows = [
        row for row, name in enumerate(room.resources) if resource in ("", name) and not is_exclusive(name)
    ]
    whole, available = room.allocatable[rows], room.available[rows]
    loads = ((whole - available) / np.maximum(whole, 1)).max(axis=0, initial=0)
    return loads, whole.sum(axis=0) > 0


def _title(room: NodeRoom, *, start: int, end: int, shade: str, load: float) -> str:
    first, last = room.nodes[start].name, room.nodes[end - 1].name
    status = {"unusable": "not usable", "lacking": "has none"}.get(shade, f"{load:.0%} used")
    return f"{first}: {status}" if first == last else f"{first} to {last}: {status}"
