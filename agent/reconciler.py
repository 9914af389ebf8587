"""Makes a backend match the dispatcher's assignments: the agent's side of the protocol, without gRPC.

A connection is `hello`, `welcome`, and then any number of `receive` and `take_update`. None of them blocks.
Each attempt that needs work gets a task of its own, which acts on its latest desired state.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass, field, replace
from enum import IntEnum

from agent.backend import AgentRecord, Backend, NotYet
from agent.concurrency import race, wait_for_event
from agent.position import PositionTracker
from agent.tunnels.source import idling_if_interactive
from agent.view import ClusterView
from dispatcher.api.agents import Hello, Orders, Position, Update, Welcome
from dispatcher.model.errors import Refusal
from dispatcher.model.reports import Assignment, AttemptReport
from dispatcher.model.states import Outcome, Reason

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 10.0
RECORDS_PATIENCE = 5.0  # seconds for which writes may fail before the agent stops taking jobs


class _Goal(IntEnum):
    """What should become of an attempt. It only ever rises, so a late message cannot restart an attempt."""

    RUN = 0
    LOST = 1
    REFUSE = 2
    STOP = 3
    FORGET = 4


@dataclass(slots=True)
class _DesiredState:
    goal: _Goal = _Goal.RUN
    assignment: Assignment | None = None
    busy: bool = False
    untouched: bool = False  # It is new, and the backend has not been told of it, so nothing of it exists.
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Reconciler:
    def __init__(
        self,
        cluster: str,
        process_id: str,
        backend: Backend,
        view: ClusterView,
        agent_record: AgentRecord,
        first_pause: float = 0.1,
        *,
        before_forget: Callable[[str], Awaitable[None]] | None = None,
    ) -> None:
        """`backend` must be open. `first_pause` is the first wait before a failed call to it is retried."""
        self._hello = Hello(
            cluster=cluster,
            records_id=agent_record.records_id,
            process_id=process_id,
            backend=backend.kind,
            features=backend.features,
            node=backend.node,
            address=backend.address,
        )
        self._backend = backend
        self._view = view
        self._tracker = PositionTracker(backend, agent_record.seen)
        self._first_pause = first_pause
        self._before_forget = before_forget
        self._desired: dict[str, _DesiredState] = {}
        self._storing: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        # A repeated message could restart an attempt that was just settled. Orders from older commits are
        # refused, so only the attempts settled at the newest commit need to be remembered.
        self._settled_at_this_commit: set[str] = set()
        self._unbooked: set[str] = set()
        self._booked: set[str] = set()
        self._orders_complete = False
        self._update_complete = False

    def hello(self) -> Hello:
        """Begins a connection."""
        self._booked.clear()
        self._backend.doubt_node_requests()
        self._orders_complete = self._update_complete = False
        return replace(self._hello, seen=self._tracker.position)

    def welcome(self, welcome: Welcome) -> None:
        """Raises `DatabaseMismatch` if the connection must end, or a `Refusal` if the agent must exit."""
        if welcome.node != self._hello.node:
            raise Refusal("the dispatcher is too old for agents with --node; upgrade it first")
        if welcome.recovered:
            self._tracker.replace(welcome.position)
            self._settled_at_this_commit.clear()  # A restored database may hold these attempts as live.
        else:
            self._advance(welcome.position)

    def receive(self, orders: Orders) -> None:
        """Raises `DatabaseMismatch`, having changed nothing, if the connection must end."""
        self._advance(orders.position)
        if orders.node_requests is not None:
            self._backend.request_nodes(orders.node_requests)
        unbooked = self._unbooked.copy()
        for assignment in orders.assignments:
            self._assign(assignment)
        for attempt in orders.settled:
            self._settle(attempt)
        if orders.complete and not self._orders_complete:
            self._orders_complete = True
            self._unbooked = self._view.reports.keys() - self._booked
            self._view.changed.set()
        if self._unbooked != unbooked:
            self._backend.set_unbooked(frozenset(self._unbooked))
        self._spawn(self._store_position())

    def take_update(self) -> Update | None:
        """Returns the update to send now, if any. Ask again when the view's `changed` is set."""
        if not (self._orders_complete and self._view.visible):
            return None
        if self._update_complete:
            return self._view.take_changes()
        self._update_complete = True
        return self._view.take_everything()

    async def idle(self) -> None:
        """Returns once every order has been passed on to the backend."""
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        if self._storing:
            self._tasks.add(self._storing)
            self._storing.add_done_callback(self._tasks.discard)
        for task in self._tasks:
            task.cancel()
        await self.idle()

    def _advance(self, position: Position) -> None:
        moved = position != self._tracker.position
        self._tracker.advance(position)
        if moved:
            self._settled_at_this_commit.clear()

    def _assign(self, assignment: Assignment) -> None:
        attempt = assignment.attempt
        if attempt in self._settled_at_this_commit:
            return
        if assignment.run or not self._orders_complete:
            self._booked.add(attempt)
            self._unbooked.discard(attempt)
        elif attempt not in self._booked:
            # The dispatcher has ended the attempt, but its pods hold room until they are gone.
            self._unbooked.add(attempt)
        desired = self._desired.get(attempt)
        if desired is None:
            unknown = attempt not in self._view.reports
            desired = self._desired[attempt] = _DesiredState(
                _Goal.LOST if unknown and assignment.launched else _Goal.RUN,
                untouched=unknown and assignment.run and not assignment.launched,
            )
        if desired.goal < _Goal.STOP and assignment != desired.assignment:
            desired.goal, desired.assignment = desired.goal if assignment.run else _Goal.STOP, assignment
            # A stop must be answered even if the attempt was gone before it came.
            self._view.repeat_report(attempt)
            self._wake_worker(attempt, desired)

    def _settle(self, attempt: str) -> None:
        self._settled_at_this_commit.add(attempt)
        self._booked.discard(attempt)
        report = self._view.reports.get(attempt)
        if report and report.gone:
            self._unbooked.discard(attempt)
            desired = self._desired.setdefault(attempt, _DesiredState())
            desired.goal = _Goal.FORGET
            self._wake_worker(attempt, desired)
        elif report:
            # Only an explicit stop deletes pods, so these count as another owner's use.
            self._unbooked.add(attempt)

    def _wake_worker(self, attempt: str, desired: _DesiredState) -> None:
        desired.changed.set()
        if not desired.busy:
            desired.busy = True
            self._spawn(self._work(attempt, desired))

    async def _work(self, attempt: str, desired: _DesiredState) -> None:
        pause = self._first_pause
        while desired.changed.is_set() and self._desired.get(attempt) is desired:
            desired.changed.clear()
            try:
                await self._step(attempt, desired)
            except NotYet as waiting:
                if str(waiting):
                    self._report_stuck(attempt, waiting)
                ended = asyncio.wait(
                    waiting.tasks, timeout=_LONGEST_PAUSE, return_when=asyncio.FIRST_COMPLETED
                )
                await race(ended, desired.changed.wait())
                desired.changed.set()
            except Exception as error:
                self._report_stuck(attempt, error)
                await wait_for_event(desired.changed, pause)
                desired.changed.set()
                pause = min(2 * pause, _LONGEST_PAUSE)
        desired.busy = False

    async def _step(self, attempt: str, desired: _DesiredState) -> None:
        if desired.goal is _Goal.RUN and desired.untouched and self._view.fault:
            desired.goal = _Goal.REFUSE
        # A stop does not wait for the position to be stored. Stopping is always safe, and a full disk must
        # not delay it.
        if desired.goal in (_Goal.RUN, _Goal.FORGET):
            await self._tracker.store()
            if desired.changed.is_set():
                return  # The new desired state may come from a position that is not stored yet.
        match desired.goal:
            case _Goal.RUN if desired.assignment:
                desired.untouched = False
                await self._backend.run(idling_if_interactive(desired.assignment))
            case _Goal.REFUSE:
                # No record holds this refusal, so the attempt is gone only once its stop is committed.
                self._view.set_report(
                    AttemptReport(
                        attempt, outcome=Outcome.REFUSED, reason=Reason.UNSUITABLE, message=self._view.fault
                    )
                )
            case _Goal.STOP if desired.untouched and self._view.fault:
                report = self._view.reports.get(attempt, AttemptReport(attempt))
                self._view.set_report(replace(report, gone=True))
            case _Goal.LOST:
                message = "it was running, but its cluster has no record of it"
                self._view.set_report(
                    AttemptReport(attempt, outcome=Outcome.FAILED, reason=Reason.LOST, message=message)
                )
            case _Goal.STOP:
                await self._backend.stop(attempt)
            case _Goal.FORGET:
                if self._before_forget:
                    await self._before_forget(attempt)
                await self._backend.forget(attempt)
                # If it is booked, a restored database still needs to hear its result.
                if attempt not in self._booked:
                    self._view.drop_report(attempt)
                    del self._desired[attempt]

    def _report_stuck(self, attempt: str, error: Exception) -> None:
        cause = str(error) or type(error).__name__
        log.warning("attempt %s is stuck, and will be tried again: %s", attempt, cause)
        report = self._view.reports.get(attempt, AttemptReport(attempt))
        if report.outcome is None and not report.gone:
            self._view.set_report(replace(report, message=cause))

    async def _store_position(self) -> None:
        try:
            await self._tracker.store()
        except Exception as error:  # Each step that needs the position stores it again first.
            if self._storing is None or self._storing.done():
                log.warning("cannot record how far the dispatcher has come: %s", error)
                self._storing = asyncio.create_task(self._keep_storing())

    async def _keep_storing(self) -> None:
        """Tries until the position is stored. An agent that cannot write can run no job, so takes none."""
        loop, pause = asyncio.get_running_loop(), self._first_pause
        patience_ends = loop.time() + RECORDS_PATIENCE
        while True:
            await asyncio.sleep(pause)
            pause = min(2 * pause, 1.0)
            try:
                await self._tracker.store()
                break
            except Exception as error:
                if loop.time() >= patience_ends:
                    fault = f"its agent cannot write its records: {error}"
                    if not self._view.fault:
                        log.error("taking no jobs until the records can be written: %s", error)
                    self._view.set_fault(fault)
        if self._view.fault:
            log.info("the records can be written again")
            self._view.set_fault("")

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
