"""The backend whose pods are processes on this machine."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Set
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from agent.backend import AgentRecord, Backend
from agent.concurrency import in_own_thread, race
from agent.ending import Ending
from agent.local.attempt import LocalAttempt
from agent.local.host.accounts import Accounts
from agent.local.host.enforcement import NoEnforcement
from agent.local.host.gpus import Gpus
from agent.local.host.host import Host
from agent.local.host.network import interface_variables
from agent.local.host.ports import Ports
from agent.local.logs.pruning import keep_pruning
from agent.local.logs.source import LocalLogs
from agent.local.meter import LocalMeter
from agent.local.records.attempt_record import AttemptRecord
from agent.local.records.files import RecordFiles
from agent.local.tunnels.source import LocalTunnels
from agent.view import ClusterView
from dispatcher.api.agents import Position
from dispatcher.model import specs
from dispatcher.model.errors import Conflict
from dispatcher.model.features import FIXED_LIMIT_OFFER, GPU_OFFER
from dispatcher.model.nodes import Node
from dispatcher.model.reports import Assignment, AttemptReport
from dispatcher.model.resources import GPU, Resources
from dispatcher.model.states import Outcome, Reason

log = logging.getLogger(__name__)

_RESTORE_SECONDS = 1.0
_DRAINED = Ending(Outcome.PREEMPTED, Reason.DRAINED, "its cluster's agent was shut down")


class LocalBackend(Backend):
    kind = specs.Backend.LOCAL

    def __init__(
        self,
        folder: Path,
        locks: Path,
        nodes: Iterable[Node],
        gpus: Gpus,
        accounts: Accounts,
        enforcement: NoEnforcement | None = None,
        *,
        node: str = "",
        address: str = "",
    ) -> None:
        """`folder` belongs to this cluster alone. `locks` is shared by all clusters on this machine."""
        self.node, self.address = node, address
        self._files = RecordFiles(folder)
        self._locks = locks
        self._enforcement = enforcement or NoEnforcement()
        labels = self._enforcement.labels
        self._nodes = {each.name: replace(each, labels={**each.labels, **labels}) for each in nodes}
        self._gpus = gpus
        self._accounts = accounts
        self._attempts: dict[str, LocalAttempt] = {}
        self.logs = LocalLogs(self._files, self._attempts)
        self.tunnels = LocalTunnels(self._files, self._attempts)
        self._unbooked: Set[str] = frozenset()
        self._draining = False
        self._writing = asyncio.Lock()  # for the folder and the agent's own record
        self._cleanup = ExitStack()

    @property
    def how_to_start_afresh(self) -> str:
        return f"delete {self._files.agent_record_file}"

    async def open(self, view: ClusterView) -> AgentRecord:
        self._view = view
        self._cleanup.callback(self._files.close)
        try:
            await in_own_thread(self._files.wait_for_previous_agent)
            # These calls may block, because nothing else runs on the event loop yet.
            agent_record = self._files.open()
            loaded = self._files.load()
            self._locks.mkdir(exist_ok=True)
            variables = interface_variables(self.address) if self.node else {}
            self._host = Host(
                self._nodes, self._accounts, self._gpus, Ports(self._locks), self._enforcement, variables
            )
        except OSError as error:
            raise Conflict(f"cannot keep records in {self._files.path}: {error}") from None
        self._cleanup.callback(self._host.ports.close)
        for attempt, record in loaded.items():
            self._adopt(attempt, record).resume()
        await self._gpus.refresh()
        self._cleanup.callback(asyncio.create_task(self._gpus.watch(self._publish_nodes)).cancel)
        self._cleanup.callback(asyncio.create_task(keep_pruning(self._files.logs, self._attempts)).cancel)
        self._cleanup.callback(asyncio.create_task(self._keep_restoring()).cancel)
        self._publish_nodes()
        offers = {
            FIXED_LIMIT_OFFER + attempt
            for attempt, record in loaded.items()
            if not all(start.extendable for start in record.starts.values())
        }
        offers.update(GPU_OFFER + index for index in self._gpus.nodes_of(self._nodes.values()))
        if offers:
            view.set_offers(frozenset(offers))
        self.meter = LocalMeter(self._host, self._attempts)
        return agent_record

    async def close(self) -> None:
        await asyncio.gather(*(attempt.close() for attempt in self._attempts.values()))
        self._cleanup.close()

    async def save_position(self, seen: Position) -> None:
        async with self._writing:
            await in_own_thread(self._files.save_position, seen)

    async def run(self, assignment: Assignment) -> None:
        attempt = self._attempt(assignment.attempt)
        if self._draining:
            attempt.end(_DRAINED)
        await attempt.run(assignment)

    async def stop(self, attempt: str) -> None:
        await self._attempt(attempt).stop()

    async def forget(self, attempt: str) -> None:
        if attempt in self._attempts:
            await self._attempts[attempt].discard()
            del self._attempts[attempt]
        await in_own_thread(self._enforcement.remove_cgroups_of, attempt)
        await in_own_thread(self._files.delete, attempt)

    def set_unbooked(self, attempts: Set[str]) -> None:
        self._unbooked = attempts
        self._publish_nodes()

    async def drain(self, kill: bool = False) -> None:
        """Takes no more work, and returns once no pod is left. The jobs go back to their queues."""
        self._draining = True
        self._publish_nodes()
        with suppress(OSError):
            self._files.announce_shutdown()
        live = [attempt for attempt in self._attempts.values() if not attempt.gone.is_set()]
        if live and not kill:
            log.info("stopping the pods of %d job(s); a second signal kills them at once", len(live))
        for attempt in live:
            attempt.end(_DRAINED, kill)
        for attempt in live:
            await attempt.gone.wait()
        for attempt in () if kill else list(self._attempts.values()):
            # What cannot be saved now is saved by the next agent.
            await race(attempt.workspaces.saved(), self.transfers.disconnected.wait())

    async def _keep_restoring(self) -> NoReturn:
        """Writes deleted records again, since without them no pod could start or record its exit."""

        def restore(attempts: list[LocalAttempt]) -> list[LocalAttempt]:
            self._files.restore()
            self._locks.mkdir(exist_ok=True)
            return [attempt for attempt in attempts if attempt.needs_restoring()]

        while True:
            await asyncio.sleep(_RESTORE_SECONDS)
            # A lasting failure also fails `save_position`, whose caller reports it.
            with suppress(OSError, Conflict):
                async with self._writing:
                    for attempt in await in_own_thread(restore, list(self._attempts.values())):
                        attempt.refresh_soon()

    def _attempt(self, attempt: str) -> LocalAttempt:
        return self._attempts.get(attempt) or self._adopt(attempt, AttemptRecord())

    def _adopt(self, attempt: str, record: AttemptRecord) -> LocalAttempt:
        files = self._files.attempt(attempt)
        self._attempts[attempt] = LocalAttempt(
            attempt, files, record, self._host, self.transfers, self._publish_report
        )
        return self._attempts[attempt]

    def _publish_report(self, report: AttemptReport) -> None:
        self._view.set_report(report)
        if report.attempt in self._unbooked:
            self._publish_nodes()

    def _publish_nodes(self) -> None:
        unbooked: defaultdict[str, Resources] = defaultdict(Resources)
        for attempt in self._unbooked & self._attempts.keys():
            record = self._attempts[attempt].record
            for serial in record.present:
                unbooked[record.planned[serial].node] += record.planned[serial].requests
        for node in self._nodes.values():
            # Foreign GPUs are detected only when the cluster has one node, which is this machine.
            used = node.used + unbooked[node.name] + {GPU: len(self._gpus.foreign)}
            self._view.set_node(replace(node, used=used, usable=node.usable and not self._draining))
