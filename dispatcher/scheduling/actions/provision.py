"""Plans a start on nodes that a pool has yet to add, and gives such a plan up for room that has come free."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from dispatcher.model.jobs import Job
from dispatcher.model.states import Reason
from dispatcher.scheduling.actions import allocate
from dispatcher.scheduling.backfill.binding import Binding
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Allocation, ClusterInfo
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.feasibility.start_options import Feasibility, StartOption
from dispatcher.scheduling.placement.gang_placer import Part, Placement
from dispatcher.scheduling.plan.plans import Choice, Plan
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.state import lifecycle
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.structures.work_budget import budgeted

_PRESENT, _REQUESTED, _NEW, _TIMED_OUT = range(4)  # the order in which nodes are used


class _Offer(NamedTuple):
    timed_out_at: float  # the latest time at which one of its pools did; minus infinity if none has
    worth: float  # that of the nodes which nobody has asked for yet
    nodes: int
    plan: Plan


@budgeted()
def choose(
    state: EngineState, job: Job, feasibility: Feasibility, reservations: Reservations, free: Choice | Reason
) -> Choice | Reason:
    """Returns a plan that needs new nodes, or else `free`, which is what `allocate.choose` returned.

    A plan in free room is given up only for a flavor or a cluster that the job prefers, or a cheaper cluster.
    """
    leaf, binding = state.tree.leaf_of(job), reservations.binding(job, math.inf)
    to_beat = _preference(job, free.plan) if isinstance(free, Choice) else None
    offers: list[tuple[int, _Offer]] = []
    reserved = False
    for tier, options in groupby(feasibility.options, key=lambda option: option.tier):
        for option in options:
            minimum = option.minimum
            if not option.pools or leaf.capability_gaps(minimum.charges):
                continue
            in_way = binding.past_guarantee(minimum)
            quota_is_reserved = bool(leaf.capability_gaps(minimum.charges, in_way.under_capabilities()))
            for cluster in option.pools:
                if to_beat and _preference_for(job, minimum.flavor, cluster) >= to_beat:
                    continue
                if not quota_is_reserved and (offer := _offer(state, minimum, cluster, in_way)):
                    offers.append((tier, offer))
                elif in_way and free is Reason.NO_ROOM and not reserved:
                    reserved = _offer(state, minimum, cluster, None) is not None
        if any(offer.timed_out_at == -math.inf for _, offer in offers):
            break
    if to_beat:
        offers = [(tier, offer) for tier, offer in offers if offer.timed_out_at == -math.inf]
    if not offers:
        return Reason.ROOM_RESERVED if reserved else free

    def rank(entry: tuple[int, _Offer]) -> tuple[object, ...]:
        tier, (timed_out_at, worth, nodes, plan) = entry
        return timed_out_at, tier, plan.cluster.preference(job), worth, nodes, plan.cluster.name

    possible = {offer.plan.cluster for _, offer in offers}
    return Choice(
        min(offers, key=rank)[1].plan, possible.union(free.possible if isinstance(free, Choice) else ())
    )


def is_guaranteed(leaf: Queue, minimum: Minimum) -> bool:
    """A guarantee is honoured at once, so a job that one covers evicts others before it waits for nodes."""
    return any(queue.covers(minimum.requests, minimum.flavor, minimum.charges) for queue in leaf.lineage)


def withdraw_one_with_free_room(
    state: EngineState, reservations: Reservations, fresh: Container[str]
) -> bool:
    """Withdraws the oldest claim that waits for nodes and could start now. Returns whether there was one.

    The jobs that are `fresh` from this cycle keep their claims, since they might only make the same again.
    """
    for claim in sorted(_might_start(state, fresh), key=lambda claim: claim.job.seq):
        job = claim.job
        with state.without(claim):
            free = budgeted()(allocate.choose)(state, job, _feasibility(state, job), reservations)
        awaited = _preference_for(job, claim.attempt.flavor, claim.cluster)
        if isinstance(free, Choice) and (_preference(job, free.plan) <= awaited or _is_doubtful(claim)):
            state.will_change(job)
            lifecycle.withdraw(state, claim, f"room has become free on {free.plan.cluster.name}")
            return True
    return False


def _is_doubtful(claim: Allocation) -> bool:
    cluster = claim.cluster
    assert cluster.pools
    timed_out = cluster.pools.awaited[claim].keys() & cluster.record.pool_timeouts.keys()
    return bool(timed_out) or not (cluster.connected or cluster.awaited)


def _feasibility(state: EngineState, job: Job) -> Feasibility:
    leaf, nodes = state.tree.leaf_of(job), state.pending.avoidance_of(job)
    return state.checker.feasibility(job.terms.gang, leaf, job.avoid, nodes=nodes)


def _might_start(state: EngineState, fresh: Container[str]) -> Iterator[Allocation]:
    """Yields the claims that fit counts do not rule out. Of like ones with no node yet, only the first."""
    for alike in state.provisioning.values():
        example = next(iter(alike))
        options = _feasibility(state, example.job).options
        holders = (
            [] if example.job.terms.gang.min_pods == 1 else [c for c in alike if c.booking and c.booking.pods]
        )
        yield from (c for c in holders if c.job.id not in fresh and _might_fit(state, options, c))
        if _might_fit(state, options, None):
            others = (c for c in alike if c.job.id not in fresh and not (c.booking and c.booking.pods))
            if first := min(others, key=lambda claim: claim.job.seq, default=None):
                yield first


def _might_fit(state: EngineState, options: list[StartOption], holder: Allocation | None) -> bool:
    """Whether there are enough free places, with those that the `holder` has booked already."""
    fit_counts = state.fit_counts
    own = np.zeros(len(fit_counts.fleet.clusters), np.int64)
    for option in options:
        if holder and holder.booking:
            # One of its pods of another shape may hold the room of many.
            pods = (
                len(holder.booking.pods) if len(option.minimum.needs) == 1 else holder.job.terms.gang.min_pods
            )
            own[fit_counts.fleet.index_of[holder.cluster]] = pods
        if (option.minimum.might_fit(fit_counts, lambda: fit_counts.now() + own) & option.anywhere).any():
            return True
    return False


def _preference(job: Job, plan: Plan) -> tuple[int, tuple[int, float]]:
    return _preference_for(job, plan.minimum.flavor, plan.cluster)


def _preference_for(job: Job, flavor: str, cluster: ClusterInfo) -> tuple[int, tuple[int, float]]:
    flavors = job.terms.gang.flavors
    return flavors.index(flavor) if flavor in flavors else 0, cluster.preference(job)


def _offer(
    state: EngineState, minimum: Minimum, cluster: ClusterInfo, in_way: Binding | None
) -> _Offer | None:
    """Returns the plan that adds the least to the cluster, from one pool if any one will do."""
    pools, room = cluster.pools, cluster.table.room
    assert pools
    grown, views = pools.grown, [pools.grown.table.view(shape) for shape, _ in minimum.needs]
    headroom = {
        pool.spec.name: pool.headroom
        for pool in cluster.open_pools(state.now)
        if (pool.headroom or pool.requested)
        and any(v.allowed[grown.future[pool.spec.name]].any() for v in views)
    }
    if not headroom:
        return None
    if in_way and (reserved := in_way.reserved_on(cluster)) is not None:
        room = np.maximum(room - reserved, 0)
        for name, nodes in in_way.reserved_in_pools(cluster).items():
            if name in headroom:
                headroom[name] = max(0, headroom[name] - nodes)
    timeouts = cluster.record.pool_timeouts
    preference = np.full(len(grown.table), _PRESENT)
    for name in headroom:
        tried = np.where(pools.by_name[name].is_requested, _REQUESTED, _NEW)
        preference[grown.future[name]] = tried + _TIMED_OUT * (name in timeouts)
    none_new, offers = dict.fromkeys(headroom, 0), []
    singly = [none_new | {name: nodes} for name, nodes in headroom.items() if nodes] or [none_new]
    for choices in (singly, [headroom] if len(singly) > 1 else []):
        for more in choices:
            placement = minimum.placer(grown).place(pools.room_with(room, more), preference)
            if isinstance(placement, Placement) and (offer := _as_offer(minimum, cluster, placement)):
                offers.append(offer)
        if offers:
            break
    return min(offers, key=lambda offer: offer[:3], default=None)


def _as_offer(minimum: Minimum, cluster: ClusterInfo, placement: Placement) -> _Offer | None:
    """Returns None if the placement needs no future node."""
    assert cluster.pools
    grown, timeouts = cluster.pools.grown, cluster.record.pool_timeouts
    is_used = np.zeros(len(grown.table), np.bool_)
    is_used[placement.nodes] = True
    if not (used := [name for name, nodes in grown.future.items() if is_used[nodes].any()]):
        return None
    unasked = np.concatenate([grown.future[name][~cluster.pools.by_name[name].is_requested] for name in used])
    new = unasked[is_used[unasked]]
    on_present = []
    for part in placement.parts:
        there = np.isin(part.nodes, grown.present)
        on_present.append(Part(part.set, grown.present.searchsorted(part.nodes[there]), part.pods[there]))
    return _Offer(
        timed_out_at=max(timeouts.get(name, -math.inf) for name in used),
        worth=float(grown.scorer.worth(grown.table.allocatable)[new].sum()),
        nodes=len(new),
        plan=Plan(cluster, minimum, placement._replace(parts=on_present), with_new_nodes=placement),
    )
