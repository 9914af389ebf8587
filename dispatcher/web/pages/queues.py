"""The page of the queue tree, which compares allocated with deserved, now and over time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from aiohttp import web

from dispatcher.model.fleet import QueueStatus, UserShare
from dispatcher.model.resources import CPU
from dispatcher.web.display.charts import chart_of
from dispatcher.web.display.ordering import natural_order, shown_resources
from dispatcher.web.display.room import left_out
from dispatcher.web.page_context import QUEUE_HISTORY, PageContext
from dispatcher.web.queue_history import SPANS

_PAGE_SIZE = 50
_USERS = 20  # for each queue


async def queues_page(context: PageContext) -> web.Response:
    leader, history, now = context.leader, context.request.app[QUEUE_HISTORY], context.leader.clock.now()
    with leader.reading() as state:
        queues, clusters = state.engine.queues(now), state.engine.clusters()
    await leader.committed()
    queues = list(map(context.caller.view_of_queue, queues))
    resources = shown_resources([*(q.demand for q in queues), *(c.capacity for c in clusters)]) or [CPU]
    in_demand = next((name for name in resources if any(q.demand[name] for q in queues)), resources[0])
    resource, resources = context.resource(resources, default=in_demand)
    span = context.choice("span", SPANS, default=next(iter(SPANS)))
    shown = context.slice(list(_depth_first(queues)), _PAGE_SIZE)
    series = {q.spec.name: history.series(q.spec.name, resource, span, now) for _, q in shown.items}
    return await context.page(
        "queues.html",
        queues=shown,
        charts={name: chart_of(values, now) for name, values in series.items() if values},
        users={q.spec.name: _largest_first(q.users, resource)[:_USERS] for _, q in shown.items},
        resources=resources,
        resource=resource,
        left_out=left_out(clusters),
        spans=SPANS,
        span=span,
        largest=max(max(q.allocated[resource], q.deserved[resource]) for q in queues),
    )


def _largest_first(users: Sequence[UserShare], resource: str) -> list[UserShare]:
    return sorted(users, key=lambda user: (-user.allocated[resource], -user.demand[resource], user.user))


def _depth_first(queues: Sequence[QueueStatus]) -> Iterator[tuple[int, QueueStatus]]:
    """Yields each queue with its depth, followed by its children in order of name."""
    children = defaultdict(list)
    for queue in sorted(queues, key=lambda queue: natural_order(queue.spec.name), reverse=True):
        children[queue.spec.parent].append(queue)
    ahead = [(0, queue) for queue in children[""]]
    while ahead:
        depth, queue = ahead.pop()
        yield depth, queue
        ahead += [(depth + 1, child) for child in children[queue.spec.name]]
