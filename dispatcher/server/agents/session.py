"""One agent's stream: orders out of the database, and reports into the engine."""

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
    def __init__(self, leader: Leader, hello: Hello, stream: StreamingCall, recovered: bool) -> None:
        self.hello = hello
        self.stream = stream
        self.connected = False  # its full exchange is in, and the engine has been told
        # Another process's stream, told to exit only once this one is known not to be a dead one's late dial.
        self.displaced: StreamingCall | None = None
        self._leader = leader
        self._recovered = recovered
        self._changed: dict[str, None] = {}  # attempts of which the agent has yet to be told
        self._wake = asyncio.Event()
        # The last reports of attempts that are over for the agent or for the engine.
        self._unsettled: dict[str, AttemptReport] = {}
        self._first_nodes: dict[str, Node] = {}
        self._first_reports: dict[str, AttemptReport] = {}
        self._first_offers: frozenset[str] | None = None

    def mark_changed(self, attempt: str) -> None:
        self._changed[attempt] = None
        self._wake.set()

    async def outgoing(self, heartbeat_seconds: float) -> AsyncIterator[Welcome | Orders | Heartbeat]:
        read = self._leader.storage.read
        sent = await read(position)
        yield Welcome(sent, heartbeat_seconds, self._recovered)
        live = await read(live_attempt_ids, self.hello.cluster)
        for start in range(0, len(live), _ATTEMPTS_IN_READ):
            yield await self._orders(live[start : start + _ATTEMPTS_IN_READ])
        yield Orders(sent := await read(position), complete=True)
        while True:
            orders = await self._orders(await self._next_changed(heartbeat_seconds))
            # An idle agent is told the position too: the more know it, the sooner a restore is noticed.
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
        assigned = await self._leader.storage.read(read_assignments, self.hello.cluster, ids)
        over = [self._unsettled[a] for a in ids if a not in assigned.live and a in self._unsettled]
        settled = tuple(report.attempt for report in over if report.gone)
        # What has ended here is stopped there. What was never known here is not ours to delete.
        stops = [Assignment(r.attempt, run=False) for r in over if r.attempt in assigned.ended and not r.gone]
        for attempt in settled:
            del self._unsettled[attempt]
        if unknown := [report for report in over if report.attempt not in assigned.ended]:
            with self._leader.changing() as state:
                for report in unknown:
                    audit_unknown(state, self.hello.cluster, report, self._leader.clock.now())
            await self._leader.committed()
        return Orders(assigned.position, (*assigned.live.values(), *stops), settled)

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
        """The engine sees nothing of the full exchange until it can see all of it."""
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
            state.engine.connect(
                cluster, self._first_nodes.values(), now, self.hello.backend, self._first_offers
            )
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
                state.engine.set_offers(cluster, update.offers, now)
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
                self._unsettled[report.attempt] = report  # the commit of its end will bring it up
        elif (earlier := self._unsettled.get(report.attempt)) is None or earlier.gone != report.gone:
            self._unsettled[report.attempt] = report
            self.mark_changed(report.attempt)
