"""The nodes that a waiting job keeps off, and how firmly."""

from __future__ import annotations

from typing import NamedTuple

from dispatcher.model.jobs import Job
from dispatcher.model.nodes import NodeId

NO_NODES: frozenset[NodeId] = frozenset()


class Avoidance(NamedTuple):
    barred: frozenset[NodeId] = NO_NODES  # It waits rather than use these.
    avoided: frozenset[NodeId] = NO_NODES  # It uses these only if no others could ever hold it.
    may_preempt: bool = True  # False if it avoids a node after one failure, which is no ground to evict.

    def choices(self, quarantined: frozenset[NodeId]) -> list[frozenset[NodeId]]:
        """Returns the sets of nodes to leave out, in the order in which they are tried."""
        choices = (self.avoided | quarantined, quarantined, self.avoided, NO_NODES)
        return list(dict.fromkeys(self.barred | nodes for nodes in choices))


NO_AVOIDANCE = Avoidance()


def avoidance_of(job: Job) -> Avoidance:
    """A job in backoff takes no turn, so it avoids nothing yet and stays in the group of its like."""
    if not job.avoided_nodes or job.not_before is not None:
        return NO_AVOIDANCE
    nodes = [each for each in job.avoided_nodes if each.avoided_until is not None]
    return Avoidance(
        barred=frozenset((each.cluster, each.node) for each in nodes if each.barred_until is not None),
        avoided=frozenset((each.cluster, each.node) for each in nodes),
        may_preempt=all(each.refused for each in nodes),
    )


def avoidance_deadline(job: Job) -> float | None:
    """Returns when the job next avoids some node less firmly."""
    times = (time for each in job.avoided_nodes for time in (each.barred_until, each.avoided_until))
    return min((time for time in times if time is not None), default=None)
