"""What one agent has yet to be told. Orders hold only committed state.

A commit hands over the attempts that it wrote. The database is read for the full exchange, and for attempts
that the agent reports and the engine does not have.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from dispatcher.api.agents import Orders, Position
from dispatcher.model.agents import AgentId
from dispatcher.model.features import missing_features
from dispatcher.model.fleet import Settings
from dispatcher.model.jobs import Attempt
from dispatcher.model.pools import NodeRequest
from dispatcher.model.reports import Assignment, AttemptReport
from dispatcher.model.states import AttemptState, PodState
from dispatcher.server.agents.assignments import Assignments, part_on
from dispatcher.server.leader.leader import Leader
from dispatcher.server.leader.recovery import audit_unknown
from dispatcher.store.queries.assignments import live_attempt_ids, read_attempts

_ATTEMPTS_IN_ORDERS = 200
_RUN = (AttemptState.STARTING, AttemptState.RUNNING)
_STOP = (AttemptState.STOPPING, AttemptState.ABANDONED)

# The time limit, the gang's port, and each pod's serial and state.
_Sent = tuple[float | None, int, tuple[tuple[int, PodState], ...]]


class OrderQueue:
    def __init__(
        self, leader: Leader, assignments: Assignments, agent: AgentId, features: frozenset[str]
    ) -> None:
        # The last report of each attempt that has ended for the agent or is not live in the engine, kept
        # until the agent is told that it may forget the attempt.
        self.unsettled: dict[str, AttemptReport] = {}
        self._leader = leader
        self._assignments = assignments
        self._cluster, self._node = agent
        self._features = features
        # By id, the newest committed state of each attempt to tell of, or None if that must be read.
        self._changed: dict[str, Attempt | None] = {}
        self._unconfirmed: set[str] = set()  # Only the database knows when these are confirmed.
        self._pods_sent: dict[str, _Sent] = {}  # for each attempt that the agent was told to run
        self._node_requests: tuple[NodeRequest, ...] | None = None  # None if the agent has the newest
        self._wake = asyncio.Event()

    def add(self, attempt_id: str, committed: Attempt | None = None) -> None:
        """Queues an attempt, so that the agent is sent its committed state."""
        self._changed[attempt_id] = None if attempt_id in self._unconfirmed else committed
        self._wake.set()

    def set_node_requests(self, committed: tuple[NodeRequest, ...]) -> None:
        self._node_requests = committed
        self._wake.set()

    async def orders(self, welcomed_at: Position, idle_seconds: float) -> AsyncIterator[Orders]:
        """Yields every live assignment, and then changes without end."""
        self._position = welcomed_at
        live = await self._leader.storage.read_for_agents(live_attempt_ids, self._cluster)
        for start in range(0, len(live), _ATTEMPTS_IN_ORDERS):
            some = dict.fromkeys(live[start : start + _ATTEMPTS_IN_ORDERS])
            async for orders in self._about(some, in_full_exchange=True):
                yield orders
        yield Orders(sent := self._newest_position(), complete=True)
        while True:
            changed = await self._next_changed(idle_seconds)
            # These go first. An agent that saw a new node given to a job would ask for another in its place.
            if (requests := self._node_requests) is not None:
                self._node_requests = None
                yield Orders(sent := self._newest_position(), node_requests=requests)
            async for orders in self._about(changed):
                sent = orders.position
                yield orders
            # An idle agent is sent the database's position too. The more agents know it, the sooner a
            # restored backup is noticed.
            if not self._changed and not self._wake.is_set() and sent != self._newest_position():
                yield Orders(sent := self._position)

    async def _next_changed(self, timeout_seconds: float) -> dict[str, Attempt | None]:
        if not self._changed and self._node_requests is None:
            self._wake.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    await self._wake.wait()
        return {each: self._changed.pop(each) for each in list(islice(self._changed, _ATTEMPTS_IN_ORDERS))}

    def _newest_position(self, read: Position | None = None) -> Position:
        known = filter(None, (self._position, self._leader.storage.position, read))
        self._position = max(known, key=lambda position: position.commit)
        return self._position

    async def _about(
        self, changed: Mapping[str, Attempt | None], *, in_full_exchange: bool = False
    ) -> AsyncIterator[Orders]:
        """Yields which of these attempts to run or stop, and which results are committed."""
        attempts, settings = await self._committed(changed)
        position = self._newest_position()
        to_run = [attempt for attempt in attempts if attempt.state in _RUN and self._has_part(attempt)]
        # The agent takes all that the full exchange lists to be booked.
        stopping = (each for each in attempts if not in_full_exchange or self._has_part(each))
        stops = [attempt.id for attempt in stopping if attempt.state in _STOP]
        ended = {attempt.id for attempt in attempts if attempt.state is AttemptState.ENDED}
        live = {attempt.id for attempt in attempts if attempt.state in (*_RUN, *_STOP)}
        over = [self.unsettled[each] for each in changed if each in self.unsettled and each not in live]
        settled = tuple(report.attempt for report in over if report.gone)
        # Stop the attempts that the database has as ended. Those that it does not know are left to run,
        # because they may have begun after a backup.
        stops += [report.attempt for report in over if report.attempt in ended and not report.gone]
        for attempt_id in settled:
            del self.unsettled[attempt_id]
        if unknown := [report for report in over if report.attempt not in ended]:
            with self._leader.changing() as state:
                for report in unknown:
                    audit_unknown(state, self._cluster, report, self._leader.clock.now())
            await self._leader.committed()
        for attempt_id in (*stops, *ended):
            self._pods_sent.pop(attempt_id, None)
        if stops:  # These need no spec, and so wait for no read.
            yield Orders(position, tuple(Assignment(each, run=False) for each in stops), settled)
            settled = ()
        to_run = list(filter(self._note_pods, to_run))
        by_id = {attempt.id: attempt for attempt in to_run}
        async for assignments in self._assignments.to_run(to_run, settings, self._unconfirmed):
            if self._node:
                assignments[:] = [
                    part_on(
                        self._node, each, by_id[each.attempt], unconfirmed=each.attempt in self._unconfirmed
                    )
                    for each in assignments
                ]
            yield Orders(position, self._with_cordoned_gpus(filter(self._can_take, assignments)), settled)
            settled = ()
        if settled:
            yield Orders(position, settled=settled)

    def _has_part(self, attempt: Attempt) -> bool:
        return not self._node or self._node in attempt.open_nodes

    def _note_pods(self, attempt: Attempt) -> bool:
        """Returns whether anything that matters to its agent has changed since it was last sent."""
        own = tuple([(pod.serial, pod.state) for pod in attempt.pods if self._node in ("", pod.node)])
        pods = attempt.terms.time_limit, attempt.parts.port, own
        earlier, self._pods_sent[attempt.id] = self._pods_sent.get(attempt.id), pods
        return pods != earlier

    async def _committed(self, changed: Mapping[str, Attempt | None]) -> tuple[list[Attempt], Settings]:
        if all(changed.values()):
            return list(filter(None, changed.values())), self._leader.catalog.settings
        stored = await self._leader.storage.read_for_agents(read_attempts, self._cluster, list(changed))
        self._newest_position(stored.position)
        self._unconfirmed = self._unconfirmed.difference(changed) | stored.unconfirmed
        # What a commit handed over before the read ended may be older than what was read.
        self._changed.update(dict.fromkeys(self._changed.keys() & changed.keys()))
        return stored.attempts, stored.settings

    def _with_cordoned_gpus(self, assignments: Iterable[Assignment]) -> tuple[Assignment, ...]:
        with self._leader.reading() as state:
            cordons = state.engine.state.node_records.cordons.get(self._cluster, {})
            own = [cordons.get(self._node, ())] if self._node else cordons.values()
            gpus = tuple(each.gpu for of_node in own for each in of_node if each.gpu)
        return tuple(replace(each, cordoned_gpus=gpus) if gpus else each for each in assignments)

    def _can_take(self, assignment: Assignment) -> bool:
        """The first orders go out before the engine hears of this agent and stops what it cannot run."""
        return not (assignment.spec and missing_features(assignment.spec.needs, self._features))
