"""Finds the jobs that have waited longest: for nodes, and under each capability that queues share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.model.resources import Amounts
from dispatcher.scheduling.backfill.reservation import borrowers_of
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.feasibility.start_options import StartOption, options_to_reserve
from dispatcher.scheduling.pending.job_groups import JobGroup
from dispatcher.scheduling.quota.queue import CapabilityGaps, Queue
from dispatcher.scheduling.state.engine_state import EngineState

LONG_WAIT = 86_400.0
OVERTAKEN_TOO_LONG = LONG_WAIT / 2


class LongWaiter(NamedTuple):
    """A job that has waited longest, and what it would reserve."""

    group: JobGroup
    job: Job
    options: list[StartOption]  # empty if it has waited longest only under a capability
    capabilities: CapabilityGaps  # its request under every capability above it

    def has_waited_long(self, now: float) -> bool:
        return now - self.job.waiting_since >= LONG_WAIT

    def is_starving(self, now: float) -> bool:
        since = self.job.overtaken_at
        return since is not None and now - since >= OVERTAKEN_TOO_LONG and self.has_waited_long(now)


def long_waiters(state: EngineState) -> dict[str, LongWaiter]:
    """Returns them by job id.

    Each shared capability has its own, so that one queue's backlog cannot hide a job that starves elsewhere.
    """
    found = {waiter.job.id: waiter for waiter in _under_shared_capabilities(state)}
    if waiter := _for_nodes(state):
        found[waiter.job.id] = waiter
    return found


def node_options(group: JobGroup, borrowers: Sequence[Allocation] = ()) -> list[StartOption]:
    """Returns the group's best start option on each flavor, of those that lack only room on nodes."""
    return options_to_reserve(o for o in group.feasibility.options if not _blocking(group, o, borrowers))


def lending_groups(state: EngineState) -> Iterator[JobGroup]:
    """Yields the groups of the waiting jobs that have lent their reserved room."""
    for lender in state.borrowers:
        if (job := state.jobs.get(lender)) and job.reason is None and lender not in state.allocation_of:
            yield state.pending.group_of(job)


def _for_nodes(state: EngineState) -> LongWaiter | None:
    pending = state.pending
    groups = pending.columns
    since = np.where(groups.listed, groups.since, math.inf)
    while pending.lines and (earliest := since.min()) < math.inf:
        rows = (since == earliest).nonzero()[0]
        group = groups.item(rows[groups.seq[rows].argmin()])
        if options := node_options(group, borrowers_of(state, group.first)):
            # It reserves quota as well as nodes. Otherwise other jobs take whichever is not reserved.
            return LongWaiter(group, group.first, options, _capped(group.queue, options[0].minimum.charges))
        since[group.row] = math.inf
        reserves = pending.gang_classes.described().reserves
        rows = (groups.listed & (groups.leaf == group.queue.number)).nonzero()[0]
        over = pending.gang_classes.exceed(groups.gang_class[rows], group.queue.capability_left())
        over &= ~np.isin(rows, [each.row for each in lending_groups(state)])
        since[rows[over | ~reserves[groups.gang_class[rows]]]] = math.inf
    return None


def _under_shared_capabilities(state: EngineState) -> Iterator[LongWaiter]:
    """A job that its own leaf's capability blocks is left out, since the order there is enough for it."""
    capped, groups = state.queue_columns.capped, state.pending.columns
    if not capped.any():
        return
    # A shorter wait need not be followed yet, since nothing comes of being overtaken before `LONG_WAIT`.
    rows = (groups.listed & (groups.since <= state.now - (LONG_WAIT - OVERTAKEN_TOO_LONG))).nonzero()[0]
    rows = rows[capped[groups.leaf[rows]]]
    rows = rows[np.lexsort((groups.seq[rows], groups.since[rows]))]
    _, oldest_in_leaf = np.unique(groups.leaf[rows], return_index=True)
    taken: set[Queue] = set()
    for group in map(groups.item, rows[np.sort(oldest_in_leaf)]):
        leaf = group.queue
        if all(queue in taken or not queue.capability for queue in leaf.lineage[1:]):
            continue
        borrowers = borrowers_of(state, group.first)
        options = (o for o in group.feasibility.options if o.reservable)
        option = next((o for o in options if leaf not in _blocking(group, o, borrowers)), None)
        wanted = _capped(leaf, option.minimum.charges) if option else {}
        if shared := wanted.keys() - taken - {leaf}:
            taken |= shared
            yield LongWaiter(group, group.first, [], wanted)


def _blocking(group: JobGroup, option: StartOption, borrowers: Sequence[Allocation]) -> set[Queue]:
    """Returns the queues whose capabilities would block the option even once the `borrowers` had gone.

    Borrowers can keep a capability full for ever, and their lender must still reserve all else that it needs.
    """
    accounts = [each.account for each in borrowers if each.account]
    return {
        queue
        for queue, gaps in group.queue.capability_gaps(option.minimum.charges).items()
        for name, gap in gaps.items()
        if gap > sum(each.charged[name] for each in accounts if queue in each.queue.lineage)
    }


def _capped(leaf: Queue, charges: Amounts) -> CapabilityGaps:
    return {
        queue: amounts
        for queue in leaf.lineage
        if (amounts := {name: charges[name] for name in queue.capability if name in charges})
    }
