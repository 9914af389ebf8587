"""The pods that a started elastic gang still lacks, and where they may go."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from dispatcher.model.specs import Gang, GangSet
from dispatcher.model.states import PodState
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.feasibility.checker import FeasibilityKey
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.flavor_filter import on_flavors, without_nodes
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Mask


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
        alone = replace(self.gang, sets=(self.pod_set,), same_domain="")
        return self.state.checker.minimum(alone, (count,), self.allocation.attempt.flavor, growing=True)

    def open_nodes(self) -> Mask | None:
        """Returns the nodes of the domain that they must keep to, if they have one."""
        label, booking = self.gang.same_domain, self.allocation.booking
        if not label:
            return None
        domains = self.allocation.cluster.table.domains(label)
        nodes: Mask = (domains == (domains[booking.nodes[0]] if booking and booking.pods else 0)) & (
            domains > 0
        )
        return nodes


def missing_pods(state: EngineState, allocation: Allocation) -> Iterator[MissingPods]:
    """Yields each set that lacks pods, highest priority first."""
    job, attempt = allocation.job, allocation.attempt
    by_flavor = state.checker.by_flavor(FeasibilityKey.of(job.terms.gang, state.tree.leaf_of(job), ()))
    # The flavors may have been redefined, so that the gang now runs on one that it may not use.
    gang = by_flavor.get(attempt.flavor) or on_flavors(job.terms.gang, lead=(), others=(), tolerated=())
    gang = without_nodes(gang, state.checker.quarantined)
    live = Counter(pod.set for pod in attempt.pods if pod.state is not PodState.GONE)
    for position, pods in sorted(enumerate(gang.sets), key=lambda entry: -entry[1].priority):
        if live[pods.name] < pods.count:
            yield MissingPods(state, allocation, position, gang, pods.count - live[pods.name])
