"""Runs all of the agent's informers, and publishes the nodes and offers to the cluster's view."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from agent.kubernetes.api import labels
from agent.kubernetes.api.client import ApiClient, Unavailable
from agent.kubernetes.api.informer import Informer
from agent.kubernetes.api.resources import NODES, PODS, ApiResource, ServedKinds, discover
from agent.kubernetes.cache.admission import TolerationProbe
from agent.kubernetes.cache.devices import DeviceCache
from agent.kubernetes.cache.events import EventCache
from agent.kubernetes.cache.nodes import Bookings, NodeCache, trim_node
from agent.kubernetes.cache.offers import OfferCache
from agent.kubernetes.cache.pods import LivePod, trim_pod
from agent.view import ClusterView
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.errors import Refusal
from dispatcher.model.nodes import Node

log = logging.getLogger(__name__)

_DISCOVERY_SECONDS = 3.0
_OFFERS_SECONDS = 0.25  # Offers are sent in full each time, so changes are batched for this long.


@dataclass(frozen=True, slots=True)
class Listeners:
    bookings: Bookings
    attempt_changed: Callable[[str], None]  # Gets the attempt label of a pod or an object that has changed.
    node_changed: Callable[[str], None]
    pod_gone: Callable[[LivePod], None]  # Gets the last copy of a pod that had an attempt's label.


class ClusterCache:
    def __init__(
        self, client: ApiClient, view: ClusterView, listeners: Listeners, job_namespaces: Collection[str]
    ) -> None:
        """If `job_namespaces` is empty, jobs may use any namespace."""
        self.client = client
        self.events = EventCache(client, job_namespaces)
        self.served: ServedKinds = {}
        self.visible = asyncio.Event()
        self._view = view
        self._probe = TolerationProbe(client, job_namespaces)
        self._namespaced = bool(job_namespaces)
        self._listeners = listeners
        self._offers_changed = asyncio.Event()
        self._devices = DeviceCache(job_namespaces, self._devices_changed, self._offers_changed.set)
        self.nodes = NodeCache(listeners.bookings, self._devices)
        self.offers = OfferCache(job_namespaces, self._offers_changed.set)
        # The first report waits for these too, unless they are forbidden.
        self._others: list[Informer[Any]] = [*self.offers.informers, *self.events.informers]
        self._essential: list[Informer[Any]] = [
            Informer(NODES, trim_node, self._node_changed),
            Informer(PODS, trim_pod, self._pod_changed),
        ]
        self._object_informers: dict[tuple[ApiResource, str], Informer[Json]] = {}
        self._labelled: dict[str, dict[str, LivePod]] = {}  # Keyed by attempt label, and then by UID.
        self._discovery_problem: Exception | None = None
        self._health_changed = asyncio.Event()
        self._publishing = False
        self._tasks: list[asyncio.Task[NoReturn]] = []

    async def open(self) -> None:
        """Returns once everything has been listed, or raises an error that retrying cannot cure.

        A forbidden job namespace is only logged, because namespaces and their role bindings come and go.
        """
        others = self._others
        for informer in (*self._essential, *others):
            self._spawn(informer.run(self.client, self._update_health))
        self._spawn(self._keep_discovering())
        while not (
            self.visible.is_set()
            and self.offers.runtimes.tried
            and all(each.current or each.forbidden for each in others)
        ):
            self._health_changed.clear()
            await self._health_changed.wait()
            if isinstance(self._discovery_problem, Refusal):
                raise self._discovery_problem
            for informer in self._essential:
                if informer.problem and informer.forbidden:
                    raise informer.problem
        with suppress(Unavailable):  # It is asked again with each discovery.
            await self._follow_admission()

    def start_publishing(self) -> None:
        self._publishing = True
        self._publish_nodes(self.nodes.by_name)
        self._publish_offers()
        self._spawn(self._keep_publishing_offers())

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def pods_of(self, label: str) -> Iterable[LivePod]:
        return self._labelled.get(label, {}).values()

    def recount(self, label: str) -> None:
        """Republishes an attempt's nodes when its booking is gained, lost or first known in size."""
        self._publish_nodes({pod.node for pod in self.pods_of(label)})

    def informer_for(self, resource: ApiResource, namespace: str) -> Informer[Json]:
        """Returns the informer of our objects of one kind, starting it when a job first uses the kind."""
        key = resource, namespace if self._namespaced else ""
        if key not in self._object_informers:
            trim, ours = partial(trim_object, resource), {"labelSelector": labels.ATTEMPT}
            self._object_informers[key] = Informer(
                resource, trim, self._object_changed, ours, namespace=key[1]
            )
            self._spawn(self._object_informers[key].run(self.client, lambda: None))
        return self._object_informers[key]

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if node := new or old:
            self.nodes.put(node.name, new)
            self._publish_nodes([node.name])

    def _devices_changed(self, nodes: Iterable[str]) -> None:
        self.nodes.refresh(nodes)
        self._publish_nodes(nodes)

    def _publish_offers(self) -> None:
        self._view.set_offers(self.offers.names(self.served) | self._devices.offers)

    def _pod_changed(self, old: LivePod | None, new: LivePod | None) -> None:
        self.nodes.move_pod(old, new)
        if old and old.attempt:
            del self._labelled[old.attempt][old.uid]
            if not self._labelled[old.attempt]:
                del self._labelled[old.attempt]
            if new is None:
                self._listeners.pod_gone(old)
            self._listeners.attempt_changed(old.attempt)
        if new and new.attempt:
            self._labelled.setdefault(new.attempt, {})[new.uid] = new
            self._listeners.attempt_changed(new.attempt)
        self._publish_nodes({pod.node for pod in (old, new) if pod})

    def _object_changed(self, old: Json | None, new: Json | None) -> None:
        for obj in filter(None, (old, new)):
            self._listeners.attempt_changed(labels.label(obj, labels.ATTEMPT))

    def _publish_nodes(self, names: Iterable[str]) -> None:
        for name in names if self._publishing else ():
            node = self.nodes.with_use(name)
            if node == self._view.nodes.get(name):
                continue
            if node:
                self._view.set_node(node)
            else:
                self._view.remove_node(name)
            self._listeners.node_changed(name)

    async def _keep_publishing_offers(self) -> NoReturn:
        while True:
            await self._offers_changed.wait()
            self._offers_changed.clear()
            self._publish_offers()
            await asyncio.sleep(_OFFERS_SECONDS)

    async def _keep_discovering(self) -> NoReturn:
        """Polls discovery, which also detects a server that has died without closing the watches."""
        while True:
            try:
                served, self._discovery_problem = await discover(self.client), None
                if served != self.served:
                    self.served = served
                    for informer in self.offers.runtimes.new_informers(served):
                        self._spawn(informer.run(self.client, self._update_health))
                    for informer in self._devices.new_informers(served):
                        self._others.append(informer)
                        self._spawn(informer.run(self.client, self._update_health))
                    self._offers_changed.set()
                if self._publishing:
                    await self._follow_admission()
            except Exception as error:
                self._discovery_problem = error
            self._update_health()
            await asyncio.sleep(_DISCOVERY_SECONDS)

    async def _follow_admission(self) -> None:
        """Only a cluster with a taint that is named after a resource is ever probed."""
        if self.nodes.tainted_by_resource:
            self._publish_nodes(self.nodes.set_tolerated(await self._probe.adds_tolerations()))

    def _update_health(self) -> None:
        problem = next(filter(None, (self._discovery_problem, *(i.problem for i in self._essential))), None)
        visible = not problem and bool(self.served) and all(informer.current for informer in self._essential)
        if self._publishing and visible and not self._view.visible:
            log.info("the cluster can be seen again")
        elif self._publishing and not visible and self._view.visible:
            log.warning("silent until the cluster can be seen again: %s", problem)
        (self.visible.set if visible else self.visible.clear)()
        self._view.set_visible(visible)
        self._health_changed.set()

    def _spawn(self, work: Coroutine[None, None, NoReturn]) -> None:
        self._tasks.append(asyncio.create_task(work))


def trim_object(resource: ApiResource, obj: Json) -> Json:
    """Keeps only the fields that are needed to tell whether the object has finished."""
    whole = obj["metadata"]
    metadata = {key: whole[key] for key in ("name", "uid", "deletionTimestamp") if key in whole}
    metadata["labels"] = {labels.ATTEMPT: labels.label(obj, labels.ATTEMPT)}
    return {"kind": resource.kind, "metadata": metadata, "status": obj.get("status")}
