"""Adds pods above the minimum to elastic gangs, from the room that no waiting job could use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.states import PodState
from dispatcher.model.wording import counted
from dispatcher.scheduling.backfill.binding import Binding
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.feasibility.checker import FeasibilityKey
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.placement.flavor_filter import on_flavors
from dispatcher.scheduling.placement.gang_placer import Placement
from dispatcher.scheduling.placement.pod_ranks import ranked_in_set_order, with_more_pods
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_order import QueueOrder
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Ints, Mask

# While queues compete, a gang grows by 1/16 of its size in each turn, so a large gang needs few turns.
_STEP = 16


def grow(state: EngineState, reservations: Reservations, unsent: Collection[Allocation]) -> bool:
    """Grows gangs in the queues' order, and returns whether any pod was added.

    `unsent` are the allocations that started in this cycle. No agent knows of them yet, so their pods can
    still be renumbered.
    """
    sizes: dict[Allocation, int] = {}  # how many pods each gang had before it grew
    # Room that a gang has reclaimed is its own, so it grows first, and others wait until all of it is free.
    claimants = [allocation for allocation in state.growable if allocation.attempt.awaits]
    _grow_in_order(state, claimants, reservations, sizes)
    closed = {allocation.cluster for allocation in claimants if _still_awaits(state, allocation)}
    _grow_in_order(
        state, [each for each in state.growable if each.cluster not in closed], reservations, sizes
    )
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


def more_pods(state: EngineState, allocation: Allocation, index: int, count: int) -> Minimum:
    """Returns that many more pods of the set with that index, on the flavor that the gang has."""
    job, flavor = allocation.job, allocation.attempt.flavor
    by_flavor = state.checker.by_flavor(FeasibilityKey.of(job.terms.gang, state.tree.leaf_of(job), ()))
    # The flavors may have been redefined, so that the gang now runs on one that it may not use.
    gang = by_flavor.get(flavor) or on_flavors(job.terms.gang, lead=(), others=(), tolerated=())
    counts = tuple(count if other == index else 0 for other in range(len(gang.sets)))
    return state.checker.minimum(replace(gang, same_domain=""), counts, flavor, growing=True)


def own_domain(allocation: Allocation) -> Mask | None:
    """Returns the nodes of the domain that the gang must keep to, if it has one."""
    label, booking = allocation.job.terms.gang.same_domain, allocation.booking
    if not label:
        return None
    domains = allocation.cluster.table.domains(label)
    nodes: Mask = (domains == (domains[booking.nodes[0]] if booking and booking.pods else 0)) & (domains > 0)
    return nodes


def _grow_in_order(
    state: EngineState, gangs: list[Allocation], reservations: Reservations, sizes: dict[Allocation, int]
) -> None:
    lines: dict[Queue, list[Allocation]] = {}  # Each is in reverse order, so the next gang is at its end.
    for allocation in sorted(gangs, key=lambda each: (each.job.priority, -each.job.seq)):
        if allocation.cluster.usable:
            lines.setdefault(state.tree.leaf_of(allocation.job), []).append(allocation)
    order = QueueOrder(state.tree, state.now, lines)
    while order:
        leaf = order.first()
        allocation = lines[leaf][-1]
        size, most = (
            len(allocation.attempt.pods),
            None if order.leaves == 1 else 1 + len(allocation.booked) // _STEP,
        )
        # A borrower must make way as a whole anyway, so it may borrow more.
        binding = reservations.binding(allocation.job, allocation.ends_by).without(allocation.attempt.lenders)
        if _add_pods(state, allocation, binding, most):
            sizes.setdefault(allocation, size)
        else:
            lines[leaf].pop()
            if not lines[leaf]:
                order.drop(leaf)


def _still_awaits(state: EngineState, allocation: Allocation) -> bool:
    """Whether pods that the gang reclaimed are still stopping. If none is, it forgets its victims."""
    attempt = allocation.attempt
    victims = (state.allocations[victim] for victim in attempt.awaits if victim in state.allocations)
    if allocation in state.growable and any(each.booking and not each.booking.all_stay for each in victims):
        return True
    state.will_change(allocation.job)
    attempt.awaits = ()
    state.changes.attempts[attempt.id] = attempt
    return False


def _add_pods(state: EngineState, allocation: Allocation, binding: Binding, most: int | None) -> bool:
    """Adds up to `most` pods of the highest-priority set that has room. Returns whether it added any."""
    job, cluster = allocation.job, allocation.cluster
    live = Counter(pod.set for pod in allocation.attempt.pods if pod.state is not PodState.GONE)
    for index, pods in sorted(enumerate(job.terms.gang.sets), key=lambda entry: -entry[1].priority):
        if live[pods.name] == pods.count:
            continue
        one = more_pods(state, allocation, index, 1)
        if not cluster.table.fit_count_in_room(cluster.table.view(one.needs[0][0])):
            continue
        wanted = min(pods.count - live[pods.name], most or pods.count)
        count, room = _how_many_fit(state, allocation, one, wanted, binding)
        if not count and binding.past_guarantee(one) is not binding:
            # A pod that a guarantee covers may use reserved room.
            count, room = _how_many_fit(state, allocation, one, 1, binding.past_guarantee(one))
        if count:
            placement = more_pods(state, allocation, index, count).placer(cluster).place(room)
            assert isinstance(placement, Placement)
            state.will_change(job)
            allocation.attempt.pods = with_more_pods(
                allocation.attempt.pods, job.terms.gang, placement, cluster.table, state.now
            )
            state.book(allocation)
            return True
    return False


def _how_many_fit(
    state: EngineState, allocation: Allocation, pod: Minimum, wanted: int, binding: Binding
) -> tuple[int, Ints]:
    """Returns how many such pods fit on the nodes and under the capabilities, and the room for them."""
    table, reserved, domain = (
        allocation.cluster.table,
        binding.reserved_on(allocation.cluster),
        own_domain(allocation),
    )
    room: Ints = table.room if reserved is None else np.maximum(table.room - reserved, 0)
    room = room if domain is None else room * domain
    count = min(wanted, int(table.view(pod.needs[0][0]).fit_count(room).sum()))
    gaps = state.tree.leaf_of(allocation.job).capability_gaps(
        pod.charges * count, binding.under_capabilities()
    )
    count += min((-n // pod.charges[key] for under in gaps.values() for key, n in under.items()), default=0)
    return max(0, count), room
