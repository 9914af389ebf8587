"""The backend whose pods are processes on this machine."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Set
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from agent.backend import Backend, Memory
from agent.ending import Ending
from agent.local.accounts import Account
from agent.local.attempt import LocalAttempt
from agent.local.facts import Facts
from agent.local.gpus import Gpus
from agent.local.host import Host
from agent.local.logs import LocalLogs
from agent.local.ports import Ports
from agent.local.pruning import keep_pruning
from agent.local.records import ClusterRecords
from agent.view import ClusterView
from agent.waiting import in_own_thread
from dispatcher.api.agents import Position
from dispatcher.model import specs
from dispatcher.model.errors import Conflict
from dispatcher.model.nodes import Node
from dispatcher.model.reports import Assignment, AttemptReport
from dispatcher.model.resources import GPU, Resources
from dispatcher.model.states import Outcome, Reason

log = logging.getLogger(__name__)

_DRAINED = Ending(Outcome.PREEMPTED, Reason.DRAINED, "its cluster's agent was shut down")


class LocalBackend(Backend):
    kind = specs.Backend.LOCAL

    def __init__(
        self, folder: Path, locks: Path, nodes: Iterable[Node], gpus: Gpus, account: Account
    ) -> None:
        """`folder` belongs to this cluster alone. `locks` is shared by all clusters on this machine."""
        self._records = ClusterRecords(folder)
        self._locks = locks
        self._nodes = {node.name: node for node in nodes}
        self._gpus = gpus
        self._account = account
        self._attempts: dict[str, LocalAttempt] = {}
        self.logs = LocalLogs(self._records, self._attempts)
        self._unbooked: Set[str] = frozenset()
        self._draining = False
        self._cleanup = ExitStack()

    @property
    def how_to_start_afresh(self) -> str:
        return f"delete {self._records.memory_file}"

    async def open(self, view: ClusterView) -> Memory:
        self._view = view
        self._cleanup.callback(self._records.close)
        try:
            await in_own_thread(self._records.wait_for_leaver)
            # These calls may block, because nothing else runs on the event loop yet.
            memory = self._records.open()
            loaded = self._records.load()
            self._locks.mkdir(exist_ok=True)
            self._host = Host(self._nodes, self._account, self._gpus, Ports(self._locks))
        except OSError as error:
            raise Conflict(f"cannot keep records in {self._records.path}: {error}") from None
        self._cleanup.callback(self._host.ports.close)
        for attempt, facts in loaded.items():
            self._take_up(attempt, facts).resume()
        await self._gpus.survey()
        self._cleanup.callback(asyncio.create_task(self._gpus.watch(self._publish_nodes)).cancel)
        self._cleanup.callback(asyncio.create_task(keep_pruning(self._records.logs, self._attempts)).cancel)
        self._publish_nodes()
        return memory

    async def close(self) -> None:
        await asyncio.gather(*(attempt.close() for attempt in self._attempts.values()))
        self._cleanup.close()

    async def remember(self, seen: Position) -> None:
        await in_own_thread(self._records.remember, seen)

    async def run(self, assignment: Assignment) -> None:
        attempt = self._attempt(assignment.attempt)
        if self._draining:
            attempt.end(_DRAINED)
        await attempt.run(assignment)

    async def stop(self, attempt: str) -> None:
        await self._attempt(attempt).stop()

    async def forget(self, attempt: str) -> None:
        if attempt in self._attempts:
            await self._attempts.pop(attempt).close()
        await in_own_thread(self._records.delete, attempt)

    def set_unbooked(self, attempts: Set[str]) -> None:
        self._unbooked = attempts
        self._publish_nodes()

    async def drain(self, kill: bool = False) -> None:
        """Takes no more work, and returns once no pod is left. The jobs go back to their queues."""
        self._draining = True
        self._publish_nodes()
        with suppress(OSError):
            self._records.announce_leaving()
        live = [attempt for attempt in self._attempts.values() if not attempt.gone.is_set()]
        if live and not kill:
            log.info("stopping the pods of %d job(s); a second signal kills them at once", len(live))
        for attempt in live:
            attempt.end(_DRAINED, kill)
        for attempt in live:
            await attempt.gone.wait()

    def _attempt(self, attempt: str) -> LocalAttempt:
        return self._attempts.get(attempt) or self._take_up(attempt, Facts())

    def _take_up(self, attempt: str, facts: Facts) -> LocalAttempt:
        records = self._records.attempt(attempt)
        self._attempts[attempt] = LocalAttempt(attempt, records, facts, self._host, self._publish_report)
        return self._attempts[attempt]

    def _publish_report(self, report: AttemptReport) -> None:
        self._view.set_report(report)
        if report.attempt in self._unbooked:
            self._publish_nodes()

    def _publish_nodes(self) -> None:
        unbooked: defaultdict[str, Resources] = defaultdict(Resources)
        for attempt in self._unbooked & self._attempts.keys():
            facts = self._attempts[attempt].facts
            for serial in facts.present:
                unbooked[facts.planned[serial].node] += facts.planned[serial].requests
        for node in self._nodes.values():
            # Foreign GPUs are detected only when the cluster has one node, which is this machine.
            used = node.used + unbooked[node.name] + {GPU: len(self._gpus.foreign)}
            self._view.set_node(replace(node, used=used, usable=node.usable and not self._draining))
