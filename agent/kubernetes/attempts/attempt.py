"""The controller of one attempt on Kubernetes. After each change it observes, acts and reports."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence

from agent.ending import Ending
from agent.kubernetes.api import labels
from agent.kubernetes.api.refusals import Refused
from agent.kubernetes.attempts import endings, progress
from agent.kubernetes.attempts.launcher import Launcher
from agent.kubernetes.attempts.objects import Objects
from agent.kubernetes.attempts.workload import Workload
from agent.kubernetes.cache.cluster import Cluster
from agent.kubernetes.cache.pods import LivePod
from agent.kubernetes.logs.pod_logs import AttemptLogs
from agent.kubernetes.records.config_maps import Overtaken
from agent.kubernetes.records.ledger import Ledger, brief
from agent.waiting import wait_for_event
from dispatcher.formats.raw import Json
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
_REST_PER_POD = 2e-5


class Attempt:
    def __init__(
        self,
        id: str,
        cluster: Cluster,
        ledger: Ledger,
        publish: Callable[[AttemptReport], None],
        patience: float,
    ) -> None:
        """An operator may create a pod set late.

        The attempt counts as running without such a set once the other sets have run for `late_set_seconds`.
        """
        self.id = id
        self.label = labels.token(id)
        self.changed = asyncio.Event()
        self.assignment: Assignment | None = None
        self.logs = AttemptLogs(cluster.log_streams, self._pods)
        self._shapes: dict[str, Resources] = {}  # The requests of one pod, keyed by its set's label.
        self._room: dict[str, Resources] = {}  # The booked room on each node.
        self._cluster = cluster
        self._ledger = ledger
        self._objects = Objects(cluster, self.label)
        self._publish = publish
        self._patience = patience
        self._launcher: Launcher | None = None
        self._stopping = False
        self._running = ledger.stored.ran
        self._rest_running_since: float | None = None
        # Kept because the pod's controller may delete it before it reports the failure.
        self._culprit: LivePod | None = None
        # The pods as listed when the attempt ended, if the pods' watch was behind.
        self._listed: Sequence[LivePod] = ()
        self._gone = False
        self._message = ""
        self._announce()
        self._task = asyncio.create_task(self._follow())

    def run(self, assignment: Assignment) -> None:
        assert assignment.spec
        self.assignment = assignment
        shapes = {pods.name: pods.shape.requests for pods in assignment.spec.gang().sets}
        self._shapes = {labels.token(name): requests for name, requests in shapes.items()}
        self._room = {}
        counts = Counter((pod.node, pod.set) for pod in assignment.pods if pod.state is PodState.BOOKED)
        for (node, name), count in counts.items():
            self._room[node] = self._room.get(node, NOTHING) + shapes[name] * count
        self.changed.set()

    def stop(self) -> None:
        self._stopping = True
        self.changed.set()

    async def close(self) -> None:
        self.logs.close()
        self._task.cancel()
        await asyncio.wait([self._task])

    def owns(self, pod: LivePod) -> bool:
        """Checks a pod that has the attempt's label, since someone else could have copied the label."""
        return pod.namespace in self._ledger.facts.namespaces

    def booked_for(self, pod: LivePod) -> Resources:
        """Returns the room booked for the pod. Before the assignment arrives, its requests are assumed."""
        return self._shapes.get(pod.set, pod.requests)

    def booked_on(self, node: str) -> Resources:
        """Returns the booked room on the node that the attempt's pods may still need."""
        return NOTHING if self._stopping or self._ledger.facts.ending else self._room.get(node, NOTHING)

    async def _follow(self) -> None:
        pause = _FIRST_PAUSE
        while not self._gone:
            await self._cluster.visible.wait()
            self.changed.clear()
            longest = _LONGEST_PAUSE
            try:
                await self._pass()
            except Overtaken:
                self.changed.set()
            except Exception as error:
                longest = _LONGEST_PAUSE_AFTER_ERROR
                if (message := str(error) or type(error).__name__) != self._message:
                    log.warning("attempt %s is stuck, and will be tried again: %s", self.id, message)
                self._message = message
            self.logs.note_change(self._gone)
            self._announce()
            await asyncio.sleep(_REST_PER_POD * len(self._ledger.facts.booked))
            await (self.changed.wait() if self._is_steady() else wait_for_event(self.changed, pause))
            pause = _FIRST_PAUSE if self.changed.is_set() else min(2 * pause, longest)

    def _is_steady(self) -> bool:
        """Whether the watches will signal every change that matters, so that polling is not needed."""
        facts = self._ledger.facts
        settled = self._running and facts.booked <= facts.launched and not (self._message or facts.ending)
        return settled and all(self._objects.is_watched(o) for o in facts.objects if o.followed and o.uid)

    async def _pass(self) -> None:
        ledger = self._ledger
        if not ledger.facts.ending:
            try:
                await self._proceed()
            except Exception as error:
                if isinstance(error, Overtaken) or not self._stopping:  # No other error may delay a stop.
                    raise
        if self._stopping and not ledger.facts.ending:
            await self._recover_objects()
            ledger.end(Ending())
        if ledger.facts.ending:
            await self._wind_up()

    async def _proceed(self) -> None:
        ledger, assignment = self._ledger, self.assignment
        try:
            launcher = assignment and self._launcher_for(assignment)
            booked = launcher.book(assignment) if launcher and assignment else {}
            pods = self._pods()
            ending = await self._observe(booked, pods)
            # Failures during a stop are ignored. A success is recorded, so that finished work is not done
            # again.
            if ending and (ending is endings.SUCCESS or not self._stopping):
                ledger.end(ending)
            elif launcher and assignment and not self._stopping:
                self._judge_running(launcher.work, booked, pods)
                await launcher.advance(assignment, booked, pods)
                self._message = await self._explain(pods)
        except Refused as refusal:
            self._message = str(refusal)
            if not ledger.facts.begun:
                ledger.end(Ending(Outcome.REFUSED, refusal.reason, str(refusal)))
        if ledger.facts.begun and not ledger.facts.ending:
            await ledger.save()

    def _launcher_for(self, assignment: Assignment) -> Launcher:
        if self._launcher is None:
            assert assignment.spec
            try:
                work = Workload(assignment, assignment.spec)
            except Invalid as fault:
                raise Refused(Reason.INVALID, str(fault)) from None
            self._launcher = Launcher(
                work, self._cluster, self._objects, self._ledger, lambda: self._stopping
            )
        return self._launcher

    def _pods(self) -> list[LivePod]:
        pods = list(filter(self.owns, self._cluster.pods_of(self.label)))
        return self._launcher.as_pinned(pods) if self._launcher else pods

    async def _observe(self, booked: dict[int, Pod], pods: Sequence[LivePod]) -> Ending | None:
        """Records the pods' exits and the objects' results, and returns the ending that they imply."""
        ledger = self._ledger
        ledger.note(exits=progress.exits(ledger.facts, pods))
        misplaced = endings.of_placement(ledger.facts, booked, pods, self._cluster.nodes.by_name)
        if ledger.facts.pod_stem:
            ending = endings.of_pods(ledger.facts, pods)
        elif objects := ledger.facts.objects:
            states: list[Json | None] = [
                each.final or (await self._objects.state(each) if each.followed and each.uid else {})
                for each in objects
            ]
            ledger.note(objects=endings.with_finals(objects, states))
            self._culprit = endings.culprit(pods) or self._culprit
            ending = endings.of_objects(objects, states, self._culprit)
            # The watch of the pods may be behind that of the objects.
            if ending and not all(pod.finished for pod in pods):
                pods = await self._objects.list_pods(ledger.facts.namespaces)
                ledger.note(exits=progress.exits(ledger.facts, pods))
                ending = endings.of_objects(objects, states, endings.culprit(pods) or self._culprit)
                self._listed = pods if ending else ()
        else:
            return None
        return ending if ending is endings.SUCCESS else misplaced or ending

    def _judge_running(self, work: Workload, booked: dict[int, Pod], pods: Sequence[LivePod]) -> None:
        """Decides whether the attempt counts as running.

        An operator may create one pod set only when another is ready or done, which can take any time.
        """
        facts, now = self._ledger.facts, time.monotonic()
        later = set() if facts.pod_stem else progress.unmade_sets(booked, facts)
        hindered = bool(self._message)
        rest_running = progress.has_minimum(work, booked, pods, facts, later) and not (later and hindered)
        self._rest_running_since = (self._rest_running_since or now) if rest_running else None
        waited = self._rest_running_since is not None and now - self._rest_running_since >= self._patience
        whole = progress.has_minimum(work, booked, pods, facts, set())
        # A stalled attempt is reported as not running, so that the dispatcher's deadline applies.
        stalled = hindered and not any(pod.running for pod in pods)
        self._running = (whole or (rest_running and (facts.ran or waited))) and not stalled
        self._ledger.note(ran=facts.ran or self._running)

    async def _explain(self, pods: Sequence[LivePod]) -> str:
        facts, events = self._ledger.facts, self._cluster.events
        pending = (pod.uid for pod in pods if pod.phase == "Pending")
        if message := progress.trouble(facts, pods) or events.latest(pending):
            return message
        if facts.booked <= facts.exits.keys() | {pod.serial for pod in pods if pod.present}:
            return ""  # No pod is missing, so any event about a failure to create one is out of date.
        owners = [each.uid for each in facts.objects if each.has_pods and each.uid]
        makers = [*owners, *await events.jobs_of(owners, facts.namespaces)] if owners else []
        states = [await self._objects.state(each) for each in facts.objects if each.has_pods and each.uid]
        return events.latest(makers) or progress.replica_failure(filter(None, states))

    async def _recover_objects(self) -> None:
        """If the attempt's record is lost, searches for its objects in the namespaces of its pods."""
        namespaces = frozenset(pod.namespace for pod in self._cluster.pods_of(self.label))
        if namespaces and not self._ledger.facts.namespaces:
            self._ledger.note(objects=await self._objects.search(namespaces), namespaces=namespaces)

    async def _wind_up(self) -> None:
        ledger, first = self._ledger, not self._ledger.stored.ending
        self._message = ""
        try:
            await ledger.save()
        except Exception:
            # Another job may be waiting for the room, so a failed write must not delay the removal.
            if self._stopping:
                await self._remove()
            raise
        self._announce()
        if first and (end := ledger.stored.ending):
            job = ledger.facts.job or f"of attempt {self.id}"
            log.info("job %s: %s%s", job, end.outcome or "stopped", end.message and f": {end.message}")
        self._gone = await self._remove()

    async def _remove(self) -> bool:
        await self.logs.before_removal(self._listed or self._pods())
        facts = self._ledger.facts
        return await self._objects.remove(facts.objects, self._pods(), facts.namespaces)

    def _announce(self) -> None:
        stored = self._ledger.stored
        ending = stored.ending or Ending()
        self._publish(
            AttemptReport(
                self.id,
                running=stored.ran and (self._running or stored.ending is not None),
                gone=self._gone,
                outcome=ending.outcome,
                reason=ending.reason,
                message=ending.message or brief(self._message),
                pods=progress.pod_reports(stored, self._pods(), self._gone),
                job=self._ledger.facts.job,
            )
        )
