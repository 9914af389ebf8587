"""Drives an engine directly, with the audit on, as the server does."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice

from benchmarks import workload
from dispatcher.model.changes import Changes, Stored
from dispatcher.model.fleet import Fleet, QueueSpec
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.reports import AttemptReport
from dispatcher.model.specs import JobSpec, Terms
from dispatcher.model.states import AttemptState, JobState, Outcome
from dispatcher.scheduling import Engine

_BATCH = 500


class EngineDriver:
    def __init__(self, clusters: int, nodes_in_each: int, queues: Sequence[QueueSpec]) -> None:
        self.now = 0.0
        self._numbers = count()
        self._terms: dict[object, Terms] = {}
        self.engine = Engine(Stored(), 0, lambda: f"attempt-{next(self._numbers)}")
        self.engine.apply(Fleet(queues=tuple(queues)), "admin", 0)
        for number in range(clusters):
            self.engine.connect(f"cluster-{number}", workload.nodes(nodes_in_each, seed=number), 0)
        self.live: dict[str, Attempt] = {}
        self.cycle()

    def jobs(self, specs: Iterable[JobSpec]) -> list[Job]:
        jobs = []
        for spec in specs:
            [pods], seq = spec.pod_sets, next(self._numbers)
            shape = pods.count, pods.requests, spec.time_limit
            terms = self._terms[shape] = self._terms.get(shape) or spec.terms()
            jobs.append(
                Job(
                    id=str(seq),
                    seq=seq,
                    name=spec.name,
                    user="ada",
                    queue=spec.queue,
                    priority=spec.priority,
                    terms=terms,
                    submitted_at=self.now,
                    waiting_since=self.now,
                )
            )
        return jobs

    def cycle(self, submit: Sequence[Job] = (), end: Sequence[Attempt] = ()) -> tuple[float, Changes]:
        """Runs a cycle one second later. Returns the engine's CPU time, and the changes."""
        self.now += 1
        reports = [
            (a.cluster, AttemptReport(a.id, gone=True, outcome=None if a.outcome else Outcome.SUCCEEDED))
            for a in end
        ]
        began = time.process_time()
        self.engine.submit(submit, self.now)
        for cluster, report in reports:
            self.engine.report(cluster, report, self.now)
        self.engine.schedule(self.now)
        changes = self.engine.take_changes()
        took = time.process_time() - began
        for attempt in changes.attempts.values():
            self.live[attempt.id] = attempt
            if attempt.state.final:
                del self.live[attempt.id]
            elif attempt.state is AttemptState.STARTING:
                self.engine.report(attempt.cluster, AttemptReport(attempt.id, running=True), self.now)
        self.engine.take_changes()
        return took, changes

    def fill(self, specs: Iterator[JobSpec]) -> None:
        """Submits jobs until half of a batch find no room, and cancels those that wait."""
        waiting: list[Job] = []
        while len(waiting) < _BATCH / 2:
            jobs = self.jobs(islice(specs, _BATCH))
            self.cycle(submit=jobs)
            self.settle()
            waiting = [job for job in self.engine.state.jobs.values() if job.state is JobState.PENDING]
            for job in waiting:
                self.engine.cancel(job.id, "admin", self.now)

    def settle(self) -> None:
        """Ends the victims' attempts and runs cycles, until no victim is left."""
        self.cycle()
        while self.victims:
            self.cycle(end=self.victims)

    @property
    def victims(self) -> list[Attempt]:
        return [attempt for attempt in self.live.values() if attempt.outcome]
