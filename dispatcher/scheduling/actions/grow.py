"""Adds pods above the minimum to elastic gangs, from the room that no waiting job could use."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection

import numpy as np

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.resources import NOTHING
from dispatcher.model.wording import counted
from dispatcher.scheduling.actions.missing_pods import MissingPods, missing_pods
from dispatcher.scheduling.backfill.binding import Binding
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.placement.gang_placer import Part, Placement
from dispatcher.scheduling.placement.pod_ranks import add_pods, ranked_in_set_order
from dispatcher.scheduling.placement.topology import SetTopology
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_order import QueueOrder
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Ints

# While queues compete, a gang grows by 1/16 of its size in each turn, so a large gang needs few turns.
_STEP = 16


def grow(state: EngineState, reservations: Reservations, unsent: Collection[Allocation]) -> bool:
    """Grows gangs in the queues' order, and returns whether any pod was added.

    `unsent` are the allocations that started in this cycle. No agent knows of them yet, so their pods can
    still be renumbered.
    """
    newest: dict[Allocation, int] = {}  # the highest serial that each gang had before it grew
    # Room that a gang has reclaimed is its own, so it grows first, and others wait until all of it is free.
    claimants = [allocation for allocation in state.growable if allocation.attempt.awaits]
    _grow_in_order(state, claimants, reservations, newest)
    closed = {allocation.cluster for allocation in claimants if _still_awaits(state, allocation)}
    _grow_in_order(
        state, [each for each in state.growable if each.cluster not in closed], reservations, newest
    )
    for allocation, serial in newest.items():
        added = [pod for pod in allocation.attempt.pods if pod.serial > serial]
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
    return bool(newest)


def _grow_in_order(
    state: EngineState, gangs: list[Allocation], reservations: Reservations, newest: dict[Allocation, int]
) -> None:
    lines: dict[Queue, list[Allocation]] = {}  # Each is in reverse order, so the next gang is at its end.
    for allocation in sorted(gangs, key=lambda each: (each.job.priority, -each.job.seq)):
        if allocation.may_get_pods:
            lines.setdefault(state.tree.leaf_of(allocation.job), []).append(allocation)
    order = QueueOrder(state.tree, state.now, lines)
    while order:
        leaf = order.first()
        allocation = lines[leaf][-1]
        serial, most = (
            allocation.attempt.pods[-1].serial,
            None if order.leaves == 1 else 1 + len(allocation.booked) // _STEP,
        )
        # A borrower must make way as a whole anyway, so it may borrow more.
        binding = reservations.binding(allocation.job, allocation.ends_by).without(allocation.attempt.lenders)
        if _add_pods(state, allocation, binding, most):
            newest.setdefault(allocation, serial)
        else:
            lines[leaf].pop()
            if not lines[leaf]:
                order.drop(leaf)


def _still_awaits(state: EngineState, allocation: Allocation) -> bool:
    """Whether pods that the gang reclaimed are still stopping. If none is, it forgets its victims."""
    attempt = allocation.attempt
    victims = (state.allocations[victim] for victim in attempt.awaits if victim in state.allocations)
    # Pods on a silent machine may never be known to have gone, and the rest of the cluster must not wait.
    heard = (each for each in victims if not each.silent_machines)
    if allocation in state.growable and any(each.booking and not each.booking.all_stay for each in heard):
        return True
    state.will_change(allocation.job)
    attempt.awaits = ()
    state.changes.attempts[attempt.id] = attempt
    return False


def _add_pods(state: EngineState, allocation: Allocation, binding: Binding, most: int | None) -> bool:
    """Adds up to `most` pods, from the sets of highest priority with room. Returns whether it did."""
    job, cluster, growth = allocation.job, allocation.cluster, _Growth(state, allocation)
    for missing in missing_pods(state, allocation):
        wanted = missing.pods if most is None else min(missing.pods, most - growth.pods)
        if not wanted:
            break
        if not cluster.table.fit_count_in_room(cluster.table.view(missing.pod_set.shape)):
            continue
        growth.add(missing, wanted, binding)
        past_guarantee = binding.past_guarantee(missing.some(1))
        if past_guarantee is not binding:
            # Pods that a guarantee covers may use reserved room. Whether it does is judged on what is booked.
            if not growth.pods:
                growth.add(missing, _covered(missing, wanted, binding, len(past_guarantee)), past_guarantee)
            if growth.pods:
                break
    if growth.pods:
        state.will_change(job)
        former = add_pods(allocation.attempt, growth.parts, cluster.table, state.now)
        state.changes.former_pods += [(allocation.attempt.id, pod) for pod in former]
        state.book(allocation)
    return growth.pods > 0


def _covered(missing: MissingPods, wanted: int, binding: Binding, binding_one: int) -> int:
    """Returns how many of the pods get past as many reservations as one of them does."""
    counts = range(1, wanted + 1)
    return bisect_left(counts, True, key=lambda n: len(binding.past_guarantee(missing.some(n))) > binding_one)


class _Growth:
    """The pods that a gang adds in one turn. They are booked together, since booking reads every pod."""

    def __init__(self, state: EngineState, allocation: Allocation) -> None:
        self.parts: list[Part] = []
        self.pods = 0
        self._leaf, self._cluster = state.tree.leaf_of(allocation.job), allocation.cluster
        self._room = self._cluster.table.room
        self._charges = NOTHING

    def add(self, missing: MissingPods, wanted: int, binding: Binding) -> None:
        """Adds as many of the `wanted` pods as fit on the nodes and under the capabilities."""
        reserved, open_nodes = binding.reserved_on(self._cluster), missing.open_nodes()
        room = self._room.copy() if reserved is None else np.maximum(self._room - reserved, 0)
        room = room if open_nodes is None else room * open_nodes
        # A set with no pods yet chooses its domain in one step, so it is offered all nodes at once.
        is_new = bool(missing.some(1).gang.sets[0].same_domain)
        for nearest in () if is_new else missing.nearest_nodes():
            wanted -= self._add_in(room * nearest, room, missing, wanted, binding)
        self._add_in(room, room, missing, wanted, binding)

    def _add_in(self, room: Ints, left: Ints, missing: MissingPods, wanted: int, binding: Binding) -> int:
        """Adds pods within `room`, and takes what they use from what is `left`. Returns their number."""
        table, pod_set = self._cluster.table, missing.some(1).gang.sets[0]
        fit = table.view(pod_set.shape).fit_count(room)
        count = min(
            wanted, SetTopology(table, pod_set, "").held(fit) if pod_set.same_domain else int(fit.sum())
        )
        each = missing.some(1).charges
        gaps = self._leaf.capability_gaps(self._charges + each * count, binding.under_capabilities())
        count += min(
            (-n // each[key] for under in gaps.values() for key, n in under.items() if key in each), default=0
        )
        if count <= 0:
            return 0
        placer = missing.some(count).placer(self._cluster)
        placement = placer.place(room)
        assert isinstance(placement, Placement)
        self.parts += [part._replace(set=missing.position) for part in placement.parts]
        self.pods += count
        self._room = self._room - (taken := placer.amounts(placement))
        left -= taken
        self._charges += each * count
        return count
