"""The cluster's offers: the names of the kinds, namespaces and objects that jobs may depend on."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from itertools import product

from agent.kubernetes.api import labels
from agent.kubernetes.api.informer import Informer
from agent.kubernetes.api.resources import (
    CONFIG_MAPS,
    NAMESPACES,
    SECRETS,
    VOLUME_CLAIMS,
    VOLUMES,
    ApiResource,
    ServedKinds,
)
from agent.kubernetes.cache.runtimes import RuntimeCache
from dispatcher.formats.manifests import needs
from dispatcher.formats.parsing.raw import Field, Json
from dispatcher.formats.pods import node_affinity
from dispatcher.model.volumes import volume_offer

# A job's own objects are deleted when it ends, so they are not offered to other jobs.
_NOT_OURS = {"labelSelector": f"!{labels.ATTEMPT},!{labels.RECORDS}"}


class OfferCache:
    def __init__(self, job_namespaces: Collection[str], on_change: Callable[[], None]) -> None:
        self._job_namespaces = job_namespaces
        self.runtimes = RuntimeCache(job_namespaces, on_change)
        places = [(NAMESPACES, ""), *product((VOLUME_CLAIMS, SECRETS, CONFIG_MAPS), job_namespaces or [""])]
        self.informers = [
            Informer(
                resource,
                partial(self._offer, resource),
                lambda *_: on_change(),
                _NOT_OURS,
                namespace=namespace,
                metadata_only=True,
            )
            for resource, namespace in places
        ]
        self.informers.append(Informer(VOLUMES, self._volume_offer, lambda *_: on_change()))

    def names(self, served: ServedKinds) -> frozenset[str]:
        kinds = frozenset(needs.served_kind(*key) for key in served)
        return kinds.union(self.runtimes.offers(), *(informer.items.values() for informer in self.informers))

    def has_namespace(self, name: str) -> bool:
        return ("", name) in self.informers[0].items

    def lacks_namespace(self, name: str) -> bool:
        """Whether it is known to be gone or going."""
        return self.informers[0].current and not self.has_namespace(name)

    def _volume_offer(self, volume: Json) -> str | None:
        """Says which nodes can reach a bound volume, unless all can."""
        claim, required = (Field(volume).at(f"spec.{path}") for path in ("claimRef", "nodeAffinity.required"))
        namespace = claim["namespace"].text()
        for_jobs = not self._job_namespaces or namespace in self._job_namespaces
        if not (required and for_jobs and volume.get("status", {}).get("phase") == "Bound"):
            return None
        name = needs.existing_object(VOLUME_CLAIMS.kind, namespace, claim["name"].text())
        return volume_offer(name, node_affinity(required))

    def _offer(self, resource: ApiResource, obj: Json) -> str | None:
        metadata = obj["metadata"]
        if "deletionTimestamp" in metadata:
            return None
        if resource is not NAMESPACES:
            return needs.existing_object(
                kind=resource.kind, namespace=metadata["namespace"], name=metadata["name"]
            )
        for_jobs = not self._job_namespaces or metadata["name"] in self._job_namespaces
        return needs.existing_namespace(metadata["name"]) if for_jobs else None
