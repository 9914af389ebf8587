"""Makes the cluster match an assignment: creates its objects, and pins or removes its pods."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from agent.kubernetes.api.refusals import Refused
from agent.kubernetes.api.resources import PODS, discover
from agent.kubernetes.attempts.objects import Objects, for_each
from agent.kubernetes.attempts.steering import pin, steer
from agent.kubernetes.attempts.workload import Workload
from agent.kubernetes.cache.cluster import Cluster
from agent.kubernetes.cache.pods import LivePod
from agent.kubernetes.records.ledger import Ledger
from dispatcher.formats.raw import Json
from dispatcher.model.jobs import Pod
from dispatcher.model.reports import Assignment
from dispatcher.model.states import PodState

_SECONDS_TO_APPEAR = 10.0  # A gated pod that the watch has not shown after this long is created again.


class Launcher:
    def __init__(
        self, work: Workload, cluster: Cluster, objects: Objects, ledger: Ledger, stopping: Callable[[], bool]
    ) -> None:
        self.work = work
        self._cluster = cluster
        self._objects = objects
        self._ledger = ledger
        self._stopping = stopping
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
        released = self._ledger.facts.released | {
            p.serial for p in assignment.pods if p.state is not PodState.BOOKED
        }
        booked = {pod.serial: pod for pod in assignment.pods if pod.serial not in released}
        self._ledger.note(job=assignment.job, booked=frozenset(booked), released=released)
        return booked

    async def advance(self, assignment: Assignment, booked: dict[int, Pod], pods: Sequence[LivePod]) -> None:
        """Does all that is possible now, and then raises `Refused` if something blocks the rest."""
        if not self._ledger.facts.namespaces:
            await self._name_objects()
        # Saving first ensures that no new object can leak, and that no released pod counts as lost.
        await self._ledger.save()
        surplus = [pod for pod in pods if pod.serial in self._ledger.facts.released and pod.present]
        # Of the kinds with a controller, only a Volcano Job has pods above its minimum.
        await for_each(surplus, partial(self._objects.shrink, of_volcano=not self.work.pod_stem))
        try:
            await self._create_objects()
            complete = await self._create_pods(assignment, booked, pods) if self.work.pod_stem else True
        except Refused:
            if self._ledger.facts.begun:
                await self._steer(booked, pods)
            raise
        if complete or self._ledger.facts.launched:
            await self._steer(booked, pods)

    async def _name_objects(self) -> None:
        try:
            owned = self.work.owned(self._cluster.served)
        except Refused:  # A kind may have been installed since the last discovery.
            owned = self.work.owned(await discover(self._cluster.client))
        namespaces = {
            self.work.namespace,
            *(each.body["metadata"]["namespace"] for each in self.work.objects),
        }
        self._ledger.note(objects=owned, namespaces=frozenset(namespaces), pod_stem=self.work.pod_stem)

    async def _create_objects(self) -> None:
        for position, planned in enumerate(self.work.objects):
            objects = list(self._ledger.facts.objects)
            owned = objects[position]
            if not (owned.uid or self._stopping()):
                objects[position] = replace(
                    owned, uid=await self._objects.create(owned.resource, planned.body)
                )
                self._ledger.note(objects=tuple(objects))

    async def _create_pods(
        self, assignment: Assignment, booked: dict[int, Pod], pods: Sequence[LivePod]
    ) -> bool:
        """Returns whether all the pods exist. A pod that was ever allowed to run is not created again."""
        facts, long_ago = self._ledger.facts, time.monotonic() - _SECONDS_TO_APPEAR
        missing = booked.keys() - facts.launched - {pod.serial for pod in pods}
        names = {booked[serial]: facts.pod_name(serial) for serial in sorted(missing)}
        if due := {
            pod: name for pod, name in names.items() if self._created_at.get(name, long_ago) <= long_ago
        }:
            await for_each(self.work.pods(assignment, due), self._create_pod, self._stopping)
        return not missing

    async def _create_pod(self, body: Json) -> None:
        await self._objects.create(PODS, body)
        self._created_at[body["metadata"]["name"]] = time.monotonic()

    async def _steer(self, booked: dict[int, Pod], pods: Sequence[LivePod]) -> None:
        facts = self._ledger.facts
        steering = steer(self.work, booked, pods, facts, self._cluster.nodes)
        if facts.begun or not steering.obstacles:
            self._ledger.note(launched=facts.launched | {booking.serial for _, booking in steering.ready})
            if steering.ready:
                await self._ledger.save()
            await for_each(steering.ready, self._pin, self._stopping)
        if steering.obstacles:
            raise steering.obstacles[0]

    async def _pin(self, pair: tuple[LivePod, Pod]) -> None:
        pod, booking = pair
        # If the answer is lost, the pod keeps this booking, and the same patch is sent again.
        self._pinned[pod.uid] = replace(pod, serial=booking.serial)
        await self._objects.patch_pod(pod, pin(pod, booking))
        self._pinned[pod.uid] = replace(pod, serial=booking.serial, gated=False)
