"""Watches the runtimes of Kubeflow's Trainer, from which the dispatcher works out a TrainJob's pods."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain

from agent.kubernetes.api import labels
from agent.kubernetes.api.informer import Informer
from agent.kubernetes.api.resources import ApiResource, ServedKinds
from dispatcher.formats.manifests.operators.trainer import API_VERSION, CLUSTER_RUNTIME, RUNTIME
from dispatcher.formats.manifests.runtimes import runtime_offers

_Offers = tuple[str, ...]


class RuntimeCache:
    def __init__(self, job_namespaces: Collection[str], on_change: Callable[[], None]) -> None:
        self._job_namespaces = job_namespaces
        self._on_change = on_change
        self._informers: dict[ApiResource, list[Informer[_Offers]]] = {}

    def new_informers(self, served: ServedKinds) -> Iterator[Informer[_Offers]]:
        """Yields the informers to start. Most clusters have no Trainer, but one may be installed later."""
        for kind in (CLUSTER_RUNTIME, RUNTIME):
            if (resource := served.get((API_VERSION, kind))) and resource not in self._informers:
                self._informers[resource] = [
                    Informer(
                        resource,
                        partial(runtime_offers, kind),
                        lambda *_: self._on_change(),
                        {"labelSelector": f"!{labels.ATTEMPT}"},
                        namespace=namespace,
                    )
                    for namespace in (resource.namespaced and self._job_namespaces) or [""]
                ]
                yield from self._informers[resource]

    @property
    def tried(self) -> bool:
        """Whether every list has been read or has failed. Other jobs must not wait for a broken Trainer."""
        return all(each.current or each.problem for each in chain(*self._informers.values()))

    def offers(self) -> frozenset[str]:
        informers = chain(*self._informers.values())
        return frozenset(offer for each in informers for offers in each.items.values() for offer in offers)
