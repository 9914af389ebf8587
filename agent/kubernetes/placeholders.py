"""Asks the cluster's autoscaler for nodes, and keeps it from removing those that came early.

Cluster Autoscaler and Karpenter add nodes only for pods that the scheduler has marked unschedulable. Neither
counts a gated pod, and a pod that is pinned to a host fits no new node, so jobs' own pods cannot ask. Two
kinds of placeholder pod do it for them:

- A *request* needs a whole node of a pool. There is one for each node that is wanted. It has the
  default priority, since Cluster Autoscaler adds no node for a pod below its cutoff.
- A *marker* asks for nothing, and takes a request's place as soon as that is bound. It leaves the room to
  jobs, keeps other requests off the node by their anti-affinity, and keeps the node from being removed.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count, islice
from typing import NoReturn

from agent.concurrency import race, wait_for_event
from agent.kubernetes.api import labels
from agent.kubernetes.api.client import ApiClient, ApiError, Unavailable
from agent.kubernetes.api.informer import Informer
from agent.kubernetes.api.resources import PODS
from agent.kubernetes.placeholder_pods import Placeholder, PlaceholderPods, trim_placeholder
from agent.view import ClusterView
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.pools import NodeRequest

log = logging.getLogger(__name__)

SETTLING_SECONDS = 2.0  # The dispatcher gets this long to take a node, before another is asked for.
PATIENCE_SECONDS = 600.0  # After this long without the dispatcher, nothing is asked for or kept any more.
_TICK_SECONDS = 1.0
_MOST_AT_ONCE = 64  # New requests are made in rounds, so that a bound one never waits long for its marker.


@dataclass(slots=True)
class _Progress:
    """What has happened since a pool was first asked for nodes."""

    # The nodes that are no answer to a request, since they were there before or have been given to a job.
    spent: set[str]
    bound_at: dict[str, float] = field(default_factory=dict)  # When a request was bound to each node.

    def answers(self, now: float) -> int:
        """How many nodes have come that the dispatcher may yet take. No more are asked for in their place."""
        return sum(
            node not in self.spent or now < at + SETTLING_SECONDS for node, at in self.bound_at.items()
        )


class Placeholders:
    def __init__(self, client: ApiClient, view: ClusterView, pods: PlaceholderPods) -> None:
        self._client = client
        self._view = view
        self._pods = pods
        self._changed = asyncio.Event()
        self._informer = Informer(
            PODS,
            trim_placeholder,
            lambda *_: self._changed.set(),
            {"labelSelector": f"{labels.PLACEHOLDER}={pods.owner}"},
            namespace=pods.namespace,
        )
        self._wanted: dict[str, NodeRequest] | None = None  # by pool; None until the dispatcher has said
        self._progress: dict[str, _Progress] = {}
        self._unconfirmed_since: float | None = time.monotonic()

    def request(self, requests: Sequence[NodeRequest]) -> None:
        self._wanted, self._unconfirmed_since = {each.pool: each for each in requests}, None
        self._progress = {
            each.pool: self._progress.get(each.pool) or _Progress(set(self._view.nodes))
            for each in requests
            if each.nodes
        }
        self.note_booked(node for each in requests for node in each.kept)
        self._changed.set()

    def note_booked(self, nodes: Iterable[str]) -> None:
        booked = set(nodes) if self._progress else ()
        for progress in self._progress.values():
            progress.spent.update(booked)

    def doubt(self) -> None:
        """The dispatcher is out of reach. What exists stays for a while, and no more is asked for."""
        self._unconfirmed_since = self._unconfirmed_since or time.monotonic()

    async def run(self) -> None:
        await race(self._informer.run(self._client, self._changed.set), self._keep_reconciling())

    async def _keep_reconciling(self) -> NoReturn:
        said = ""
        while True:
            await wait_for_event(self._changed, _TICK_SECONDS)
            self._changed.clear()
            try:
                await self._reconcile()
                said = ""
            except (ApiError, Unavailable) as error:
                if not said:
                    log.warning("cannot ask for nodes, and still trying: %s", said := str(error))
                await asyncio.sleep(_TICK_SECONDS)

    async def _reconcile(self) -> None:
        now, since = time.monotonic(), self._unconfirmed_since
        if since is not None and now > since + PATIENCE_SECONDS:
            self._wanted, self._progress = {}, {}
        if self._wanted is None or not self._informer.current:
            return
        wanted, pods = self._wanted, list(self._informer.items.values())
        markers = {pod.node for pod in pods if pod.is_marker and not pod.finished}
        bound = [pod for pod in pods if pod.node and not pod.is_marker]
        pending = _still_wanted([pod for pod in pods if not pod.node and not pod.finished], wanted)
        for pod in bound:
            if progress := self._progress.get(pod.pool):
                progress.bound_at.setdefault(pod.node, now)
        kept = {node: pool for pool, request in wanted.items() for node in request.kept}
        marked = {node: pool for pool, progress in self._progress.items() for node in progress.bound_at}
        marked |= {pod.node: pod.pool for pod in pods if pod.is_marker and pod.pool in self._progress} | kept
        marked = {node: pool for node, pool in marked.items() if node in self._view.nodes}
        staying = {pod.name for some in pending.values() for pod in some}
        try:
            await _all(
                self._create(self._pods.marker(marked[node], node)) for node in marked.keys() - markers
            )
        finally:  # A bound request holds the room of a job, so it goes even if its marker cannot be made.
            await _all(self._delete(pod) for pod in pods if not pod.is_marker and pod.name not in staying)
        await _all(self._delete(p) for p in pods if p.is_marker and (p.finished or p.node not in marked))
        if since is None and self._wanted is wanted:
            await self._add_requests(wanted, pending, {pod.name for pod in pods}, now)

    async def _add_requests(
        self,
        wanted: dict[str, NodeRequest],
        pending: dict[str, list[Placeholder]],
        taken: set[str],
        now: float,
    ) -> None:
        # Each takes the lowest free name, so that one which the informer has yet to show is not made twice.
        new = []
        for pool, progress in self._progress.items():
            missing = wanted[pool].nodes - len(pending.get(pool, ())) - progress.answers(now)
            names = (name for n in count() if (name := self._pods.request_name(pool, n)) not in taken)
            new += [
                self._pods.request(wanted[pool], n)
                for n in islice(names, max(0, min(missing, _MOST_AT_ONCE)))
            ]
        await _all(map(self._create, new))

    async def _create(self, pod: Json) -> None:
        try:
            await self._client.create(PODS.path(self._pods.namespace), pod)
        except ApiError as error:
            if error.code != 409:
                raise

    async def _delete(self, pod: Placeholder) -> None:
        await self._client.delete(PODS.path(self._pods.namespace, pod.name), pod.uid, gracePeriodSeconds=0)


def _still_wanted(pending: list[Placeholder], wanted: dict[str, NodeRequest]) -> dict[str, list[Placeholder]]:
    """Returns, by pool, the unbound requests that would get a suitable node, but no more than are wanted."""
    by_pool: dict[str, list[Placeholder]] = {}
    for pod in pending:
        request, others = wanted.get(pod.pool), by_pool.setdefault(pod.pool, [])
        if request and len(others) < request.nodes and pod.serves(request):
            others.append(pod)
    return by_pool


async def _all(calls: Iterable[Awaitable[None]]) -> None:
    """Lets every call end, and then raises the first error."""
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
