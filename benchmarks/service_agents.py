"""Many agents in one process, each with the real stream and reconciler and a cluster in memory."""

from __future__ import annotations

import asyncio
import gc
import logging
import random
from collections.abc import Mapping, Set
from dataclasses import dataclass, replace

from agent import backend
from agent.service import serve
from agent.view import ClusterView
from benchmarks import workload
from dispatcher.api.agents import Position
from dispatcher.api.connection import find_endpoints
from dispatcher.model import specs
from dispatcher.model.nodes import Node
from dispatcher.model.reports import Assignment, AttemptReport, PodReport
from dispatcher.model.resources import CPU, GPU, PODS, Resources
from dispatcher.model.states import Outcome

# The released agent runs this backend too, and has another name for the record.
_AgentRecord = getattr(backend, "Memory", None) or backend.AgentRecord


@dataclass(frozen=True)
class Clusters:
    count: int
    nodes_each: int
    # The mean runtime in seconds. Each attempt's is drawn uniformly from zero to twice this.
    runtime: float = 0
    free_one_in: int = 1  # One node in this many is free, and other owners fill the rest.

    @property
    def names(self) -> list[str]:
        return [f"cluster-{index}" for index in range(self.count)]

    def nodes(self, seed: int) -> list[Node]:
        return [
            replace(node, used=node.allocatable) if index % self.free_one_in else node
            for index, node in enumerate(workload.nodes(self.nodes_each, seed))
        ]


class UniformCluster(Clusters):
    """Its nodes are alike and idle, and stand in racks of two."""

    def nodes(self, seed: int) -> list[Node]:
        size = Resources({CPU: 64_000, GPU: 8, PODS: 110})
        return [
            Node(f"node-{index}", size, labels={"host": f"node-{index}", "rack": f"rack-{index // 2}"})
            for index in range(self.nodes_each)
        ]


class TimedBackend(backend.Backend):
    """A backend whose pods do nothing, and succeed when their runtime is over."""

    kind = specs.Backend.LOCAL
    how_to_start_afresh = "run the benchmark again"

    def __init__(self, clusters: Clusters, seed: int) -> None:
        self._nodes = clusters.nodes(seed)
        self._runtime = clusters.runtime
        self._rng = random.Random(seed)

    async def open(self, view: ClusterView) -> backend.AgentRecord:
        self._view = view
        for node in self._nodes:
            view.set_node(node)
        return _AgentRecord("records")

    async def run(self, assignment: Assignment) -> None:
        if assignment.attempt not in self._view.reports:
            self._view.set_report(AttemptReport(assignment.attempt, running=True))
            runtime = self._rng.uniform(0, 2 * self._runtime)
            asyncio.get_running_loop().call_later(runtime, self._succeed, assignment)

    async def stop(self, attempt: str) -> None:
        report = self._view.reports.get(attempt, AttemptReport(attempt))
        self._view.set_report(replace(report, running=False, gone=True))

    async def close(self) -> None:
        """It watches nothing."""

    async def save_position(self, seen: Position) -> None:
        """It keeps no records."""

    remember = save_position  # the released agent's name for it

    async def forget(self, attempt: str) -> None:
        """It keeps no records."""

    def set_unbooked(self, attempts: Set[str]) -> None:
        """No database is restored here, so every attempt is booked."""

    def _succeed(self, assignment: Assignment) -> None:
        report = self._view.reports.get(assignment.attempt)
        if report and not report.gone:
            pods = tuple(PodReport(pod.serial, gone=True, exit_code=0) for pod in assignment.pods)
            self._view.set_report(
                AttemptReport(assignment.attempt, gone=True, outcome=Outcome.SUCCEEDED, pods=pods)
            )


def run_agents(clusters: Clusters, address: str, tokens: Mapping[str, str]) -> None:
    """Runs the agents until the process is killed."""
    backends = {name: TimedBackend(clusters, seed) for seed, name in enumerate(clusters.names)}
    logging.disable(logging.WARNING)  # Agents are expected to warn when a benchmark kills the dispatcher.
    # Real agents are separate processes, and never wait for garbage collection of each other's nodes.
    gc.freeze()

    async def run() -> None:
        async with asyncio.TaskGroup() as agents:
            for name, each in backends.items():
                agents.create_task(
                    serve(name, each, find_endpoints(address, tokens[name], ca="", insecure=False))
                )

    asyncio.run(run())
