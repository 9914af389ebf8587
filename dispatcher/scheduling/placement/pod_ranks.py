"""Creates the pods of a placement, and gives each its serial, its index in its set and its rank."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from itertools import count, filterfalse

from dispatcher.model.jobs import Attempt, Pod
from dispatcher.model.specs import Gang
from dispatcher.model.states import PodState
from dispatcher.scheduling.placement.gang_placer import Part
from dispatcher.scheduling.placement.node_table import NodeTable


def add_pods(attempt: Attempt, parts: list[Part], table: NodeTable, now: float) -> list[Pod]:
    """Gives the attempt the pods of those parts, which take the lowest free indexes and ranks.

    Of the gone pods whose name a new one takes, only the latest stays. The others are returned.
    """
    live = [pod for pod in attempt.pods if pod.state is not PodState.GONE]
    ranks, pods = _unused({pod.rank for pod in live}), list[Pod]()
    taken: dict[str, set[int]] = {}
    for pod in live:
        taken.setdefault(pod.set, set()).add(pod.index)
    unused: dict[str, Iterator[int]] = {}
    serials = count(attempt.pods[-1].serial + 1 if attempt.pods else 0)
    for part in parts:
        name = attempt.terms.gang.sets[part.set].name
        indexes = unused.setdefault(name, _unused(taken.get(name, ())))
        for node, many in sorted(zip(part.nodes.tolist(), part.pods.tolist(), strict=True)):
            node_name, flavor = table.nodes[node].name, table.flavors[node]
            pods += [
                Pod(
                    serial=next(serials),
                    set=name,
                    index=next(indexes),
                    rank=next(ranks),
                    node=node_name,
                    booked_at=now,
                    flavor=flavor,
                )
                for _ in range(many)
            ]
    names = {(pod.set, pod.index) for pod in pods} if len(live) < len(attempt.pods) else set()
    latest = {(pod.set, pod.index): pod.serial for pod in attempt.pods if (pod.set, pod.index) in names}
    former = {pod.serial: pod for pod in attempt.pods if pod.serial < latest.get((pod.set, pod.index), 0)}
    attempt.pods = [pod for pod in attempt.pods if pod.serial not in former] + pods
    return list(former.values())


def ranked_in_set_order(pods: list[Pod], gang: Gang) -> list[Pod]:
    """Returns the pods ranked in set order, for an attempt that grew before its agent was told of it."""
    position = {pod_set.name: index for index, pod_set in enumerate(gang.sets)}
    in_order = sorted(pods, key=lambda pod: (position[pod.set], pod.index))
    return sorted(pod._replace(rank=rank) for rank, pod in enumerate(in_order))


def _unused(taken: Collection[int]) -> Iterator[int]:
    return filterfalse(taken.__contains__, count())
