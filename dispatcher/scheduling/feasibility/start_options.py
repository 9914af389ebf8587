"""What a check of feasibility is asked, and the ways to start a gang that it finds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dispatcher.model.nodes import NodeId
from dispatcher.model.resources import NOTHING, Resources
from dispatcher.model.specs import Gang, Shape
from dispatcher.model.states import Reason
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.feasibility.avoidance import NO_AVOIDANCE, NO_NODES, Avoidance
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.quota.charges import JOBS, resource_of
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.structures.arrays import Mask


@dataclass(slots=True, eq=False)
class StartOption:
    """One minimum of a gang that is within every capability, and the usable clusters that could hold it."""

    minimum: Minimum
    clusters: list[ClusterInfo]  # where it fits once there is room
    undecided: list[ClusterInfo]  # where the placement search reached its bound without an answer
    where: Mask  # `clusters`, as a mask over `FleetNodes.clusters`
    anywhere: Mask  # like `where`, but including `undecided`
    # Options of a lower tier are better. Within a tier, the best placement decides.
    tier: int = 0
    pools: Sequence[ClusterInfo] = ()  # where it fits once pools have added their nodes

    @property
    def reservable(self) -> Sequence[ClusterInfo]:
        """Where it reserves. That is where it needs new nodes only if it fits nowhere without."""
        return self.clusters or self.pools


@dataclass(frozen=True, slots=True)
class Feasibility:
    """A gang's start options or, if it has none, why it cannot start."""

    options: list[StartOption]  # best first
    obstacle: Reason | None = None  # NeverFits or NoUsableCluster
    explain: Callable[[], str] = str
    complete: bool = True  # false if there are more choices of minimum than were tried
    # The shape and its number of pods, if that shape's fit count alone decided the result.
    only_need: tuple[Shape, int] | None = None
    demand: Resources = NOTHING  # what each such job adds to its queue's demand
    left_out: frozenset[NodeId] = NO_NODES  # the nodes that its options do not use, since it avoids them
    may_provision: bool = False  # Some option has `pools`.

    @property
    def explanation(self) -> str:
        return self.explain()


class FeasibilityKey(NamedTuple):
    """All that a gang's feasibility depends on, besides the fleet."""

    gang: Gang
    avoid: tuple[str, ...]
    # None unless a capability is too low for the whole gang, so that queues can share a result.
    queue: Queue | None
    listed_flavors: frozenset[str]
    capped_flavors: frozenset[str]
    nodes: Avoidance = NO_AVOIDANCE

    @staticmethod
    def of(
        gang: Gang, queue: Queue, avoid: tuple[str, ...], nodes: Avoidance = NO_AVOIDANCE
    ) -> FeasibilityKey:
        limits = queue.capability_left(when_empty=True)
        whole = gang.requests(gang.whole) if limits else NOTHING
        too_low = any((1 if key == JOBS else whole[resource_of(key)]) > most for key, most in limits.items())
        return FeasibilityKey(
            gang,
            avoid,
            queue if too_low else None,
            listed_flavors=queue.listed_flavors,
            capped_flavors=queue.capped_flavors,
            nodes=nodes,
        )


def options_to_reserve(options: Iterable[StartOption]) -> list[StartOption]:
    """Returns, for each flavor, the best of the options that are known to fit some cluster."""
    by_flavor: dict[str, StartOption] = {}
    with_new_nodes: list[StartOption] = []
    for option in options:
        if option.clusters:
            by_flavor.setdefault(option.minimum.flavor, option)
        elif option.pools:
            with_new_nodes.append(option)
    return list(by_flavor.values()) or with_new_nodes[:1]


def in_tiers(options: list[StartOption], gang: Gang) -> list[StartOption]:
    """Sorts by the job's order of flavors, and then by the choice of pods. Unnamed flavors are all alike."""
    by_priority = sorted(range(len(gang.sets)), key=lambda index: -gang.sets[index].priority)

    def rank(option: StartOption) -> tuple[int, ...]:
        preference = gang.flavors.index(option.minimum.flavor) if gang.flavors else 0
        return preference, *(-option.minimum.counts[index] for index in by_priority)

    tiers = {each: tier for tier, each in enumerate(sorted(set(map(rank, options))))}
    return [replace(option, tier=tiers[rank(option)]) for option in sorted(options, key=rank)]
