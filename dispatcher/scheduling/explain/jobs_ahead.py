"""The waiting jobs whose turn comes before a job's own, as the queues stand now."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from dispatcher.model.jobs import Job
from dispatcher.scheduling.pending.job_groups import job_position
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_order import QueueRank, queue_rank
from dispatcher.scheduling.state.engine_state import EngineState

MOST_LISTED = 5


class Ahead(NamedTuple):
    """How many jobs are ahead, and the first few of them."""

    jobs: int
    first: list[Job]
    top_priority: int | None  # the highest among those in the job's own queue


def ahead_of(state: EngineState, job: Job, now: float) -> Ahead:
    """Returns the jobs ahead, without those that are held, backing off or unable to start anywhere."""
    own = state.tree.leaf_of(job)
    state.tree.refresh_shares()
    leaves = sorted({own, *state.pending.lines}, key=lambda leaf: _rank(state, leaf, now))
    groups = defaultdict(list, {leaf: line.groups for leaf, line in state.pending.lines.items()})
    count, first = 0, list[Job]()
    for leaf in leaves[: leaves.index(own)]:
        count += sum(len(group.ready) for group in groups[leaf])
        early = (other for group in groups[leaf][:MOST_LISTED] for other in group.ready)
        first += _first(early, MOST_LISTED - len(first))
    # This compares as `job_position` does, without a call for each job of a large backlog.
    in_own = [
        other
        for group in groups[own]
        if group.priority >= job.priority
        for other in group.ready
        if other.seq < job.seq or group.priority > job.priority
    ]
    first += _first(in_own, MOST_LISTED - len(first))
    return Ahead(count + len(in_own), first, max((other.priority for other in in_own), default=None))


def goes_before(state: EngineState, job: Job, other: Job, now: float) -> bool:
    """Whether `job` has its turn before `other`."""
    state.tree.refresh_shares()
    ours, theirs = ((_rank(state, state.tree.leaf_of(j), now), job_position(j)) for j in (job, other))
    return ours < theirs


def _rank(state: EngineState, leaf: Queue, now: float) -> list[QueueRank]:
    """Returns the ranks of the leaf's lineage from the top down, which sort leaves as `QueueOrder` does."""
    return [queue_rank(state.tree, queue, now) for queue in reversed(leaf.lineage)]


def _first(jobs: Iterable[Job], most: int) -> list[Job]:
    return heapq.nsmallest(most, jobs, key=job_position) if most else []
