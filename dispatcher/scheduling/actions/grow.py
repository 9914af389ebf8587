"""Adds pods above the minimum to elastic gangs, from the room that no waiting job could use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

import numpy as np

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.states import PodState
from dispatcher.model.wording import counted
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.placement.gang_placer import GangPlacer, Placement
from dispatcher.scheduling.placement.pod_ranks import ranked_in_set_order, with_more_pods
from dispatcher.scheduling.quota.queue_order import QueueOrder
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Ints

# While queues compete, a gang grows by 1/16 of its size in each turn, so a large gang needs few turns.
_STEP = 16


def grow(state: EngineState, reservations: Reservations, unsent: Collection[Allocation]) -> bool:
    """Grows gangs in the queues' order, and returns whether any pod was added.

    `unsent` are the allocations that started in this cycle. No agent knows of them yet, so their pods can
    still be renumbered.
    """
    # Each list is in reverse order, so the next gang is at its end.
    lines: dict[Queue, list[Allocation]] = {}
    for allocation in sorted(
        state.growable, key=lambda allocation: (allocation.job.priority, -allocation.job.seq)
    ):
        if allocation.cluster.usable:
            lines.setdefault(state.tree[allocation.job.queue], []).append(allocation)
    order = QueueOrder(state.tree, state.now, lines)
    sizes: dict[Allocation, int] = {}
    while order:
        leaf = order.first()
        allocation = lines[leaf][-1]
        size = len(allocation.attempt.pods)
        if _add_pods(
            state,
            allocation,
            reservations,
            None if order.leaves == 1 else 1 + len(allocation.booked) // _STEP,
        ):
            sizes.setdefault(allocation, size)
        else:
            lines[leaf].pop()
            if not lines[leaf]:
                order.drop(leaf)
    for allocation, size in sizes.items():
        added = allocation.attempt.pods[size:]
        whole = sum(allocation.job.terms.gang.whole)
        message = f"{counted(len(added), 'more pod')}; it has {len(allocation.booked)} of {whole}"
        nodes = Counter(pod.node for pod in added)
        state.audit(
            DecisionKind.GROW,
            allocation.job,
            message=message,
            requests=allocation.requests(added),
            nodes=nodes,
        )
        if allocation in unsent:
            allocation.attempt.pods = ranked_in_set_order(allocation.attempt.pods, allocation.job.terms.gang)
    return bool(sizes)


def _add_pods(
    state: EngineState, allocation: Allocation, reservations: Reservations, most: int | None
) -> bool:
    """Adds up to `most` pods of the highest-priority set that has room. Returns whether it added any."""
    job, cluster = allocation.job, allocation.cluster
    gang, leaf, ends = job.terms.gang, state.tree[job.queue], allocation.ends_by
    live = Counter(pod.set for pod in allocation.attempt.pods if pod.state is not PodState.GONE)
    for index, pods in sorted(enumerate(gang.sets), key=lambda entry: -entry[1].priority):
        view = cluster.table.view(pods.shape)
        if live[pods.name] == pods.count or not cluster.table.fit_count_in_room(view):
            continue
        room = _room_for(allocation, reservations.reserved_on(cluster, job, ends))
        count = min(pods.count - live[pods.name], most or pods.count, int(view.fit_count(room).sum()))
        requests = pods.shape.requests
        gaps = leaf.capability_gaps(requests * count, reservations.reserved_under_capabilities(job, ends))
        count += min(
            (-n // requests[name] for under in gaps.values() for name, n in under.items()), default=0
        )
        if count > 0:
            counts = tuple(count if other == index else 0 for other in range(len(gang.sets)))
            placement = GangPlacer(cluster.table, cluster.scorer, gang, counts).place(room)
            assert isinstance(placement, Placement)
            state.will_change(job)
            allocation.attempt.pods = with_more_pods(
                allocation.attempt.pods, gang, placement, cluster.table, state.now
            )
            state.book(allocation)
            return True
    return False


def _room_for(allocation: Allocation, reserved: Ints | None) -> Ints:
    """Returns the unreserved room that the gang may grow into, within its domain if it has one."""
    table, label = allocation.cluster.table, allocation.job.terms.gang.same_domain
    room: Ints = table.room if reserved is None else np.maximum(table.room - reserved, 0)
    if label:
        domains = table.domains(label)
        ours = domains[allocation.booking.nodes[0]] if allocation.booking and allocation.booking.pods else 0
        room = room * ((domains == ours) & (domains > 0))
    return room
