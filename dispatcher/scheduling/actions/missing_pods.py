"""The pods that a started elastic gang still lacks, and where they may go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dispatcher.model.nodes import NodeId
from dispatcher.model.specs import Gang, GangSet
from dispatcher.model.states import PodState
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.feasibility.start_options import FeasibilityKey
from dispatcher.scheduling.placement.flavor_filter import on_flavors, without_nodes
from dispatcher.scheduling.state.bad_nodes.avoided_nodes import refused_in_growth
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Ints, Mask


class MissingPods(NamedTuple):
    """The missing pods of one set."""

    state: EngineState
    allocation: Allocation
    position: int  # the set's, in its gang
    gang: Gang  # as held to the flavor that the attempt has
    pods: int

    @property
    def pod_set(self) -> GangSet:
        return self.gang.sets[self.position]

    def some(self, count: int) -> Minimum:
        """Returns that many of them, as a gang of this set alone."""
        # Once the set has pods, `open_nodes` holds new ones to their domain.
        own = replace(self.pod_set, same_domain="") if len(self._nodes(of_set=True)) else self.pod_set
        alone = replace(self.gang, sets=(own,), same_domain="")
        return self.state.checker.minimum(alone, (count,), self.allocation.attempt.flavor, growing=True)

    def open_nodes(self) -> Mask | None:
        """Returns the nodes of the domains that they must keep to, if they have any."""
        table, nodes = self.allocation.cluster.table, None
        for label, of_set in ((self.gang.same_domain, False), (self.pod_set.same_domain, True)):
            if label and (len(there := self._nodes(of_set=of_set)) or not of_set):
                domains = table.domains(label)
                inside = (domains == (domains[there[0]] if len(there) else 0)) & (domains > 0)
                nodes = inside if nodes is None else nodes & inside
        return nodes

    def nearest_nodes(self) -> Iterator[Mask]:
        """Yields the nodes of the preferred domains that have pods already, and then of each level above."""
        label = self.pod_set.prefer_domain or self.gang.prefer_domain
        there = self._nodes(of_set=bool(self.pod_set.prefer_domain)) if label else ()
        for level in self.allocation.cluster.table.levels(label) if len(there) else ():
            yield np.isin(level, level[there]) & (level > 0)

    def _nodes(self, *, of_set: bool) -> Ints:
        """Returns the node of each pod of the gang, or of this set if it has a domain of its own."""
        booking = self.allocation.booking
        if booking is None or (of_set and not self.pod_set.domain_labels):
            return np.empty(0, np.int64)
        return (
            booking.nodes[[pod.set == self.pod_set.name for pod in booking.pods]]
            if of_set and booking.pods
            else booking.nodes
        )


def avoided_in_growth(allocation: Allocation, now: float) -> dict[NodeId, float]:
    """Returns until when the gang avoids each node, apart from those on which it has had to start."""
    avoided = {
        (each.cluster, each.node): each.avoided_until
        for each in allocation.job.avoided_nodes
        if each.avoided_until is not None and each.avoided_until > now
    }
    if avoided:
        used = {pod.node for pod in allocation.attempt.pods}
        for node in used - refused_in_growth(allocation.job, allocation.attempt):
            avoided.pop((allocation.cluster.name, node), None)
    return avoided


def missing_pods(state: EngineState, allocation: Allocation) -> Iterator[MissingPods]:
    """Yields each set that lacks pods, highest priority first."""
    job, attempt = allocation.job, allocation.attempt
    by_flavor = state.checker.by_flavor(FeasibilityKey.of(job.terms.gang, state.tree.leaf_of(job), ()))
    # The flavors may have been redefined, so that the gang now runs on one that it may not use.
    gang = by_flavor.get(attempt.flavor) or on_flavors(job.terms.gang, lead=(), others=(), tolerated=())
    gang = without_nodes(gang, state.checker.quarantined.union(avoided_in_growth(allocation, state.now)))
    live = Counter(pod.set for pod in attempt.pods if pod.state is not PodState.GONE)
    for position, pods in sorted(enumerate(gang.sets), key=lambda entry: -entry[1].priority):
        if live[pods.name] < pods.count:
            yield MissingPods(state, allocation, position, gang, pods.count - live[pods.name])
