"""The engine's events and views."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from dispatcher.model.agents import AgentId
from dispatcher.model.changes import Changes, Stored
from dispatcher.model.errors import NotFound
from dispatcher.model.fleet import ClusterStatus, Fleet, QueueSpec, QueueStatus
from dispatcher.model.fleet_diff import FleetChange
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.machines import Machine
from dispatcher.model.node_records import Cordon, NodeStatus
from dispatcher.model.nodes import Node, NodeId
from dispatcher.model.pipelines import LinkRecords
from dispatcher.model.reports import AttemptReport
from dispatcher.model.specs import DEFAULT_QUEUE, Backend, JobSpec
from dispatcher.model.states import AttemptState, JobState, Reason
from dispatcher.scheduling.actions import unblock
from dispatcher.scheduling.actions.extend import Extension, extend
from dispatcher.scheduling.backfill.reservations import Reservations
from dispatcher.scheduling.backfill.start_forecast import StartForecasts
from dispatcher.scheduling.cycle.scheduling_cycle import Cycle
from dispatcher.scheduling.pending.job_groups import JobGroup
from dispatcher.scheduling.placement.node_table import NodeRoom
from dispatcher.scheduling.preemption.search_budget import SearchBudget
from dispatcher.scheduling.quota import submit_limits
from dispatcher.scheduling.state import (
    configuration_events,
    fleet_events,
    job_events,
    lifecycle,
    machine_events,
    node_events,
    parts,
    unstarted,
)
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.invariants import validate
from dispatcher.scheduling.state.undo_log import UndoLog
from dispatcher.scheduling.state.views.cluster_status import cluster_statuses, node_room
from dispatcher.scheduling.state.views.node_status import node_statuses
from dispatcher.scheduling.state.views.queue_status import queue_statuses
from dispatcher.scheduling.state.wait_reasons import audit_blocked, explain
from dispatcher.scheduling.structures.stepping import ShouldYield


class Engine:
    """The scheduler. Events change its state and decide nothing, and `schedule` decides.

    `now` must never go backwards. An event that raises a `Refusal` has changed nothing. Changes are gathered
    until `take_changes`, and an engine that is rebuilt from them makes the same decisions.
    """

    def __init__(
        self,
        stored: Stored,
        now: float,
        new_attempt_id: Callable[[], str],
        *,
        await_clusters_for: float = 0,
        audited: bool = True,
    ) -> None:
        """Every cluster starts disconnected.

        Nothing is reclaimed until all have connected, or `await_clusters_for` seconds have passed.
        """
        # Code outside the engine only reads the state.
        state = self.state = EngineState(stored, now, new_attempt_id, audited=audited)
        self._cycle = Cycle(state, SearchBudget(), StartForecasts(state.allocation_table, state.fit_counts))
        if DEFAULT_QUEUE not in state.tree:
            state.changes.queues[DEFAULT_QUEUE] = default = QueueSpec(DEFAULT_QUEUE)
            state.tree.put([default])
        fleet_events.await_clusters(state, stored.alive_at, until=now + await_clusters_for)

    # Jobs

    def check_spec(self, spec: JobSpec) -> JobSpec:
        """Checks the spec against its queue's limits.

        If it has no time limit, it gets the longest allowed.
        """
        spec = submit_limits.check_spec(self.state.tree, self.state.settings.flavors, spec)
        return self.state.exclusive.bounded(spec)

    def submit(self, jobs: Iterable[Job], now: float, links: LinkRecords | None = None) -> None:
        """`links` has the jobs' gates, and their sweeps if those are new or have a copy rerun."""
        state = self._event(now)
        jobs = list(jobs)
        for job in jobs:
            state.add_job(job)
        for job in jobs if state.node_records.tallies else ():
            state.node_records.add_example(job)
        if links:
            state.blocked.submit(links, jobs)
            audit_blocked(state, jobs)
        state.enqueue(*jobs)

    def cancel(self, job_id: str, actor: str, now: float, why: str = "") -> None:
        lifecycle.cancel(self._event(now), self._live(job_id), actor, why)

    def hold(self, job_id: str, actor: str, now: float) -> None:
        job_events.hold(self._event(now), self._live(job_id), actor)

    def release(self, job_id: str, actor: str, now: float) -> None:
        job_events.release(self._event(now), self._live(job_id), actor)

    def set_priority(self, job_id: str, priority: int, actor: str, now: float) -> None:
        job_events.set_priority(self._event(now), self._live(job_id), priority, actor)

    def extend(self, job_id: str, extension: Extension, now: float) -> None:
        extend(self._event(now), self.reservations, self._live(job_id), extension)

    def end_interactive(self, job_id: str, exit_code: int | None, actor: str, now: float) -> None:
        job_events.end_interactive(self._event(now), self._live(job_id), exit_code, actor)

    # The fleet

    def configuration(self) -> Fleet:
        return configuration_events.configuration(self.state)

    def diff(self, entries: Fleet, prune: Collection[str] = ()) -> list[FleetChange]:
        return configuration_events.diff(self.state, entries, prune)

    def apply(self, entries: Fleet, actor: str, now: float, prune: Collection[str] = ()) -> list[FleetChange]:
        """Each of the lists in `prune`, such as `queues`, loses what `entries` leaves out."""
        return configuration_events.apply(self._event(now), entries, actor, prune)

    def delete_queue(self, name: str, actor: str, now: float) -> None:
        configuration_events.delete(self._event(now), "queues", name, actor)

    def delete_channel(self, name: str, actor: str, now: float) -> None:
        configuration_events.delete(self._event(now), "channels", name, actor)

    def delete_flavor(self, name: str, actor: str, now: float) -> None:
        configuration_events.delete(self._event(now), "flavors", name, actor)

    def delete_cluster(self, name: str, actor: str, now: float, *, force: bool = False) -> None:
        """With `force`, the jobs of a silent cluster are requeued, although they may still run there."""
        fleet_events.delete_cluster(self._event(now), name, actor, force=force)

    def cordon(self, cluster: str, actor: str, now: float, reason: str = "") -> None:
        fleet_events.cordon(self._event(now), cluster, actor, reason)

    def uncordon(self, cluster: str, actor: str, now: float, reason: str = "") -> None:
        fleet_events.uncordon(self._event(now), cluster, actor, reason)

    def drain(self, cluster: str, deadline: float | None, actor: str, now: float, reason: str = "") -> None:
        """Cordons the cluster and, `deadline` seconds from now, requeues what is still there."""
        fleet_events.drain(self._event(now), cluster, deadline, actor, reason)

    def cordon_node(self, node: NodeId, order: Cordon, now: float) -> None:
        node_events.cordon(self._event(now), node, order)

    def uncordon_node(self, node: NodeId, order: Cordon, now: float) -> None:
        node_events.uncordon(self._event(now), node, order)

    def drain_node(self, node: NodeId, order: Cordon, now: float) -> None:
        node_events.cordon(self._event(now), node, order, drain=True)

    # Agents

    def connect(
        self,
        cluster: str,
        nodes: Iterable[Node],
        now: float,
        backend: Backend | None = None,
        offers: frozenset[str] | None = None,
    ) -> None:
        """Registers the cluster if it is new. Report its attempts before the next `schedule`."""
        fleet_events.connect(self._event(now), cluster, list(nodes), backend, offers)

    def update_nodes(self, cluster: str, changed: Iterable[Node], removed: Iterable[str], now: float) -> None:
        fleet_events.update_nodes(self._event(now), cluster, list(changed), set(removed))

    def set_offers(self, cluster: str, offers: frozenset[str] | None, now: float) -> None:
        fleet_events.set_offers(self._event(now), cluster, offers)

    def disconnect(self, cluster: str, now: float) -> None:
        fleet_events.disconnect(self._event(now), cluster)

    def connect_machine(self, cluster: str, node: Node, machine: Machine, now: float) -> None:
        """Like `connect`, for a node that has an agent of its own."""
        machine_events.connect(self._event(now), cluster, node, machine)

    def set_machine_offers(self, agent: AgentId, offers: frozenset[str], now: float) -> None:
        machine_events.set_offers(self._event(now), agent, offers)

    def disconnect_machine(self, agent: AgentId, now: float) -> None:
        machine_events.disconnect(self._event(now), agent)

    def delete_machine(self, agent: AgentId, actor: str, now: float, *, force: bool = False) -> None:
        """With `force`, the jobs of a silent machine are requeued, although they may still run there."""
        machine_events.delete(self._event(now), agent, actor, force=force)

    def doubt_unstarted(self, now: float) -> None:
        machine_events.doubt_unstarted(self._event(now))

    def report(self, cluster: str, report: AttemptReport, now: float, node: str = "") -> None:
        """With `node`, the report is about that machine's part of the attempt."""
        allocation = self.state.allocations.get(report.attempt)
        if (
            allocation
            and allocation.cluster.name == cluster
            and allocation.attempt.state is not AttemptState.CLAIMING
        ):
            if node:
                parts.take_report(self._event(now), allocation, node, report)
                return
            lifecycle.take_report(self._event(now), allocation, report)
            if report.displaced_pods:
                unstarted.drop_displaced_pods(self.state, allocation, report)

    def stop_idle(self, attempt_id: str, message: str, now: float) -> None:
        """Fails a running attempt whose GPUs have been idle for too long. The engine gets no measurements."""
        if allocation := self.state.allocations.get(attempt_id):
            lifecycle.stop_idle(self._event(now), allocation, message)

    # Deciding

    def schedule(self, now: float, should_yield: ShouldYield | None = None) -> bool:
        """Runs a cycle. Returns false if it yielded before the end, and should then be called again soon."""
        self.state.now = now
        # A dry run acts on no deadline and starts no claim, since those changes could not be undone.
        steps = self._cycle.run_passes if self.state.undo else self._cycle.run
        return steps(should_yield or (lambda: False))

    def unblock(self, now: float, should_yield: ShouldYield) -> bool:
        """Does only the step of a cycle that acts on the endings which other jobs waited for."""
        return unblock.unblock(self._event(now), should_yield)

    def next_wakeup(self) -> float | None:
        """Returns when to call `schedule` if no event comes first."""
        state = self.state
        times = [
            state.allocation_timers.next(),
            state.job_timers.next(),
            state.avoidance_timers.next(),
            self._cycle.next_wakeup(),
            *fleet_events.deadlines(state),
        ]
        return min((time for time in times if time is not None and time < math.inf), default=None)

    def take_changes(self) -> Changes:
        """Returns a copy of all that has changed since the last call."""
        changes, self.state.changes = self.state.changes, Changes()
        pools = {
            name: each.pools for name in changes.node_requests if (each := self.state.clusters.get(name))
        }
        return replace(
            changes,
            node_requests={name: each.requests() if each else () for name, each in pools.items()},
            jobs={job_id: job.snapshot() for job_id, job in changes.jobs.items()},
            attempts={attempt_id: attempt.snapshot() for attempt_id, attempt in changes.attempts.items()},
        )

    # Dry runs

    @contextmanager
    def dry_run(self, now: float, only: Collection[str] = ()) -> Iterator[Engine]:
        """Yields the engine itself, and undoes every change afterwards.

        Only `submit`, `schedule` and read it.

        `only` lists the ids of the jobs that will be submitted. Then just their groups get a turn, and the
        jobs that reserved in the last pass reserve again.
        """
        state, real = self.state, self._cycle
        undo = state.undo = UndoLog(state)
        state.now, self._cycle = now, real.for_dry_run(only)
        try:
            yield self
        finally:
            state.undo, self._cycle = None, real
            undo.restore()
            if undo.moved_others:
                real.drop_paused_pass()

    # Views. They show what is decided, which may not be committed yet.

    @property
    def reservations(self) -> Reservations | None:
        """The reservations that the last complete pass made."""
        return self._cycle.reservations

    def job(self, job_id: str) -> Job | None:
        return self.state.jobs.get(job_id)

    def attempt(self, attempt_id: str) -> Attempt | None:
        allocation = self.state.allocations.get(attempt_id)
        return allocation.attempt if allocation else None

    def why(self, job_id: str) -> tuple[Reason | None, str]:
        """Returns why a pending job waits, as a code and in words."""
        return self._why(job_id, explain)

    def why_each(self, job_ids: Iterable[str]) -> list[tuple[Reason | None, str]]:
        """Returns `why` for each job. Jobs of one group share the work."""
        explain_once = cache(explain)
        return [self._why(job_id, explain_once) for job_id in job_ids]

    def _why(self, job_id: str, explain: Callable[[JobGroup, float], str]) -> tuple[Reason | None, str]:
        job = self.job(job_id)
        if job is None or job.state is not JobState.PENDING:
            return None, ""
        if job.reason:
            return job.reason, job.message
        group = self.state.pending.group_of(job)
        if group.reason is None:
            return None, "it has not had its first turn yet"
        return group.reason, explain(group, self.state.now) + (f" ({job.message})" if job.message else "")

    def queues(self, now: float) -> list[QueueStatus]:
        """Returns each queue's status, parents before their children."""
        return queue_statuses(self.state, now)

    def clusters(self) -> list[ClusterStatus]:
        return cluster_statuses(self.state)

    def nodes(self, cluster: str) -> NodeRoom:
        if cluster not in self.state.clusters:
            raise NotFound(f"there is no cluster {cluster!r}")
        return node_room(self.state, cluster)

    def node_statuses(self, cluster: str, positions: range, now: float) -> list[NodeStatus]:
        """Describes the nodes at those positions in the list that `nodes` gives."""
        return node_statuses(self.state, self.state.clusters[cluster], positions, now)

    def validate(self) -> None:
        """Recomputes every running total from the jobs and attempts, and compares.

        It is slow, and meant for tests.
        """
        validate(self.state)

    def _event(self, now: float) -> EngineState:
        self.state.now = now
        self._cycle.notice_event()
        return self.state

    def _live(self, job_id: str) -> Job:
        if job_id not in self.state.jobs:
            raise NotFound(f"there is no live job {job_id}")
        return self.state.jobs[job_id]
