"""Runs a copy of the engine into the future, assuming that every job runs to its time limit."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable
from typing import NamedTuple

from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.jobs import Attempt
from dispatcher.model.reports import AttemptReport, PodReport
from dispatcher.model.states import AttemptState, PodState
from dispatcher.scheduling.explain.snapshot import Snapshot
from dispatcher.scheduling.explain.virtual_autoscaler import VirtualAutoscaler
from dispatcher.scheduling.structures.stepping import ShouldYield, Steps


class Start(NamedTuple):
    time: float
    cluster: str


class ForwardSimulation:
    """Stands in for the agents: pods start at once and use all of their grace.

    Silent clusters stay silent. Pools give their nodes in their `provisionTime`, and keep them.
    """

    def __init__(self, snapshot: Snapshot, should_yield: ShouldYield, *, audited: bool = False) -> None:
        self.engine = snapshot.engine(audited=audited)
        self.now = snapshot.now
        self.starts: dict[str, Start] = {}  # each job's first start since the snapshot, by job id
        self.admissions: list[Decision] = []  # empty unless `audited`
        self.evictions: list[Decision] = []  # with the shrinks; empty unless `audited`
        self._should_yield = should_yield
        # a heap of the times at which attempts have something to report
        self._due: list[tuple[float, str]] = []
        self._autoscaler = VirtualAutoscaler(self.engine)

    def play(self, until: float = math.inf) -> Steps:
        """Runs until nothing more can happen by `until`.

        It yields at least once for each simulated moment.
        """
        self.engine.take_changes()
        self._autoscaler.order_earlier()
        self._schedule_reports(allocation.attempt for allocation in self.engine.state.allocations.values())
        while True:
            yield from self._run_moment()
            yield
            times = (
                self._due[0][0] if self._due else None,
                self.engine.next_wakeup(),
                self._autoscaler.next_arrival,
            )
            following = min((time for time in times if time is not None), default=math.inf)
            if following == math.inf or following > until:
                return
            self.now = max(self.now, following)

    def _run_moment(self) -> Steps:
        self._report()
        for cluster, arrivals in self._autoscaler.take_arrivals(self.now).items():
            self.engine.update_nodes(cluster, [node for _, node in arrivals], (), self.now)
        while True:
            while not self.engine.schedule(self.now, self._should_yield):
                yield
            changes = self.engine.take_changes()
            self._autoscaler.order(changes.node_requests, self.now)
            self.admissions += [
                decision for decision in changes.decisions if decision.kind is DecisionKind.ADMIT
            ]
            self.evictions += [decision for decision in changes.decisions if decision.claimant]
            attempts = changes.attempts.values()
            for attempt in attempts:
                if attempt.state is AttemptState.STARTING:
                    self.starts.setdefault(attempt.job, Start(self.now, attempt.cluster))
            self._schedule_reports(attempts)
            if not self._report():
                return

    def _schedule_reports(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            times = {gone for _, gone in _stopping(attempt)}
            if attempt.state is AttemptState.STARTING or attempt.unready_since is not None:
                times.add(self.now)
            for time in times:
                heapq.heappush(self._due, (time, attempt.id))

    def _report(self) -> bool:
        """Sends the engine the reports that are due, and returns whether any pod has gone."""
        freed = False
        while self._due and self._due[0][0] <= self.now:
            allocation = self.engine.state.allocations.get(heapq.heappop(self._due)[1])
            if allocation is None or allocation.stuck or not allocation.is_heard:
                continue
            attempt, stopping = allocation.attempt, _stopping(allocation.attempt)
            pods = tuple(PodReport(serial, gone=True) for serial, time in stopping if time <= self.now)
            gone = attempt.stop_at is not None and len(pods) == len(stopping)
            self.engine.report(
                attempt.cluster, AttemptReport(attempt.id, running=True, gone=gone, pods=pods), self.now
            )
            freed |= bool(pods)
        return freed


def _stopping(attempt: Attempt) -> list[tuple[int, float]]:
    """Returns the serial of each pod that was told to stop, with the time at which its grace ends."""
    return [
        (pod.serial, pod.stop_at + attempt.terms.grace)
        for pod in attempt.pods
        if pod.state is PodState.RELEASING and pod.stop_at is not None
    ]
