"""The discrete-event simulator, whose virtual clock jumps from each event to the next."""

from __future__ import annotations

import heapq
import math
from collections import deque
from collections.abc import Callable
from itertools import count

from dispatcher.formats.scenario import Action, Scenario, ScenarioEvent
from dispatcher.model.changes import Stored
from dispatcher.model.dependency_graph import LocalTarget
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Job
from dispatcher.model.node_records import Cordon
from dispatcher.model.nodes import NodeId
from dispatcher.model.reports import AttemptReport
from dispatcher.model.states import JobState
from dispatcher.scheduling import Engine
from dispatcher.simulation.agents import VirtualAgents
from dispatcher.simulation.links import ScenarioLinks, has_links
from dispatcher.simulation.pools import VirtualPools
from dispatcher.simulation.timeline import QuarantineSpan, Sample, SimulatedJob, Timeline

_ACTOR = "scenario"
_MOST_SAMPLES = 720


class Simulation:
    def __init__(self, scenario: Scenario, *, sampled: bool = False) -> None:
        """Raises `Invalid` for what the service would refuse."""
        attempt_numbers = count()
        self.engine = Engine(Stored(), 0, lambda: str(next(attempt_numbers)), audited=False)
        self.engine.apply(scenario.fleet, _ACTOR, 0)
        self._nodes = scenario.fleet.nodes
        for cluster, nodes in self._nodes.items():
            self.engine.connect(cluster, nodes, 0)
        self._capacities = {each.cluster.spec.name: each.capacity for each in self.engine.clusters()}
        self.jobs = self._simulated_jobs(scenario)
        self._links = ScenarioLinks(scenario.jobs) if has_links(scenario.jobs) else None
        self.finished = 0
        self._arrivals = deque(sorted(self.jobs, key=lambda job: job.submit))
        self._events = deque(sorted(scenario.events, key=lambda event: event.at))
        # A heap of times, each with the job to cancel then.
        self._cancellations: list[tuple[float, str]] = []
        self._agents = VirtualAgents(scenario.events)
        has_pools = any(cluster.pools for cluster in scenario.fleet.clusters)
        self._pools = VirtualPools(self.engine) if has_pools else None
        self._submitted: list[SimulatedJob] = []  # A job's id is its index in this list.
        self._samples: list[Sample] | None = [] if sampled else None
        self._sample_every = 1.0
        self._quarantines: dict[tuple[NodeId, float], QuarantineSpan] = {}

    def run(self, until: float | None = None, after_each_step: Callable[[], None] = lambda: None) -> Timeline:
        now = 0.0
        while True:
            self._step(now)
            after_each_step()
            following = self._next_event_time()
            # Nodes that only wait to be removed do not make a simulation longer.
            if self._pools and (following < math.inf or until is not None):
                following = min(following, self._pools.next_change())
            if following == math.inf or (until is not None and following > until):
                break
            self._sample_until(following)
            now = following
        end = now if until is None else until
        self._sample_until(end)
        for number, job in enumerate(self._submitted):
            if job.state is JobState.PENDING:
                job.reason = self.engine.why(str(number))[0]
        quarantines = list(self._quarantines.values())
        if self._pools and until is None:
            self._pools.run_out()
        added = self._pools.spans if self._pools else []
        return Timeline(
            self.jobs, self._sample(end), self._samples or [], self._capacities, quarantines, added
        )

    def _simulated_jobs(self, scenario: Scenario) -> list[SimulatedJob]:
        jobs = []
        for index, entry in enumerate(scenario.jobs):
            try:
                spec = self.engine.check_spec(entry.spec)
            except Invalid as error:
                raise error.within(f"jobs[{index}]") from error
            terms = spec.terms()
            jobs += [
                SimulatedJob(
                    name=name,
                    queue=spec.queue,
                    priority=spec.priority,
                    terms=terms,
                    submit=entry.submit + copy * entry.every,
                    runtime=entry.runtime,
                    cancel=entry.cancel,
                    recorded_wait=entry.recorded_wait,
                    user=entry.user,
                    fail=entry.fail,
                    entry=index,
                    copy=copy,
                )
                for copy, name in enumerate(spec.job_names())
            ]
        return jobs

    def _next_event_time(self) -> float:
        # What is remembered of bad nodes and of pools that timed out matters only to jobs.
        remembers = self.engine.state.node_records.records or self._pools
        only_memories_left = self.finished == len(self.jobs) and remembers
        times = (
            self._arrivals[0].submit if self._arrivals else None,
            self._events[0].at if self._events else None,
            self._next_cancellation(),
            self._agents.next_change(),
            None if only_memories_left else self.engine.next_wakeup(),
        )
        return min((time for time in times if time is not None), default=math.inf)

    def _next_cancellation(self) -> float | None:
        while self._cancellations and not self.engine.job(self._cancellations[0][1]):
            heapq.heappop(self._cancellations)
        return self._cancellations[0][0] if self._cancellations else None

    def _step(self, now: float) -> None:
        self._agents.advance(now)
        self._deliver_reports(now)
        if self._pools:
            self._pools.add_nodes(now)
        while self._events and self._events[0].at <= now:
            self._apply_event(self._events.popleft(), now)
        if self._arrivals and self._arrivals[0].submit <= now:
            self._submit_arrivals(now)
        while (time := self._next_cancellation()) is not None and time <= now:
            self.engine.cancel(heapq.heappop(self._cancellations)[1], _ACTOR, now)
        while True:
            self.engine.schedule(now)
            self._record_changes(now)
            reports = self._deliver_reports(now)
            # A report that only says that a job has started changes no decision, so it needs no further
            # cycle.
            if not any(report.gone or report.outcome or report.pods for report in reports) and not (
                self._pools and self._pools.follow_cycle(now)
            ):
                break
        if reports:
            self._record_changes(now)

    def _record_changes(self, now: float) -> None:
        changes = self.engine.take_changes()
        if self._links:
            self._links.note_endings(changes)
        for engine_job in changes.jobs.values():
            job = self._submitted[engine_job.seq]
            job.state, job.reason = engine_job.state, engine_job.reason
            self.finished += engine_job.state.final
        for node, record in changes.node_records.items():
            if record and (quarantine := record.quarantine):
                span = QuarantineSpan(*node, start=now, until=quarantine.until)
                self._quarantines.setdefault((node, span.until), span)
        for attempt in changes.attempts.values():
            self._agents.assign(attempt, self._submitted[int(attempt.job)], now)

    def _deliver_reports(self, now: float) -> list[AttemptReport]:
        reports = list(self._agents.take_reports())
        for cluster, report in reports:
            self.engine.report(cluster, report, now)
        return [report for _, report in reports]

    def _submit_arrivals(self, now: float) -> None:
        jobs = []
        while self._arrivals and self._arrivals[0].submit <= now:
            jobs.append(self._new_job(self._arrivals.popleft(), now))
        if self._links is None:
            for job in jobs:
                self.engine.submit([job], now)
            return
        self._record_changes(now)  # The new jobs may wait for some that have just ended.
        places = (LocalTarget(each.entry, each.copy) for each in self._submitted[-len(jobs) :])
        self.engine.submit(jobs, now, self._links.link(list(zip(jobs, places, strict=True))))

    def _new_job(self, job: SimulatedJob, now: float) -> Job:
        seq = len(self._submitted)
        self._submitted.append(job)
        engine_job = Job(
            id=str(seq),
            seq=seq,
            name=job.name,
            user=job.user,
            owner=job.user,
            queue=job.queue,
            priority=job.priority,
            terms=job.terms,
            submitted_at=now,
            waiting_since=now,
        )
        if job.cancel is not None:
            heapq.heappush(self._cancellations, (job.cancel, engine_job.id))
        return engine_job

    def _apply_event(self, event: ScenarioEvent, now: float) -> None:
        node = event.cluster, event.node
        match event.action:
            case Action.BREAK:
                self._agents.broken.faults[node] = event
            case Action.REPAIR:
                self._agents.broken.faults.pop(node, None)
            case Action.CORDON if event.node:
                self.engine.cordon_node(node, Cordon(_ACTOR), now)
            case Action.UNCORDON if event.node:
                self.engine.uncordon_node(node, Cordon(_ACTOR), now)
            case Action.CORDON:
                self.engine.cordon(event.cluster, _ACTOR, now)
            case Action.UNCORDON:
                self.engine.uncordon(event.cluster, _ACTOR, now)
            case Action.DISCONNECT:
                self._agents.disconnect(event.cluster)
                self.engine.disconnect(event.cluster, now)
            case Action.RECONNECT:
                self._agents.reconnect(event.cluster, now)
                added = self._pools.nodes_of(event.cluster) if self._pools else []
                self.engine.connect(event.cluster, [*self._nodes[event.cluster], *added], now)
                self._deliver_reports(now)

    def _sample_until(self, end: float) -> None:
        """Samples up to `end`, halving the rate as needed, since the length is not known in advance."""
        samples = self._samples
        while samples is not None and (time := len(samples) * self._sample_every) < end:
            if end > _MOST_SAMPLES * self._sample_every:
                samples[:] = samples[::2]
                self._sample_every *= 2
            else:
                samples.append(self._sample(time))

    def _sample(self, time: float) -> Sample:
        return Sample(time, self.engine.queues(time), self.engine.clusters())
