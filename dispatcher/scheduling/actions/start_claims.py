"""Starts the claims whose victims are gone, and withdraws those that can no longer count on their room."""

from __future__ import annotations

from collections.abc import Container, Iterable
from functools import cache

import numpy as np

from dispatcher.model.states import PodState
from dispatcher.scheduling.actions import allocate
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Allocation, ClusterInfo
from dispatcher.scheduling.feasibility.start_options import FeasibilityKey
from dispatcher.scheduling.plan.plans import Choice
from dispatcher.scheduling.state import lifecycle
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.arrays import Ints
from dispatcher.scheduling.structures.work_budget import budgeted

_LONGEST_TENTATIVE = 5.0  # seconds; a cycle that takes longer does not hold up its starts any more


def start_tentative(state: EngineState, claims: Iterable[Allocation]) -> list[Allocation]:
    """Starts the claims that this cycle made, now that no job of it can take their room. Returns those."""
    tentative, started = [each for each in claims if each.tentative and each in state.claims], []
    is_settled = cache(_is_settled)
    for allocation in tentative:
        state.will_change(allocation.job)
        allocation.tentative = False
        if is_settled(allocation.cluster) and not allocation.attempt.awaits and _has_its_nodes(allocation):
            lifecycle.start(state, allocation)
        elif _why_withdraw(state, allocation) or not start_if_ready(state, allocation):
            state.update_accounts(allocation)
            continue
        started.append(allocation)
    return started


def start_or_withdraw(state: EngineState) -> list[Allocation]:
    """Returns the allocations that started. Tentative claims are checked when their cycle ends."""
    claims = [
        allocation
        for allocation in state.claims
        if state.fleet_changed or state.capacity_changed or not _is_still_tentative(allocation, state.now)
    ]
    claims.sort(key=lambda allocation: (allocation.attempt.admitted_at, allocation.job.seq))
    # Later claims are checked first, so that the earlier of two that no longer both fit keeps its room.
    for allocation in reversed(claims):
        if not allocation.cluster.awaited and (
            why := _why_withdraw(state, allocation) or _why_no_longer_allowed(state, allocation)
        ):
            lifecycle.withdraw(state, allocation, why)
    return [
        allocation
        for allocation in claims
        if allocation in state.claims
        and not _is_still_tentative(allocation, state.now)
        and start_if_ready(state, allocation)
    ]


def start_if_ready(state: EngineState, allocation: Allocation) -> bool:
    """Starts the claim if its victims are gone and its room is free. Returns whether it did."""
    if (
        not allocation.cluster.usable
        or _victims_left(state, allocation)
        or not _booking_fits(allocation, allocation.cluster.table.now)
    ):
        return False
    lifecycle.start(state, allocation)
    return True


def withdraw_one_with_free_room(
    state: EngineState, reservations: Reservations, fresh: Container[str]
) -> bool:
    """Withdraws one claim that evicted nobody and now fits in free room. Returns whether there was one.

    Such a claim only waits for pods that were already stopping, and can start sooner elsewhere. The jobs
    that are `fresh` from this cycle keep their claims, since they might only claim the same room again.
    """
    for allocation in sorted(state.claims, key=lambda allocation: allocation.job.seq):
        job = allocation.job
        if not allocation.attempt.awaits and not allocation.tentative and job.id not in fresh:
            feasibility = state.checker.feasibility(
                job.terms.gang, state.tree.leaf_of(job), job.avoid, nodes=state.pending.avoidance_of(job)
            )
            if isinstance(budgeted()(allocate.choose)(state, job, feasibility, reservations), Choice):
                state.will_change(job)
                lifecycle.withdraw(state, allocation, "other room has become free sooner")
                return True
    return False


def _is_still_tentative(allocation: Allocation, now: float) -> bool:
    return allocation.tentative and now < allocation.attempt.admitted_at + _LONGEST_TENTATIVE


def _is_settled(cluster: ClusterInfo) -> bool:
    """Whether the room of every claim there is free, since no pod is stopping and no node is overbooked."""
    return cluster.usable and not cluster.releasing and cluster.table.later.min(initial=0) == 0


def _has_its_nodes(allocation: Allocation) -> bool:
    return allocation.booking is not None and len(allocation.booking.pods) == len(allocation.attempt.pods)


def _why_withdraw(state: EngineState, allocation: Allocation) -> str:
    """Returns why the claim can no longer count on its room, or an empty string if it can."""
    booking, table = allocation.booking, allocation.cluster.table
    if not allocation.cluster.usable:
        return f"cluster {allocation.cluster.name} takes no new jobs"
    if not booking or not _has_its_nodes(allocation):
        return "a planned node has gone"
    if np.count_nonzero(booking.taken[table.later[:, booking.span] < 0]):
        return "a planned node no longer has the room"
    for victim in _victims_left(state, allocation):
        if victim.stuck or not (victim.is_heard or victim.cluster.awaited):
            return f"the pods of job {victim.attempt.job} are not known to be going"
    return ""


def _why_no_longer_allowed(state: EngineState, allocation: Allocation) -> str:
    """Returns why changed queues, flavors or nodes forbid the claim, or an empty string if they do not."""
    if not state.fleet_changed:
        return ""
    job, table, leaf = allocation.job, allocation.cluster.table, state.tree.leaf_of(allocation.job)
    if any(left < 0 and key in allocation.charged for key, left in leaf.capability_left().items()):
        return "its queue is now over a capability"
    gang = state.checker.by_flavor(FeasibilityKey.of(job.terms.gang, leaf, ())).get(allocation.attempt.flavor)
    allowed = {pods.name: table.view(pods.shape).allowed for pods in gang.sets} if gang else {}
    if not allowed or not all(allowed[pod.set][table.position[pod.node]] for pod in allocation.attempt.pods):
        return "it may no longer use a planned node"
    return ""


def _victims_left(state: EngineState, allocation: Allocation) -> list[Allocation]:
    victims = (
        state.allocations[attempt] for attempt in allocation.attempt.awaits if attempt in state.allocations
    )
    return [victim for victim in victims if _still_stopping(victim, allocation.attempt.admitted_at)]


def _still_stopping(victim: Allocation, claimed_at: float) -> bool:
    """Whether pods that this claim evicted are still stopping.

    Those that a later claim evicted do not count.
    """
    attempt = victim.attempt
    return attempt.stop_at == claimed_at or any(
        pod.state is PodState.RELEASING and pod.stop_at == claimed_at for pod in attempt.pods
    )


def _booking_fits(allocation: Allocation, room: Ints) -> bool:
    booking = allocation.booking or allocation.cluster.table.booking(
        allocation.attempt, allocation.attempt.pods
    )
    return not np.count_nonzero(booking.taken[booking.taken > room[:, booking.span]])
