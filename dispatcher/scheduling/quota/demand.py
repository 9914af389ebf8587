"""What a queue asks of its parent: the requests of its jobs or children, cut to its capabilities."""

from __future__ import annotations

from collections import Counter

from dispatcher.model.resources import Amounts
from dispatcher.scheduling.quota.charges import JOBS, resource_of
from dispatcher.scheduling.quota.queue import Queue


def add_to(account: Counter[str], amounts: Amounts, times: int) -> None:
    for name, amount in amounts.items():
        if total := account.get(name, 0) + amount * times:
            account[name] = total
        else:
            account.pop(name, None)


def refresh_demand(queue: Queue) -> None:
    """Replaces `queue.demand` only if it has changed, and then updates what the parent is asked for."""
    most, asked = queue.capability, dict(queue.asked)
    if most and (jobs := asked.get(JOBS, 0)) > most.get(JOBS, jobs):
        # Only some of its jobs can run at once, so it asks for that many jobs of average size.
        for key, amount in asked.items():
            at_once = -(-amount * most[JOBS] // jobs)
            asked[key] = min(amount, max(at_once, queue.allocated[key], queue.guarantee[key]))
    demand = asked
    if most:  # A capability of all flavors together also limits what the queue can ask of each one.
        limited = {key: min(n, most.get(key, n), most.get(resource_of(key), n)) for key, n in asked.items()}
        demand = {key: amount for key, amount in limited.items() if amount}
    if JOBS in demand and not queue.counts_jobs:
        del demand[JOBS]
    if queue.parent and demand != queue.demand:
        add_to(queue.parent.asked, queue.demand, -1)
        add_to(queue.parent.asked, demand, 1)
        queue.demand = demand
