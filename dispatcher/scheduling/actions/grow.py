"""Adds pods above the minimum to elastic gangs, from the room that no waiting job could use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection

import numpy as np

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.states import PodState
from dispatcher.model.wording import counted
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.cache.cluster_info import Run
from dispatcher.scheduling.placement.gang_placer import Layout, Placement
from dispatcher.scheduling.placement.node_table import Ints
from dispatcher.scheduling.placement.pod_ranks import ranked_in_set_order, with_more_pods
from dispatcher.scheduling.quota.queue_order import Order
from dispatcher.scheduling.quota.queue_tree import Queue
from dispatcher.scheduling.state.engine_state import State

_STEP = 16  # while queues compete, a gang grows by this fraction at a turn, so large ones take few turns


def grow(state: State, reservations: Reservations, unsent: Collection[Run]) -> bool:
    """`unsent` are the runs that started in this cycle. Returns whether any pod was added."""
    lines: dict[Queue, list[Run]] = {}  # last first
    for run in sorted(state.below_whole, key=lambda run: (run.job.priority, -run.job.seq)):
        if run.site.usable:
            lines.setdefault(state.tree[run.job.queue], []).append(run)
    order = Order(state.tree, state.now, lines)
    sizes: dict[Run, int] = {}
    while order:
        leaf = order.first()
        run = lines[leaf][-1]
        size = len(run.attempt.pods)
        if _add_pods(state, run, reservations, None if order.leaves == 1 else 1 + len(run.booked) // _STEP):
            sizes.setdefault(run, size)
        else:
            lines[leaf].pop()
            if not lines[leaf]:
                order.drop(leaf)
    for run, size in sizes.items():
        added = run.attempt.pods[size:]
        message = (
            f"{counted(len(added), 'more pod')}; it has {len(run.booked)} of {sum(run.job.terms.gang.whole)}"
        )
        nodes = Counter(pod.node for pod in added)
        state.audit(DecisionKind.GROW, run.job, message=message, requests=run.requests(added), nodes=nodes)
        if run in unsent:
            run.attempt.pods = ranked_in_set_order(run.attempt.pods, run.job.terms.gang)
    return bool(sizes)


def _add_pods(state: State, run: Run, reservations: Reservations, most: int | None) -> bool:
    """Adds pods of the set of highest priority that has room for any."""
    job, site = run.job, run.site
    gang, leaf, ends = job.terms.gang, state.tree[job.queue], run.ends_by
    live = Counter(pod.set for pod in run.attempt.pods if pod.state is not PodState.GONE)
    for index, pods in sorted(enumerate(gang.sets), key=lambda entry: -entry[1].priority):
        view = site.table.view(pods.shape)
        if live[pods.name] == pods.count or not site.table.copies_in_room(view):
            continue
        room = _room_for(run, reservations.kept_on(site, job, ends))
        count = min(pods.count - live[pods.name], most or pods.count, int(view.copies(room).sum()))
        requests = pods.shape.requests
        lacks = leaf.lacks(requests * count, reservations.kept_under_capabilities(job, ends))
        count += min(
            (-n // requests[name] for under in lacks.values() for name, n in under.items()), default=0
        )
        if count > 0:
            counts = tuple(count if other == index else 0 for other in range(len(gang.sets)))
            placement = Layout(site.table, site.packer, gang, counts).place(room)
            assert isinstance(placement, Placement)
            state.will_change(job)
            run.attempt.pods = with_more_pods(run.attempt.pods, gang, placement, site.table, state.now)
            state.book(run)
            return True
    return False


def _room_for(run: Run, kept: Ints | None) -> Ints:
    table, label = run.site.table, run.job.terms.gang.same_domain
    room: Ints = table.room if kept is None else np.maximum(table.room - kept, 0)
    if label:
        domains = table.domains(label)
        ours = domains[run.booking.nodes[0]] if run.booking and run.booking.pods else 0
        room = room * ((domains == ours) & (domains > 0))
    return room
