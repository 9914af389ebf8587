"""One agent's stream. Assignments are read from the database, and reports are applied to the engine.

Both sides begin with a full exchange of their state, and send only changes after it.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from itertools import islice

import grpc

from dispatcher.api.agents import Heartbeat, Hello, Orders, Update, Welcome
from dispatcher.model import limits
from dispatcher.model.checks import check_node, check_text, quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.features import feature_offers, missing_features
from dispatcher.model.nodes import Node
from dispatcher.model.reports import Assignment, AttemptReport
from dispatcher.server.leader.commit_loop import Leader
from dispatcher.server.leader.recovery import audit_unknown, report_unconfirmed
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.rpc.calls import AgentRefusal, StreamingCall
from dispatcher.store.queries.assignments import live_attempt_ids, read_assignments
from dispatcher.store.queries.lease import position

_ATTEMPTS_IN_READ = 200
_MAX_ID_BYTES = 256


class AgentSession:
    def __init__(self, leader: Leader, hello: Hello, stream: StreamingCall, *, recovered: bool) -> None:
        self.hello = hello
        self.stream = stream
        self.connected = False  # whether the engine has been given the agent's full exchange
        # The stream of the agent process that this one replaces. That agent is told to exit only after this
        # one's full exchange, because this connection may be a late one from a process that has died.
        self.displaced: StreamingCall | None = None
        self._leader = leader
        self._recovered = recovered
        self._features = feature_offers(hello.features)
        self._changed: dict[str, None] = {}  # ids of attempts that the agent has yet to be told about
        self._wake = asyncio.Event()
        # The last report of each attempt that has ended for the agent or is not live in the engine, kept
        # until the agent is told that it may forget the attempt.
        self._unsettled: dict[str, AttemptReport] = {}
        self._first_nodes: dict[str, Node] = {}
        self._first_reports: dict[str, AttemptReport] = {}
        self._first_offers: frozenset[str] | None = None

    def mark_changed(self, attempt: str) -> None:
        """Queues an attempt, so that the agent is sent its committed state."""
        self._changed[attempt] = None
        self._wake.set()

    async def outgoing(self, heartbeat_seconds: float) -> AsyncIterator[Welcome | Orders | Heartbeat]:
        """Yields the welcome and every live assignment, and then changes and heartbeats without end."""
        read = self._leader.storage.read
        sent = await read(position)
        yield Welcome(sent, heartbeat_seconds, self._recovered)
        live = await read(live_attempt_ids, self.hello.cluster)
        for start in range(0, len(live), _ATTEMPTS_IN_READ):
            yield await self._orders(live[start : start + _ATTEMPTS_IN_READ])
        yield Orders(sent := await read(position), complete=True)
        while True:
            orders = await self._orders(await self._next_changed(heartbeat_seconds))
            # An idle agent is sent the database's position too. The more agents know it, the sooner a
            # restored backup is noticed.
            idle = orders == Orders(sent)
            yield Heartbeat() if idle else orders
            sent = orders.position

    async def _next_changed(self, timeout_seconds: float) -> list[str]:
        if not self._changed:
            self._wake.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    await self._wake.wait()
        ids = list(islice(self._changed, _ATTEMPTS_IN_READ))
        for attempt in ids:
            del self._changed[attempt]
        return ids

    async def _orders(self, ids: Sequence[str]) -> Orders:
        """Builds the message about these attempts: which to run or stop, and which results are committed."""
        assigned = await self._leader.storage.read(read_assignments, self.hello.cluster, ids)
        over = [self._unsettled[a] for a in ids if a not in assigned.live and a in self._unsettled]
        settled = tuple(report.attempt for report in over if report.gone)
        # Stop the attempts that the database has as ended. Those that it does not know are left to run,
        # because they may have begun after a backup.
        stops = [Assignment(r.attempt, run=False) for r in over if r.attempt in assigned.ended and not r.gone]
        for attempt in settled:
            del self._unsettled[attempt]
        if unknown := [report for report in over if report.attempt not in assigned.ended]:
            with self._leader.changing() as state:
                for report in unknown:
                    audit_unknown(state, self.hello.cluster, report, self._leader.clock.now())
            await self._leader.committed()
        live = filter(self._can_take, assigned.live.values())
        return Orders(assigned.position, assignments=(*live, *stops), settled=settled)

    def _can_take(self, assignment: Assignment) -> bool:
        """The first orders go out before the engine hears of this agent and stops what it cannot run."""
        return not (assignment.spec and missing_features(assignment.spec.needs, self._features))

    def _with_features(self, offers: frozenset[str] | None) -> frozenset[str] | None:
        return self._features.union(offers or ()) if self._features else offers

    def apply_update(self, update: Update) -> None:
        for node in update.nodes:
            try:
                check_node(node)
            except Invalid as error:
                raise error.within(f"nodes[{quoted(node.name)}]") from None
        for report in update.reports:
            check_text("reports.attempt", report.attempt, _MAX_ID_BYTES)
            check_text("reports.job", report.job, _MAX_ID_BYTES)
        if self.connected:
            self._apply_changes(update)
        else:
            self._apply_first(update)

    def _apply_first(self, update: Update) -> None:
        """Collects the agent's full exchange, and gives it to the engine only once it is complete."""
        for name in update.removed_nodes:
            self._first_nodes.pop(name, None)
        self._first_nodes |= {node.name: node for node in update.nodes}
        self._first_reports |= {report.attempt: report for report in update.reports}
        if update.offers is not None:
            self._first_offers = update.offers
        if len(self._first_nodes) > limits.MAX_NODES:
            raise Invalid("nodes", f"the cluster has more than the limit of {limits.MAX_NODES:,}")
        if not update.complete:
            return
        cluster, now = self.hello.cluster, self._leader.clock.now()
        with self._leader.changing() as state:
            offers = self._with_features(self._first_offers)
            state.engine.connect(cluster, self._first_nodes.values(), now, self.hello.backend, offers)
            state.bind(cluster, self.hello.records_id)
            self.connected = True
            for report in self._first_reports.values():
                self._report(state, report, now)
        self._first_nodes, self._first_reports = {}, {}
        if self.displaced:
            self.displaced.end(
                AgentRefusal(
                    grpc.StatusCode.ABORTED, f"another agent has connected for the cluster {cluster!r}"
                )
            )
            self.displaced = None

    def _apply_changes(self, update: Update) -> None:
        cluster, now = self.hello.cluster, self._leader.clock.now()
        with self._leader.changing() as state:
            if update.nodes or update.removed_nodes:
                state.engine.update_nodes(cluster, update.nodes, update.removed_nodes, now)
            if update.offers is not None:
                state.engine.set_offers(cluster, self._with_features(update.offers), now)
            for report in update.reports:
                self._report(state, report, now)

    def _report(self, state: LeaderState, report: AttemptReport, now: float) -> None:
        attempt = state.engine.attempt(report.attempt)
        if attempt is not None and attempt.cluster == self.hello.cluster:
            if attempt.id in state.unconfirmed:
                report_unconfirmed(state, attempt, report, now)
            else:
                state.engine.report(self.hello.cluster, report, now)
            if report.gone:
                # It is settled when the commit of the attempt's end marks it as changed.
                self._unsettled[report.attempt] = report
        elif (earlier := self._unsettled.get(report.attempt)) is None or earlier.gone != report.gone:
            self._unsettled[report.attempt] = report
            self.mark_changed(report.attempt)
