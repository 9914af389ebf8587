"""Watches the metadata of every kind that can be adopted, and names the objects that may need attention."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple, NoReturn

from agent.kubernetes.adoption import holds, statuses
from agent.kubernetes.adoption.holds import GroupKind
from agent.kubernetes.api.informer import Informer
from agent.kubernetes.api.resources import ApiResource
from agent.kubernetes.cache.cluster import ClusterCache
from dispatcher.formats.manifests.adopted import queue_label
from dispatcher.formats.manifests.kinds import group_of
from dispatcher.formats.manifests.options import QUEUE_LABELS
from dispatcher.formats.parsing.raw import Json

_NEW_KINDS_SECONDS = 1.0


class Place(NamedTuple):
    """Where an object is. One that is deleted and created again has the same place, but another UID."""

    kind: GroupKind
    namespace: str
    name: str


class Seen(NamedTuple):
    created: str
    place: Place
    version: str
    labelled: Json  # An object with nothing but its queue label.
    ours: bool  # It has our label or annotations, so it needs an answer even if no queue adopts it.


class Watcher:
    def __init__(
        self, cache: ClusterCache, job_namespaces: Collection[str], on_change: Callable[[Seen], None]
    ) -> None:
        self.resources: dict[GroupKind, ApiResource] = {}
        self._cache = cache
        self._namespaces = sorted(job_namespaces) or [""]
        self._on_change = on_change
        self._informers: dict[GroupKind, dict[asyncio.Task[NoReturn], Informer[Seen]]] = {}

    def all(self) -> list[Seen]:
        """The oldest is first."""
        informers = (informer for of_kind in self._informers.values() for informer in of_kind.values())
        return sorted((seen for each in informers for seen in each.items.values()), key=lambda seen: seen[:2])

    async def run(self) -> NoReturn:
        """Follows the kinds that the cluster serves, each in the version that it prefers."""
        try:
            while True:
                served = reversed(self._cache.served.values())
                for kind, resource in {(group_of(r.api_version), r.kind): r for r in served}.items():
                    if kind in holds.HOLDS and self.resources.get(kind) != resource:
                        self._watch(kind, resource)
                await asyncio.sleep(_NEW_KINDS_SECONDS)
        finally:
            for of_kind in self._informers.values():
                for task in of_kind:
                    task.cancel()

    def _watch(self, kind: GroupKind, resource: ApiResource) -> None:
        for task in self._informers.get(kind, ()):
            task.cancel()
        self.resources[kind], self._informers[kind] = resource, {}
        for namespace in self._namespaces:
            informer = Informer(
                resource, partial(_trim, kind), self._changed, namespace=namespace, metadata_only=True
            )
            self._informers[kind][asyncio.create_task(informer.run(self._cache.client, lambda: None))] = (
                informer
            )

    def _changed(self, old: Seen | None, new: Seen | None) -> None:
        if seen := new or old:
            self._on_change(seen)


def _trim(kind: GroupKind, obj: Json) -> Seen | None:
    metadata = obj["metadata"]
    if statuses.shows_ending(obj) or not (
        statuses.noted(obj, statuses.JOB_ID) or holds.is_candidate(kind, obj)
    ):
        return None
    return Seen(
        created=metadata["creationTimestamp"],
        place=Place(kind, metadata["namespace"], metadata["name"]),
        version=metadata["resourceVersion"],
        labelled={"metadata": {"labels": {QUEUE_LABELS[0]: queue_label(obj)}}},
        ours=QUEUE_LABELS[0] in metadata.get("labels", ())
        or statuses.STATE in metadata.get("annotations", ()),
    )
