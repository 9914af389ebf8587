"""Makes the cluster match an assignment: creates its objects, and pins or removes its pods."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from agent.kubernetes.api.refusals import Refused
from agent.kubernetes.api.resources import PODS, discover
from agent.kubernetes.attempts.deadlines import Deadlines
from agent.kubernetes.attempts.objects import Objects, for_each
from agent.kubernetes.attempts.pinning import pin_patch, plan_pinning
from agent.kubernetes.attempts.workload import Workload
from agent.kubernetes.cache.cluster import ClusterCache
from agent.kubernetes.cache.pods import LivePod
from agent.kubernetes.records.writer import RecordWriter
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.jobs import Pod
from dispatcher.model.reports import Assignment
from dispatcher.model.secrets import KUBERNETES_SECRET_PREFIX
from dispatcher.model.states import PodState

_SECONDS_TO_APPEAR = 10.0  # A gated pod that the watch has not shown after this long is created again.


class Launcher:
    def __init__(
        self,
        workload: Workload,
        cache: ClusterCache,
        objects: Objects,
        writer: RecordWriter,
        stopping: Callable[[], bool],
    ) -> None:
        self.workload = workload
        self.obstacles: dict[int, Refused] = {}  # What last kept pods from their nodes, by serial.
        self._cache = cache
        self._objects = objects
        self._writer = writer
        self._stopping = stopping
        self._deadlines = Deadlines(workload.objects)
        self._created_at: dict[str, float] = {}  # When each pod of a job file was created, by name.
        # The pods that were pinned but still look gated in the cache, by UID.
        self._pinned: dict[str, LivePod] = {}

    def as_pinned(self, pods: Iterable[LivePod]) -> list[LivePod]:
        """Returns the cached pods, updated with the pins that the watch has not shown yet."""
        pods = list(pods)
        known = self._pinned
        self._pinned = {pod.uid: known[pod.uid] for pod in pods if pod.gated and pod.uid in known}
        return [
            replace(pod, serial=ours.serial, gated=ours.gated) if (ours := self._pinned.get(pod.uid)) else pod
            for pod in pods
        ]

    def book(self, assignment: Assignment) -> dict[int, Pod]:
        """Records the assignment's bookings, and returns those that pods may use, by serial."""
        released = self._writer.record.released | {
            p.serial for p in assignment.pods if p.state is not PodState.BOOKED
        }
        booked = {pod.serial: pod for pod in assignment.pods if pod.serial not in released}
        # A gang may grow onto another flavor. One that is deleted keeps its tolerations for the booked pods.
        self.workload.flavor_tolerations.update(assignment.tolerations)
        self._writer.update(job=assignment.job, booked=frozenset(booked), released=released)
        self._forget_former_pods(assignment)
        return booked

    def _forget_former_pods(self, assignment: Assignment) -> None:
        """Drops the released bookings that the dispatcher knows to be gone, and so no longer lists.

        The latest are kept, in case a pod that was created for one of them is slow to appear.
        """
        record = self._writer.record
        gone = sorted(record.released - {pod.serial for pod in assignment.pods})
        if record.ran and (former := set(gone[: -len(assignment.pods)])):
            self._writer.update(
                launched=record.launched - former,
                released=record.released - former,
                exits={serial: code for serial, code in record.exits.items() if serial not in former},
            )

    async def advance(self, assignment: Assignment, booked: dict[int, Pod], pods: Sequence[LivePod]) -> None:
        """Does all that is possible now, and then raises `Refused` if something blocks the rest."""
        self._deadlines.extend(assignment.extension)
        if not self._writer.record.namespaces:
            await self._name_objects()
        # Saving first ensures that no new object can leak, and that no released pod counts as lost.
        await self._writer.save()
        surplus = [pod for pod in pods if pod.serial in self._writer.record.released and pod.present]
        of_volcano = any(each.kind and each.kind.scheduler == "volcano" for each in self.workload.objects)
        await for_each(surplus, partial(self._objects.shrink, of_volcano=of_volcano))
        await self._objects.let_clean_up(pods)
        if (adopted := self._writer.record.adopted_pod) and not (pods or self._stopping()):
            await self._objects.adopted_pod.claim(adopted, self.workload.objects[0].body)
        try:
            await self._create_objects()
            complete = await self._create_pods(assignment, booked, pods) if self.workload.pod_prefix else True
        except Refused:
            if self._writer.record.begun:
                await self._pin_pods(booked, pods)
            raise
        if complete or self._writer.record.launched:
            await self._pin_pods(booked, pods)
        await self._deadlines.patch(self._objects, self._writer.record.objects)

    async def _name_objects(self) -> None:
        try:
            owned = self.workload.owned(self._cache.served)
        except Refused:  # A kind may have been installed since the last discovery.
            owned = self.workload.owned(await discover(self._cache.client))
        namespaces = {
            self.workload.namespace,
            *(each.body["metadata"]["namespace"] for each in self.workload.objects),
        }
        self._writer.update(
            objects=owned, namespaces=frozenset(namespaces), pod_prefix=self.workload.pod_prefix
        )

    async def _create_objects(self) -> None:
        for position, planned in enumerate(self.workload.objects):
            objects = list(self._writer.record.objects)
            owned = objects[position]
            if not (owned.uid or self._stopping()):
                if (withheld := self.workload.withheld) and owned.name.startswith(KUBERNETES_SECRET_PREFIX):
                    raise Refused(withheld.reason, withheld.message)
                objects[position] = replace(
                    owned, uid=await self._objects.create(owned.resource, planned.body)
                )
                self._writer.update(objects=tuple(objects))

    async def _create_pods(
        self, assignment: Assignment, booked: dict[int, Pod], pods: Sequence[LivePod]
    ) -> bool:
        """Returns whether all the pods exist. A pod that was ever allowed to run is not created again."""
        record, long_ago = self._writer.record, time.monotonic() - _SECONDS_TO_APPEAR
        missing = booked.keys() - record.launched - {pod.serial for pod in pods}
        names = {booked[serial]: record.pod_name(serial) for serial in sorted(missing)}
        if due := {
            pod: name for pod, name in names.items() if self._created_at.get(name, long_ago) <= long_ago
        }:
            await for_each(self.workload.pods(assignment, due), self._create_pod, self._stopping)
        return not missing

    async def _create_pod(self, body: Json) -> None:
        await self._objects.create(PODS, body)
        self._created_at[body["metadata"]["name"]] = time.monotonic()

    async def _pin_pods(self, booked: dict[int, Pod], pods: Sequence[LivePod]) -> None:
        record = self._writer.record
        pinning = plan_pinning(self.workload, booked, pods, record, self._cache.nodes)
        self.obstacles = pinning.obstacles
        if record.begun or not pinning.obstacles:
            self._writer.update(launched=record.launched | {booking.serial for _, booking in pinning.ready})
            if pinning.ready:
                await self._writer.save()
            await for_each(pinning.ready, self._pin, self._stopping)
        if pinning.obstacles:
            raise next(iter(pinning.obstacles.values()))

    async def _pin(self, pair: tuple[LivePod, Pod]) -> None:
        pod, booking = pair
        # If the answer is lost, the pod keeps this booking, and the same patch is sent again.
        self._pinned[pod.uid] = replace(pod, serial=booking.serial)
        tolerations = self.workload.flavor_tolerations.get(booking.flavor, ())
        await self._objects.patch_pod(pod, pin_patch(pod, booking, tolerations))
        self._pinned[pod.uid] = replace(pod, serial=booking.serial, gated=False)
