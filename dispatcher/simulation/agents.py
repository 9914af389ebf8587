"""Virtual clusters: pods start at once, succeed after the job's runtime, and stop after exactly its grace."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator

from dispatcher.formats.scenario import ScenarioEvent
from dispatcher.model.jobs import Attempt
from dispatcher.model.reports import AttemptReport, PodReport
from dispatcher.model.resources import GPU
from dispatcher.model.states import AttemptState, Outcome, PodState, Reason
from dispatcher.simulation.broken_nodes import BrokenNodes
from dispatcher.simulation.timeline import AttemptSpan, PodSpan, SimulatedJob


class _VirtualAttempt:
    def __init__(self, attempt: Attempt, job: SimulatedJob, now: float) -> None:
        self.span = AttemptSpan(attempt.cluster, now, flavor=attempt.flavor)
        self.wanted = attempt
        self.ending: tuple[Outcome, Reason | None] | None = None  # Set if the attempt ended by itself.
        limit = attempt.terms.time_limit
        in_time = limit is None or job.runtime <= limit
        self._failure = (Reason.POD_FAILED if job.fail else None) if in_time else Reason.TIME_LIMIT
        self._blamed: tuple[str, ...] = ()
        self._ends_at: float | None = now + min(job.runtime, job.runtime if limit is None else limit)
        self._gone_at: dict[int, float] = {}  # When each stopping pod will be gone, by serial.

    def apply_assignment(self, now: float, broken: BrokenNodes) -> None:
        added = [
            PodSpan(set=pod.set, node=pod.node, start=now, flavor=pod.flavor)
            for pod in self.wanted.pods
            if pod.serial >= len(self.span.pods)
        ]
        self.span.pods += added
        if broken:
            self._start_on(broken, added, now)
        if self.wanted.stop_at is not None:
            self._ends_at = None
        for pod in self.wanted.pods:
            if pod.state is PodState.RELEASING and self.span.pods[pod.serial].end is None:
                self._gone_at.setdefault(pod.serial, now + self.wanted.terms.grace)

    def _start_on(self, broken: BrokenNodes, pods: list[PodSpan], now: float) -> None:
        gpus = {each.name: each.shape.requests[GPU] for each in self.wanted.terms.gang.sets}
        for pod in pods:
            fail_after = broken.start((self.span.cluster, pod.node), pod, gpus[pod.set])
            if fail_after is not None and self._ends_at is not None and now + fail_after <= self._ends_at:
                self._ends_at, self._failure, self._blamed = now + fail_after, Reason.POD_FAILED, (pod.node,)

    def advance(self, now: float) -> None:
        if self._ends_at is not None and self._ends_at <= now:
            self._ends_at = None
            self.ending = Outcome.FAILED if self._failure else Outcome.SUCCEEDED, self._failure
            self.mark_end(now)
            grace = self.wanted.terms.grace if self._failure is Reason.TIME_LIMIT else 0
            for serial in (serial for serial, pod in enumerate(self.span.pods) if pod.end is None):
                self._gone_at.setdefault(serial, now + grace)
        for serial in [serial for serial, time in self._gone_at.items() if time <= now]:
            self.span.pods[serial].end = self._gone_at.pop(serial)

    def mark_end(self, now: float) -> None:
        if self.span.end is None:
            self.span.end = now

    def next_change(self, now: float) -> float | None:
        return min(
            (t for t in (self._ends_at, *self._gone_at.values()) if t is not None and t > now), default=None
        )

    def report(self) -> AttemptReport:
        ran = [pod.serial for pod in self.wanted.pods if pod.serial < len(self.span.pods)]
        gone = [serial for serial in ran if self.span.pods[serial].end is not None]
        all_gone = len(gone) == len(ran)
        outcome, reason = self.ending or (None, None)
        pods = () if all_gone else tuple(PodReport(serial, gone=True) for serial in gone)
        return AttemptReport(
            attempt=self.wanted.id,
            running=True,
            gone=all_gone,
            outcome=outcome,
            reason=reason,
            pods=pods,
            blamed_nodes=self._blamed if outcome else (),
        )


class VirtualAgents:
    """The agents of all virtual clusters. A disconnected one exchanges nothing, while its pods run on."""

    def __init__(self, events: Iterable[ScenarioEvent] = ()) -> None:
        self.broken = BrokenNodes(events)
        self._attempts: dict[str, _VirtualAttempt] = {}
        self._disconnected: set[str] = set()
        self._unreported: dict[str, None] = {}
        # A heap of times, each with the attempt that changes then.
        self._changes: list[tuple[float, str]] = []

    def next_change(self) -> float | None:
        while self._changes and self._changes[0][1] not in self._attempts:
            heapq.heappop(self._changes)
        return self._changes[0][0] if self._changes else None

    def advance(self, now: float) -> None:
        while (time := self.next_change()) is not None and time <= now:
            self._advance(self._attempts[heapq.heappop(self._changes)[1]], now)

    def disconnect(self, cluster: str) -> None:
        self._disconnected.add(cluster)

    def reconnect(self, cluster: str, now: float) -> None:
        self._disconnected.discard(cluster)
        for virtual in self._attempts.values():
            if virtual.span.cluster == cluster:
                virtual.apply_assignment(now, self.broken)
                self._advance(virtual, now)

    def assign(self, attempt: Attempt, job: SimulatedJob, now: float) -> None:
        if attempt.state in (AttemptState.CLAIMING, AttemptState.WITHDRAWN):
            return
        virtual = self._attempts.get(attempt.id)
        changed = virtual is None or virtual.wanted.pods != attempt.pods
        if virtual is None:
            virtual = self._attempts[attempt.id] = _VirtualAttempt(attempt, job, now)
            job.attempts.append(virtual.span)
        virtual.wanted, virtual.span.outcome = attempt, attempt.outcome
        if attempt.outcome:
            virtual.mark_end(now)
        if attempt.state is AttemptState.ENDED:
            del self._attempts[attempt.id]
        elif changed and attempt.cluster not in self._disconnected:
            virtual.apply_assignment(now, self.broken)
            self._advance(virtual, now)

    def take_reports(self) -> Iterator[tuple[str, AttemptReport]]:
        for attempt in list(self._unreported):
            virtual = self._attempts[attempt]
            if virtual.span.cluster not in self._disconnected:
                del self._unreported[attempt]
                yield virtual.span.cluster, virtual.report()

    def _advance(self, virtual: _VirtualAttempt, now: float) -> None:
        virtual.advance(now)
        self._unreported[virtual.wanted.id] = None
        if (time := virtual.next_change(now)) is not None:
            heapq.heappush(self._changes, (time, virtual.wanted.id))
