"""Creates the pods of a placement, and gives each its serial, its index in its set and its rank."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count

from dispatcher.model.jobs import Pod
from dispatcher.model.specs import Gang
from dispatcher.model.states import PodState
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.placement.node_table import NodeTable


def with_more_pods(
    pods: list[Pod], gang: Gang, placement: Placement, table: NodeTable, now: float
) -> list[Pod]:
    """Returns `pods` followed by the placement's new pods, which take the lowest free indexes and ranks."""
    live = [pod for pod in pods if pod.state is not PodState.GONE]
    ranks = _unused({pod.rank for pod in live})
    indexes = [_unused({pod.index for pod in live if pod.set == pod_set.name}) for pod_set in gang.sets]
    pods = pods.copy()
    for part in placement.parts:
        name = gang.sets[part.set].name
        for node in sorted(part.nodes.repeat(part.pods).tolist()):
            pods.append(
                Pod(
                    serial=len(pods),
                    set=name,
                    index=next(indexes[part.set]),
                    rank=next(ranks),
                    node=table.nodes[node].name,
                    booked_at=now,
                    flavor=table.flavors[node],
                )
            )
    return pods


def ranked_in_set_order(pods: list[Pod], gang: Gang) -> list[Pod]:
    """Returns the pods ranked in set order, for an attempt that grew before its agent was told of it."""
    position = {pod_set.name: index for index, pod_set in enumerate(gang.sets)}
    in_order = sorted(pods, key=lambda pod: (position[pod.set], pod.index))
    return sorted(pod._replace(rank=rank) for rank, pod in enumerate(in_order))


def _unused(taken: set[int]) -> Iterator[int]:
    return (number for number in count() if number not in taken)
