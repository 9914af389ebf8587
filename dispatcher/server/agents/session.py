"""One agent's stream. Its reports are applied to the engine, and `orders.py` has what it is told.

Both sides begin with a full exchange of their state, and send only changes after it.
"""

from __future__ import annotations

import grpc

from dispatcher.api.agents import Hello, Update, Welcome
from dispatcher.model import limits
from dispatcher.model.checks import check_range, check_text, quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.features import feature_offers
from dispatcher.model.fleet_checks import check_node
from dispatcher.model.machines import Machine
from dispatcher.model.nodes import Node
from dispatcher.model.reports import AttemptReport
from dispatcher.model.states import AttemptState
from dispatcher.server.agents.assignments import Assignments
from dispatcher.server.agents.bindings import refusal_of
from dispatcher.server.agents.orders import OrderQueue
from dispatcher.server.leader.copy_counts import CopyCounts
from dispatcher.server.leader.leader import Leader
from dispatcher.server.leader.recovery import report_unconfirmed
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.rpc.calls import AgentRefusal, StreamingCall
from dispatcher.store.queries.lease import position

_MAX_ID_BYTES = 256


class AgentSession:
    def __init__(
        self,
        leader: Leader,
        assignments: Assignments,
        copy_counts: CopyCounts,
        hello: Hello,
        stream: StreamingCall,
        *,
        recovered: bool,
    ) -> None:
        self.hello = hello
        self.stream = stream
        self.connected = False  # whether the engine has been given the agent's full exchange
        # The stream of the agent process that this one replaces. That agent is told to exit only after this
        # one's full exchange, because this connection may be a late one from a process that has died.
        self.displaced: StreamingCall | None = None
        self._leader = leader
        self._copy_counts = copy_counts
        self._recovered = recovered
        self._features = feature_offers(hello.features)
        self.queue = OrderQueue(leader, assignments, hello.agent, self._features)
        self._first_nodes: dict[str, Node] = {}
        self._first_reports: dict[str, AttemptReport] = {}
        self._first_offers: frozenset[str] | None = None

    async def welcome(self, heartbeat_seconds: float) -> Welcome:
        return Welcome(
            await self._leader.storage.read_for_agents(position),
            heartbeat_seconds,
            self._recovered,
            self.hello.node,
        )

    def _with_features(self, offers: frozenset[str] | None) -> frozenset[str] | None:
        return self._features.union(offers or ()) if self._features else offers

    def apply_update(self, update: Update) -> None:
        own = self.hello.node
        if own and (update.removed_nodes or any(node.name != own for node in update.nodes)):
            raise Invalid("nodes", f"the agent of the node {own!r} may report only that node")
        for node in update.nodes:
            try:
                check_node(node)
            except Invalid as error:
                raise error.within(f"nodes[{quoted(node.name)}]") from None
        for report in update.reports:
            check_text("reports.attempt", report.attempt, _MAX_ID_BYTES)
            check_text("reports.job", report.job, _MAX_ID_BYTES)
            check_range("reports.port", report.port, 0, 65_535)
            check_range("reports.counts", len(report.counts), 0, limits.MAX_POD_SETS)
            for counts in report.counts:
                check_text("reports.counts.role", counts.role, _MAX_ID_BYTES)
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
        now = self._leader.clock.now()
        with self._leader.changing() as state:
            self._connect(state, now)
            self.connected = True
            for report in self._first_reports.values():
                self._report(state, report, now)
        self._first_nodes, self._first_reports = {}, {}
        if self.displaced:
            self.displaced.end(
                AgentRefusal(grpc.StatusCode.ABORTED, f"another agent has connected for {self.hello.agent}")
            )
            self.displaced = None

    def _connect(self, state: LeaderState, now: float) -> None:
        hello, offers = self.hello, self._with_features(self._first_offers)
        # Agents with and without `--node` may both have said hello before either had bound the name.
        if refusal := refusal_of(state, hello):
            raise refusal
        if not hello.node:
            state.engine.connect(hello.cluster, self._first_nodes.values(), now, hello.backend, offers)
            state.bind(hello.cluster, hello.records_id)
        elif node := self._first_nodes.get(hello.node):
            machine = Machine(hello.records_id, hello.address, offers or frozenset())
            state.engine.connect_machine(hello.cluster, node, machine, now)
        else:
            raise Invalid("nodes", f"the agent of the node {hello.node!r} must report that node")

    def _apply_changes(self, update: Update) -> None:
        cluster, now = self.hello.cluster, self._leader.clock.now()
        with self._leader.changing() as state:
            if update.nodes or update.removed_nodes:
                state.engine.update_nodes(cluster, update.nodes, update.removed_nodes, now)
            if update.offers is not None and self.hello.node:
                state.engine.set_machine_offers(self.hello.agent, self._features | update.offers, now)
            elif update.offers is not None:
                state.engine.set_offers(cluster, self._with_features(update.offers), now)
            for report in update.reports:
                self._report(state, report, now)

    def _report(self, state: LeaderState, report: AttemptReport, now: float) -> None:
        attempt, node = state.engine.attempt(report.attempt), self.hello.node
        if attempt is not None and attempt.cluster == self.hello.cluster:
            if report.counts and attempt.state is not AttemptState.ABANDONED:
                self._copy_counts.note(attempt.job, report.counts)
            if attempt.id in state.unconfirmed:
                report_unconfirmed(state, attempt, report, now, node)
            else:
                state.engine.report(self.hello.cluster, report, now, node)
            if node and attempt.stop_at is not None and attempt.parts[node].gone and not report.gone:
                self.queue.add(attempt.id)  # The machine was given up, and has come back with its pods.
            # An attempt can end without the word of every machine that has a record of it.
            if report.gone or node:
                # It is settled when the commit of the attempt's end marks it as changed.
                self.queue.unsettled[report.attempt] = report
        elif (earlier := self.queue.unsettled.get(report.attempt)) is None or earlier.gone != report.gone:
            self.queue.unsettled[report.attempt] = report
            self.queue.add(report.attempt)
