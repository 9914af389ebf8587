"""The room of a cluster, a flavor or a node, as a cell of a table."""

from __future__ import annotations

from dispatcher.model.fleet import ClusterStatus, FlavorStatus
from dispatcher.model.node_records import NodeStatus
from dispatcher.model.resources import PODS, format_amount


def room_text(status: ClusterStatus | FlavorStatus | NodeStatus) -> str:
    return ", ".join(
        f"{name} {format_amount(name, status.available.get(name, 0))}/{format_amount(name, capacity)}"
        for name, capacity in status.capacity.items()
        if capacity and name != PODS
    )
