"""The engine's state at one moment, from which copies can be built on another thread."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from itertools import count

from dispatcher.model.changes import Stored
from dispatcher.model.jobs import Job
from dispatcher.model.pipelines import LinkRecords
from dispatcher.model.states import TAKES_NO_TURN, JobState, Reason
from dispatcher.scheduling.engine import Engine
from dispatcher.scheduling.state.engine_state import EngineState

MOST_JOBS = 250_000  # A copy takes as much memory as the engine itself.
MOST_ALLOCATIONS = 25_000  # Allocations are copied while the engine waits.
_LARGE = 20_000  # jobs
_SMALL = 5_000  # jobs and nodes


def is_small(state: EngineState) -> bool:
    """Whether several copies can be made and run while a caller waits."""
    return len(state.jobs) + sum(len(cluster.table) for cluster in state.clusters.values()) <= _SMALL


def is_large(state: EngineState) -> bool:
    """Whether even one copy takes longer to make than a caller should wait."""
    return len(state.jobs) > _LARGE


def can_be_copied(state: EngineState) -> bool:
    return len(state.jobs) <= MOST_JOBS and len(state.allocations) <= MOST_ALLOCATIONS


class Snapshot:
    """The engine's jobs, attempts and fleet at one moment."""

    def __init__(self, state: EngineState, now: float) -> None:
        """This is quick, since waiting jobs are only listed here and are copied later."""
        self.now = now
        self._jobs = list(state.jobs.values())
        self._placed = {
            job_id: allocation.job.snapshot() for job_id, allocation in state.allocation_of.items()
        }
        self._attempts = [allocation.attempt.snapshot() for allocation in state.allocations.values()]
        self._stuck = [attempt for attempt, allocation in state.allocations.items() if allocation.stuck]
        self._connections = {
            name: (c.connected, c.awaited, c.briefly_silent, c.record) for name, c in state.clusters.items()
        }
        self._gates = list(state.blocked.gates.values())
        self._sweeps = list(state.blocked.sweeps.values())
        self._machines = {
            name: (c.awaited_machines.copy(), c.long_silent) for name, c in state.clusters.items()
        }
        self._awaited_until = state.awaited_until
        self._fleet = Stored(
            queues=[queue.spec for queue in state.tree.defined()],
            usage={queue.name: queue.usage for queue in state.tree.defined()},
            user_usage=state.tree.user_usage(),
            clusters=[cluster.record for cluster in state.clusters.values()],
            nodes={name: cluster.table.nodes.copy() for name, cluster in state.clusters.items()},
            settings=state.settings,
            node_records=state.node_records.records.copy(),
            sweep_tallies=state.node_records.tallies.copy(),
        )

    def engine(self, *, audited: bool = False) -> Engine:
        """Builds a new engine from the snapshot, which costs as much as a restart."""
        stored = replace(
            self._fleet,
            jobs=[job.snapshot() for job in (*self._placed.values(), *self._waiting)],
            attempts=[attempt.snapshot() for attempt in self._attempts],
            links=LinkRecords(self._sweeps, [each for gate in self._gates for each in gate.conditions]),
        )
        numbers = count()
        engine = Engine(stored, self.now, lambda: f"copy-{next(numbers)}", audited=audited)
        state = engine.state
        state.awaited_until = self._awaited_until
        for attempt in self._stuck:
            allocation = state.allocations[attempt]
            allocation.stuck = True
            allocation.cluster.rebook(allocation)
        for name, cluster in state.clusters.items():
            cluster.connected, cluster.awaited, cluster.briefly_silent, cluster.record = self._connections[
                name
            ]
            awaited, cluster.long_silent = self._machines[name]
            cluster.awaited_machines = awaited.copy()
            state.cluster_changed(cluster)
        return engine

    @cached_property
    def _waiting(self) -> list[Job]:
        jobs = [_as_waiting(job.snapshot()) for job in self._jobs if job.id not in self._placed]
        closed = {gate.id for gate in self._gates if not gate.is_open}
        for job in jobs if closed else ():
            if job.links.gate in closed and job.reason is not Reason.HELD:
                job.reason = Reason.WAITING_FOR_JOBS  # It may have been cancelled since it was listed.
        return jobs


def _as_waiting(job: Job) -> Job:
    """Makes the job pending again, since the engine may have started or ended it after it was listed."""
    job.state, job.cluster, job.finished_at = JobState.PENDING, None, None
    if job.reason not in TAKES_NO_TURN:
        job.reason = None if job.not_before is None else Reason.BACKOFF
    return job
