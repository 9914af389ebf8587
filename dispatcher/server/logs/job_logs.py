"""Serves a job's logs: from its agent while that has them, and otherwise from what is stored."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import aclosing

from dispatcher.api.errors import LimitReached
from dispatcher.model import limits
from dispatcher.model.changes import Changes
from dispatcher.model.checks import check_range, check_text
from dispatcher.model.logs import MAX_LOG_NAME_BYTES, MAX_READERS, LogChunk, LogQuery
from dispatcher.server.agents.registry import AgentRegistry
from dispatcher.server.auth.access import Caller
from dispatcher.server.files.whole_logs import WholeLogs
from dispatcher.server.jobs.selections import find_job
from dispatcher.server.leader.leader import Leader
from dispatcher.server.logs.reader import LogReader
from dispatcher.server.logs.relay import LogRelay

_MAX_NUMBER = 2**31 - 1


class JobLogs:
    def __init__(self, leader: Leader, agents: AgentRegistry, whole_logs: WholeLogs) -> None:
        self._whole_logs = whole_logs
        self.relay = LogRelay()
        self._leader = leader
        self._agents = agents
        self._open: dict[LogReader, None] = {}
        leader.on_commit.append(self._on_commit)

    async def read(self, caller: Caller, job: str, query: LogQuery) -> AsyncGenerator[LogChunk, None]:
        """Yields the logs. The agent sends only as fast as they are read. Close this when leaving early."""
        _check(query)
        job_id = await find_job(self._leader, caller, job)
        if len(self._open) >= MAX_READERS:
            raise LimitReached(f"{MAX_READERS} logs are being read, the limit; try later")
        reader = LogReader(self._leader, self._agents, self.relay, self._whole_logs, job_id, query)
        self._open[reader] = None
        try:
            async with aclosing(reader.chunks()) as chunks:
                async for chunk in chunks:
                    yield chunk
        finally:
            del self._open[reader]

    def _on_commit(self, changes: Changes) -> None:
        if changes.jobs:
            for reader in self._open:
                if reader.job_id in changes.jobs:
                    reader.mark_stale()


def _check(query: LogQuery) -> None:
    check_text("pod", query.pod, MAX_LOG_NAME_BYTES)
    if query.attempt is not None:
        check_range("attempt", query.attempt, 1, _MAX_NUMBER)
    if query.tail is not None:
        check_range("tail", query.tail, 0, _MAX_NUMBER)
    if query.after:
        check_range("after.positions", len(query.after.positions), 0, 4 * limits.MAX_PODS_IN_JOB)
        for log, position in query.after.positions.items():
            check_text("after.positions", log, MAX_LOG_NAME_BYTES)
            check_range("after.positions", position, 0, 2**63 - 1)
