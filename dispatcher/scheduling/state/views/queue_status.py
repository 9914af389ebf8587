"""The queues' accounts as users are shown them."""

from __future__ import annotations

from collections import Counter

from dispatcher.model.fleet import FlavorShare, QueueStatus, UserShare
from dispatcher.model.resources import Resources
from dispatcher.model.states import AttemptState
from dispatcher.scheduling.quota.charges import by_flavor, totals
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.state.engine_state import EngineState


def queue_statuses(state: EngineState, now: float) -> list[QueueStatus]:
    tree = state.tree
    tree.refresh_shares()
    running: Counter[Queue] = Counter()
    started = Counter(
        each.account.queue
        for each in state.allocation_of.values()
        if each.account and each.attempt.state is not AttemptState.CLAIMING
    )
    for leaf, jobs in started.items():
        running.update(dict.fromkeys(leaf.lineage, jobs))

    def person(leaf: Queue) -> UserShare:
        return UserShare(
            user=leaf.user,
            demand=Resources(totals(leaf.demand)),
            deserved=Resources(totals(leaf.deserved)),
            allocated=Resources(totals(leaf.allocated)),
            usage=tree.usage(leaf, now),
            waiting=leaf.jobs - running[leaf],
            running=running[leaf],
            flavors=_flavors(leaf),
        )

    return [
        QueueStatus(
            spec=queue.spec,
            demand=Resources(totals(queue.demand)),
            deserved=Resources(totals(queue.deserved)),
            allocated=Resources(totals(queue.allocated)),
            booked=Resources(totals(queue.booked)),
            usage=tree.usage(queue, now),
            waiting=queue.live_jobs - running[queue],
            running=running[queue],
            flavors=_flavors(queue),
            users=tuple(person(child) for child in queue.children if child.owner and child.jobs),
        )
        for queue in tree.defined()
    ]


def _flavors(queue: Queue) -> dict[str, FlavorShare]:
    demand, deserved, allocated = map(by_flavor, (queue.demand, queue.deserved, queue.allocated))
    return {
        flavor: FlavorShare(
            demand=Resources(demand.get(flavor)),
            deserved=Resources(deserved.get(flavor)),
            allocated=Resources(allocated.get(flavor)),
        )
        for flavor in sorted({*demand, *allocated, *queue.spec.flavors})
    }
