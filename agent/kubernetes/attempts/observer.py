"""Reads an attempt's pods, objects and events, to tell whether it has ended and why it is stuck."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from agent.ending import Ending, disrupted
from agent.kubernetes.attempts import disruptions, endings, status
from agent.kubernetes.attempts.objects import Objects
from agent.kubernetes.cache.cluster import ClusterCache
from agent.kubernetes.cache.pods import LivePod
from agent.kubernetes.records.writer import RecordWriter
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.jobs import Pod
from dispatcher.model.states import Reason


class Observer:
    def __init__(self, cache: ClusterCache, objects: Objects, writer: RecordWriter) -> None:
        # The pods as listed when the attempt ended, if the pods' watch was behind.
        self.listed: Sequence[LivePod] = ()
        self.on_demand: Collection[str] = ()  # See `Workload`. It is empty until the attempt is assigned.
        self.states: Sequence[Json | None] = ()  # Those of its objects, as they were last read.
        self._cache = cache
        self._objects = objects
        self._writer = writer
        self.evictions = disruptions.Evictions()
        # Kept because the pod's controller may delete it before it reports the failure.
        self._blamed_pod: LivePod | None = None

    async def ending(self, booked: Mapping[int, Pod], pods: Sequence[LivePod]) -> Ending | None:
        """Records the pods' exits and the objects' results, and returns the ending that they imply."""
        misplaced, record = self._note(booked, pods), self._writer.record
        if adopted := record.adopted_pod:
            ending = await self._objects.adopted_pod.ending(adopted, pods)
        elif record.pod_prefix:
            ending = endings.of_pods(record, pods)
        elif record.objects:
            states = self.states = await self._states()
            ending = endings.of_objects(record.objects, states, self._blamed_pod)
            # The watch of the pods may be behind that of the objects.
            if ending and not all(pod.finished for pod in pods):
                unfinished = {pod.uid for pod in pods if not pod.finished}
                pods = await self._objects.list_pods(record.namespaces)
                if ending is not endings.SUCCESS and unfinished - {pod.uid for pod in pods}:
                    return misplaced  # Only the watch can still tell whether the missing pod was evicted.
                misplaced = self._note(booked, pods) or misplaced
                ending = endings.of_objects(record.objects, states, self._blamed_pod)
                self.listed = pods
        else:
            return None
        if ending and (ending is endings.SUCCESS or ending.reason is Reason.TIME_LIMIT):
            return ending
        # A pod's peers often crash when it is evicted, so the eviction is the cause of whatever follows it.
        if ending and self.evictions.unrepaired:
            ending = disrupted(self.evictions.unrepaired)
        return misplaced or ending

    async def explain(self, pods: Sequence[LivePod]) -> str:
        """Says why the attempt is stuck, if it is. Raises `Refused` if a controller has given up on it."""
        record, events = self._writer.record, self._cache.events
        pending = (pod.uid for pod in pods if pod.phase == "Pending")
        message = status.pod_problem(record, pods) or events.latest(pending)
        if record.booked <= record.exits.keys() | {pod.serial for pod in pods if pod.present}:
            return message  # No pod is missing, so any event about a failure to create one is out of date.
        owners = [each for each in record.objects if each.has_pods and each.uid and not each.adopted]
        uids = [each.uid for each in owners]
        makers = [*uids, *await events.jobs_of(uids, record.namespaces)] if uids else []
        if refusal := events.refusal(makers):
            raise refusal
        states = [await self._objects.state(each) for each in owners]
        return message or events.latest(makers) or status.replica_failure(filter(None, states))

    def _note(self, booked: Mapping[int, Pod], pods: Sequence[LivePod]) -> Ending | None:
        """Notes what has become of the pods, and returns the ending if one has lost its node."""
        writer = self._writer
        writer.update(exits=status.exits(writer.record, pods))
        self.evictions.observe(writer.record, pods)
        self._blamed_pod = endings.pod_to_blame(pods) or self._blamed_pod
        return disruptions.of_placement(
            writer.record, booked, pods, self._cache.nodes.by_name, self.on_demand
        )

    async def _states(self) -> list[Json | None]:
        objects = self._writer.record.objects
        states: list[Json | None] = [
            each.final or (await self._objects.state(each) if each.followed and each.uid else {})
            for each in objects
        ]
        self._writer.update(objects=endings.with_final_states(objects, states))
        return states
