"""A backend whose cluster is in memory, for testing what is above backends."""

import asyncio
from dataclasses import replace

from agent.backend import AgentRecord, Backend
from dispatcher.model import specs
from dispatcher.model.nodes import Node
from dispatcher.model.reports import AttemptReport
from dispatcher.model.resources import CPU, Resources


class MemoryBackend(Backend):
    kind = specs.Backend.LOCAL
    how_to_start_afresh = "delete the records"

    def __init__(self, seen=None):
        self.seen = seen
        self.calls = []  # those that succeeded, as (method, attempt)
        self.assignments = {}
        self.unbooked = frozenset()
        self.failures = {}  # an error by method
        self.gates = {}  # an event to wait for, by attempt

    async def open(self, view):
        self.view = view
        view.set_node(Node("node", Resources({CPU: 1000})))
        return AgentRecord("records", self.seen)

    async def close(self):
        pass

    async def save_position(self, seen):
        await self._call("save_position", None)
        self.seen = seen

    async def run(self, assignment):
        await self._call("run", assignment.attempt)
        self.assignments[assignment.attempt] = assignment
        self._report(assignment.attempt, running=True)

    async def stop(self, attempt):
        await self._call("stop", attempt)
        self._report(attempt, gone=True)

    async def forget(self, attempt):
        await self._call("forget", attempt)

    def set_unbooked(self, attempts):
        self.unbooked = attempts

    def calls_for(self, attempt):
        return [method for method, each in self.calls if each == attempt]

    def _report(self, attempt, **changes):
        old = self.view.reports.get(attempt, AttemptReport(attempt))
        self.view.set_report(replace(old, message="", **changes))

    async def _call(self, method, attempt):
        await (self.gates[attempt].wait() if attempt in self.gates else asyncio.sleep(0))
        if method in self.failures:
            raise self.failures[method]
        self.calls.append((method, attempt))
