"""The controller of one attempt on Kubernetes. After each change it observes, acts and reports."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence

from agent.concurrency import wait_for_event
from agent.ending import Ending
from agent.kubernetes.api import labels
from agent.kubernetes.api.refusals import Refused
from agent.kubernetes.attempts import disruptions, endings, status
from agent.kubernetes.attempts.copy_counts import copy_counts
from agent.kubernetes.attempts.launcher import Launcher
from agent.kubernetes.attempts.objects import Objects
from agent.kubernetes.attempts.observer import Observer
from agent.kubernetes.attempts.workload import Workload
from agent.kubernetes.cache.cluster import ClusterCache
from agent.kubernetes.cache.pods import LivePod
from agent.kubernetes.files.pod_files import FileAccess, PodFiles
from agent.kubernetes.logs.source import AttemptLogs
from agent.kubernetes.logs.streams import LogStreams
from agent.kubernetes.records.config_maps import RecordChanged
from agent.kubernetes.records.writer import RecordWriter, truncated
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Pod
from dispatcher.model.reports import Assignment, AttemptReport
from dispatcher.model.resources import NOTHING, Resources
from dispatcher.model.states import Outcome, PodState, Reason

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_LONGEST_PAUSE_AFTER_ERROR = 10.0
# Reconciling costs more with more pods, so a large job pauses longer to batch its changes.
_PAUSE_PER_POD = 2e-5


class KubernetesAttempt:
    def __init__(
        self,
        id: str,
        cache: ClusterCache,
        log_streams: LogStreams,
        file_access: FileAccess,
        writer: RecordWriter,
        publish: Callable[[AttemptReport], None],
        late_set_seconds: float,
    ) -> None:
        """An operator may create a pod set late.

        The attempt counts as running without such a set once the other sets have run for `late_set_seconds`.
        """
        self.id = id
        self.label = labels.encode(id)
        self.changed = asyncio.Event()
        self.assignment: Assignment | None = None
        self.logs = AttemptLogs(log_streams, self._pods)
        self._files = PodFiles(id, file_access, self.changed.set)
        self._files_image = file_access.image
        self._shapes: dict[str, Resources] = {}  # The requests of one pod, keyed by its set's label.
        self._room: dict[str, Resources] = {}  # The booked room on each node.
        self._cache = cache
        self._writer = writer
        self._objects = Objects(cache, self.label)
        self._publish = publish
        self._late_set_seconds = late_set_seconds
        self._launcher: Launcher | None = None
        self._stopping = False
        self._running = writer.stored.ran
        self._rest_running_since: float | None = None
        self._observer = Observer(cache, self._objects, writer)
        self._objections = disruptions.Objections()
        self._gone = False
        self._message = ""
        self._publish_report()
        self._task = asyncio.create_task(self._keep_reconciling())

    def run(self, assignment: Assignment) -> None:
        assert assignment.spec
        self.assignment = assignment
        shapes = {pods.name: pods.shape.requests for pods in assignment.spec.gang().sets}
        self._shapes = {labels.encode(name): requests for name, requests in shapes.items()}
        self._room = {}
        counts = Counter((pod.node, pod.set) for pod in assignment.pods if pod.state is PodState.BOOKED)
        for (node, name), count in counts.items():
            self._room[node] = self._room.get(node, NOTHING) + shapes[name] * count
        self.changed.set()

    def write_record_again(self) -> None:
        self._writer.may_be_missing = True
        self.changed.set()

    def stop(self) -> None:
        self._stopping = True
        self.changed.set()

    async def close(self) -> None:
        self.logs.close()
        self._task.cancel()
        await asyncio.wait([self._task])
        await self._files.close()

    def owns(self, pod: LivePod) -> bool:
        """Checks a pod that has the attempt's label, since someone else could have copied the label."""
        return pod.namespace in self._writer.record.namespaces

    def saw_last_of(self, pod: LivePod) -> None:
        """An evicted pod may come and go between two reconciliations."""
        if self.owns(pod):
            self._observer.evictions.note(self._writer.record, pod)
            self._objects.adopted_pod.note(pod)

    def booked_for(self, pod: LivePod) -> Resources:
        """Returns the room booked for the pod. Before the assignment arrives, its requests are assumed."""
        return self._shapes.get(pod.set, pod.requests)

    def booked_on(self, node: str) -> Resources:
        """Returns the booked room on the node that the attempt's pods may still need."""
        return NOTHING if self._stopping or self._writer.record.ending else self._room.get(node, NOTHING)

    async def _keep_reconciling(self) -> None:
        pause = _FIRST_PAUSE
        while not self._gone:
            await self._cache.visible.wait()
            self.changed.clear()
            longest = _LONGEST_PAUSE
            try:
                await self._reconcile()
            except RecordChanged:
                self.changed.set()
            except Exception as error:
                longest = _LONGEST_PAUSE_AFTER_ERROR
                if (message := str(error) or type(error).__name__) != self._message:
                    log.warning("attempt %s is stuck, and will be tried again: %s", self.id, message)
                self._message = message
            self._files.update(() if self._gone else self._pods())
            self.logs.note_change(self._gone)
            self._publish_report()
            await asyncio.sleep(_PAUSE_PER_POD * len(self._writer.record.booked))
            await (self.changed.wait() if self._is_steady() else wait_for_event(self.changed, pause))
            pause = _FIRST_PAUSE if self.changed.is_set() else min(2 * pause, longest)

    def _is_steady(self) -> bool:
        """Whether the watches will signal every change that matters, so that polling is not needed."""
        record = self._writer.record
        settled = self._running and record.booked <= record.launched and not (self._message or record.ending)
        followed = (each for each in record.objects if each.followed and each.uid and not each.adopted)
        return settled and all(map(self._objects.is_watched, followed))

    async def _reconcile(self) -> None:
        writer = self._writer
        if not writer.record.ending:
            try:
                await self._proceed()
            except Exception as error:
                if isinstance(error, RecordChanged) or not self._stopping:  # No other error may delay a stop.
                    raise
        if self._stopping and not writer.record.ending:
            await self._recover_objects()
            writer.end(Ending())
        if writer.record.ending:
            await self._clean_up()

    async def _proceed(self) -> None:
        writer, assignment = self._writer, self.assignment
        try:
            launcher = assignment and self._launcher_for(assignment)
            booked = launcher.book(assignment) if launcher and assignment else {}
            pods = self._pods()
            ending = await self._observer.ending(booked, pods)
            # Failures during a stop are ignored. A success is recorded, so that finished work is not done
            # again.
            if ending and (ending is endings.SUCCESS or not self._stopping):
                writer.end(ending)
            elif launcher and assignment and not self._stopping:
                self._update_running(launcher.workload, booked, pods)
                await self._advance(launcher, assignment, booked, pods)
                if self._files.refusal:
                    raise self._files.refusal.with_traceback(None)
        except Refused as refusal:
            self._message = str(refusal)
            if not writer.record.begun:
                nodes = (refusal.node,) if refusal.node else ()
                writer.end(Ending(Outcome.REFUSED, refusal.reason, str(refusal), nodes))
        if writer.record.begun and not writer.record.ending:
            await writer.save()

    async def _advance(
        self, launcher: Launcher, assignment: Assignment, booked: dict[int, Pod], pods: Sequence[LivePod]
    ) -> None:
        """Launches what it can, and ends the attempt if its minimum cannot run on the planned nodes."""
        try:
            await launcher.advance(assignment, booked, pods)
            self._message = await self._observer.explain(pods)
        except Refused as refusal:
            if not self._writer.record.begun:
                raise
            self._message = str(refusal)
        record = self._writer.record
        self._objections.observe(booked, pods, launcher.obstacles, time.monotonic())
        # A job that may not be evicted would fail instead of moving, so it is better off waiting.
        stays = record.begun and (self._running or not launcher.workload.spec.preemptible)
        if not stays and (ending := self._objections.ending(record)):
            self._writer.end(ending)

    def _launcher_for(self, assignment: Assignment) -> Launcher:
        if self._launcher is None:
            assert assignment.spec
            try:
                workload = Workload(assignment, assignment.spec, self._files_image)
            except Invalid as fault:
                raise Refused(Reason.INVALID, str(fault)) from None
            self._observer.on_demand = workload.on_demand
            self._launcher = Launcher(
                workload, self._cache, self._objects, self._writer, lambda: self._stopping
            )
        return self._launcher

    def _pods(self) -> list[LivePod]:
        pods = list(filter(self.owns, self._cache.pods_of(self.label)))
        return self._launcher.as_pinned(pods) if self._launcher else pods

    def _update_running(self, workload: Workload, booked: dict[int, Pod], pods: Sequence[LivePod]) -> None:
        """Decides whether the attempt counts as running.

        An operator may create one pod set only when another is ready or done, which can take any time.
        """
        record, now = self._writer.record, time.monotonic()
        later = set() if record.pod_prefix else status.unmade_sets(booked, record)
        hindered = bool(self._message)
        rest_running = status.has_minimum(workload, booked, pods, record, later) and not (later and hindered)
        self._rest_running_since = (self._rest_running_since or now) if rest_running else None
        waited = (
            self._rest_running_since is not None and now - self._rest_running_since >= self._late_set_seconds
        )
        # A Spark driver may run for any time before its first executor, and after its last.
        stuck = {pod.set for pod in pods if hindered and pod.phase == "Pending"}
        unneeded = {name for name in workload.on_demand if labels.encode(name) not in stuck}
        whole = status.has_minimum(workload, booked, pods, record, unneeded)
        # A stalled attempt is reported as not running, so that the dispatcher's deadline applies.
        stalled = hindered and not any(pod.running for pod in pods)
        self._running = (whole or (rest_running and (record.ran or waited))) and not stalled
        self._writer.update(ran=record.ran or self._running)

    async def _recover_objects(self) -> None:
        """If the attempt's record is lost, searches for its objects in the namespaces of its pods."""
        namespaces = frozenset(pod.namespace for pod in self._cache.pods_of(self.label))
        if namespaces and not self._writer.record.namespaces:
            self._writer.update(objects=await self._objects.search(namespaces), namespaces=namespaces)

    async def _clean_up(self) -> None:
        writer, first = self._writer, not self._writer.stored.ending
        self._message = ""
        try:
            await writer.save()
        except Exception:
            # Another job may be waiting for the room, so a failed write must not delay the removal.
            if self._stopping:
                await self._remove()
            raise
        self._publish_report()
        if first and (end := writer.stored.ending):
            job = writer.record.job or f"of attempt {self.id}"
            log.info("job %s: %s%s", job, end.outcome or "stopped", end.message and f": {end.message}")
        self._gone = await self._remove()

    async def _remove(self) -> bool:
        await self.logs.before_removal(self._observer.listed or self._pods())
        record = self._writer.record
        return await self._objects.remove(record.objects, self._pods(), record.namespaces)

    def _publish_report(self) -> None:
        stored = self._writer.stored
        ending = stored.ending or Ending()
        origin = self._launcher.workload.spec.origin if self._launcher else None
        self._publish(
            AttemptReport(
                self.id,
                running=stored.ran and (self._running or stored.ending is not None),
                gone=self._gone,
                outcome=ending.outcome,
                reason=ending.reason,
                message=ending.message or truncated(self._message),
                pods=self._files.amend(status.pod_reports(stored, self._pods(), self._gone)),
                job=self._writer.record.job,
                blamed_nodes=(stored.ending or self._objections).blamed_nodes,
                displaced_pods=() if stored.ending else self._objections.lasting,
                counts=copy_counts(origin, self._observer.states) if origin else (),
            )
        )
