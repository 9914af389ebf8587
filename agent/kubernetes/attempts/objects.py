"""Creates, reads and deletes one attempt's objects, and never another owner's."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from itertools import islice, product
from typing import TypeVar

from agent.kubernetes.api import labels
from agent.kubernetes.api.client import METADATA, METADATA_LIST, WHOLE, ApiError
from agent.kubernetes.api.refusals import OVER_LIMIT, Refused, classify
from agent.kubernetes.api.resources import PODS, ApiResource
from agent.kubernetes.attempts.adopted_pod import AdoptedPod
from agent.kubernetes.attempts.limits import with_limits
from agent.kubernetes.cache.cluster import ClusterCache, trim_object
from agent.kubernetes.cache.pods import LivePod, trim_pod
from agent.kubernetes.records.attempt_record import OwnedObject
from dispatcher.formats.manifests.kinds import find_kind
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.states import Reason

_Item = TypeVar("_Item")

_AT_ONCE = 16
_OUTDATED = {"volcano.sh/job-version": "-1"}


async def for_each(
    items: Iterable[_Item], act: Callable[[_Item], Awaitable[object]], until: Callable[[], bool] = bool
) -> None:
    """Acts on the items in small batches, so that a large job leaves API capacity for others.

    An error is raised only after every call of its batch has finished.
    """
    rest = iter(items)
    while not until() and (batch := list(islice(rest, _AT_ONCE))):
        for result in await asyncio.gather(*map(act, batch), return_exceptions=True):
            if isinstance(result, BaseException):
                raise result


class Objects:
    def __init__(self, cache: ClusterCache, label: str) -> None:
        self._cache = cache
        self._client = cache.client
        self._label = label
        self.adopted_pod = AdoptedPod(cache.client, label)
        self._removed: set[str] = set()  # The paths of the objects that are known to be gone.
        # The UIDs of pods already deleted, which the watch may not show yet.
        self._deleted_pods: set[str] = set()

    async def create(self, resource: ApiResource, body: Json) -> str:
        """Creates the object and returns its UID. It also succeeds if an earlier call created it."""
        namespace, name = body["metadata"]["namespace"], body["metadata"]["name"]
        try:
            return str((await self._client.create(resource.path(namespace), body))["metadata"]["uid"])
        except ApiError as error:
            if (
                resource == PODS
                and OVER_LIMIT.search(str(error))
                and (raised := with_limits(body, str(error)))
            ):
                return await self.create(resource, raised)
            failure = classify(error, resource, name)
            # The server checks quotas before names, so a 403 may hide that the object exists already and is
            # ours.
            if error.code not in (403, 409):
                raise failure from None
            taken = error.status.get("reason") == "AlreadyExists"
        existing = await self._find(OwnedObject(resource=resource, namespace=namespace, name=name), METADATA)
        if existing and labels.label(existing, labels.ATTEMPT) == self._label:
            return str(existing["metadata"]["uid"])
        if taken:
            place = f" in the namespace {namespace}" if resource.namespaced else ""
            raise Refused(Reason.UNSUITABLE, f"the name of {resource.kind} {name} is in use{place}")
        raise failure

    async def state(self, owned: OwnedObject) -> Json | None:
        """Returns None if the object is deleted, which the server must confirm as the watch may lag."""
        live = self._cache.informer_for(owned.resource, owned.namespace).items.get(
            (owned.namespace, owned.name)
        )
        if not (live and live["metadata"]["uid"] == owned.uid and self.is_watched(owned)):
            whole = await self._find(owned, WHOLE)
            live = whole and trim_object(owned.resource, whole)
        if live and live["metadata"]["uid"] == owned.uid and "deletionTimestamp" not in live["metadata"]:
            return live
        return None

    def is_watched(self, owned: OwnedObject) -> bool:
        return self._cache.informer_for(owned.resource, owned.namespace).current

    async def list_pods(self, namespaces: Collection[str]) -> list[LivePod]:
        """Lists the attempt's pods from the server, bypassing the cache."""
        return [
            pod
            for namespace in namespaces
            async for page in self._client.pages(PODS.path(namespace), WHOLE, self._selector)
            for pod in map(trim_pod, page["items"])
            if pod
        ]

    async def search(self, namespaces: Collection[str]) -> tuple[OwnedObject, ...]:
        """Finds the objects of an attempt whose record is lost, among the kinds that we support."""
        known = {
            (kind.group, kind.name): (resource, kind.slots is not None)
            for resource in self._cache.served.values()
            if resource != PODS and (kind := find_kind(resource.api_version, resource.kind))
        }
        found = []
        for (resource, has_pods), namespace in product(known.values(), namespaces):
            try:
                async for page in self._client.pages(resource.path(namespace), METADATA_LIST, self._selector):
                    for metadata in (obj["metadata"] for obj in page["items"]):
                        found.append(
                            OwnedObject(
                                resource=resource,
                                namespace=namespace,
                                name=metadata["name"],
                                has_pods=has_pods,
                                uid=metadata["uid"],
                            )
                        )
            except ApiError as error:
                # The agent cannot have created an object of a kind that it may not list.
                if error.code != 403:
                    raise
        return tuple(found)

    async def shrink(self, pod: LivePod, of_volcano: bool) -> None:
        """Deletes a released pod.

        A Volcano pod is first marked as outdated, so that Volcano applies no policy, such as a restart.
        """
        if of_volcano and not pod.deleting and pod.uid not in self._deleted_pods:
            await self.patch_pod(pod, {"metadata": {"uid": pod.uid, "annotations": _OUTDATED}})
        await self._delete_pod(pod)

    async def patch(self, owned: OwnedObject, patch: Json) -> None:
        """The UID in the patch keeps it from changing another object of the same name."""
        await self._client.patch(owned.path, {**patch, "metadata": {"uid": owned.uid}})

    async def patch_pod(self, pod: LivePod, patch: Json) -> None:
        """Ignores a pod that is gone or replaced. The patch must state the pod's UID."""
        path = PODS.path(pod.namespace, pod.name)
        try:
            await self._client.patch(path, patch)
        except ApiError as error:
            now = await self._client.find(path, METADATA)
            if now and now["metadata"]["uid"] == pod.uid:
                raise classify(error, PODS, pod.name) from None

    async def remove(
        self, objects: Sequence[OwnedObject], pods: Sequence[LivePod], namespaces: Collection[str]
    ) -> bool:
        """Takes removal one step further, and returns whether everything is gone.

        Owners of pods are deleted first, or they would replace the pods. Other objects are deleted last,
        since pods may use them during their grace period.
        """
        for owned in objects:
            if owned.adopted and await self._find(owned, METADATA) and await self.adopted_pod.release(owned):
                return True
        owners_gone = await self._delete([each for each in objects if each.has_pods])
        if owners_gone and not pods:
            pods = await self.list_pods(namespaces)
        await self.let_clean_up(pods)
        await for_each([pod for pod in pods if owners_gone or not pod.cleans_up], self._delete_pod)
        return (
            owners_gone and not pods and await self._delete([each for each in objects if not each.has_pods])
        )

    async def let_clean_up(self, pods: Sequence[LivePod]) -> None:
        """Lets an operator's clean-up pods run wherever they fit. Their owner stays until they end."""
        for pod in pods:
            if pod.cleans_up and pod.gated and not pod.deleting:
                await self.patch_pod(pod, {"metadata": {"uid": pod.uid}, "spec": labels.UNGATE})

    async def _delete(self, objects: Sequence[OwnedObject]) -> bool:
        await for_each([each for each in objects if each.path not in self._removed], self._delete_object)
        return all(each.path in self._removed for each in objects)

    async def _delete_object(self, owned: OwnedObject) -> None:
        live = await self._find(owned, METADATA)
        metadata = live["metadata"] if live else {}
        ours = live and (metadata["uid"] == owned.uid or labels.label(live, labels.ATTEMPT) == self._label)
        if not ours:
            self._removed.add(owned.path)
        elif "deletionTimestamp" not in metadata:
            # Foreground deletion keeps the owner until its dependents, which could create pods, are gone.
            policy = "Foreground" if owned.has_pods and owned.resource != PODS else "Background"
            await self._client.delete(owned.path, metadata["uid"], propagationPolicy=policy)

    async def _delete_pod(self, pod: LivePod) -> None:
        path = PODS.path(pod.namespace, pod.name)
        # The node is gone, so no kubelet can confirm a graceful deletion.
        if pod.node and pod.node not in self._cache.nodes.by_name:
            await self._client.delete(path, pod.uid, gracePeriodSeconds=0)
        elif not pod.deleting and pod.uid not in self._deleted_pods:
            await self._client.delete(path, pod.uid)
        self._deleted_pods.add(pod.uid)

    async def _find(self, owned: OwnedObject, accept: str) -> Json | None:
        try:
            return await self._client.find(owned.path, accept)
        except ApiError as error:
            # The agent cannot have created an object that it may not read. It also loses its rights in a
            # namespace that is deleted.
            never_made = not owned.uid and error.code in (400, 403, 405)
            namespace_gone = owned.namespace and not self._cache.offers.has_namespace(owned.namespace)
            if never_made or (namespace_gone and error.code == 403):
                return None
            raise

    @property
    def _selector(self) -> dict[str, str]:
        return {"labelSelector": f"{labels.ATTEMPT}={self._label}"}
