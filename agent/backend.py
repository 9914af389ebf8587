"""The interface that each type of cluster implements for the agent.

A backend makes its cluster match what it is told, and writes what it sees into a `ClusterView`. It
knows nothing of the dispatcher's stream. Everything runs on one event loop, which nothing may block.

What the reconciler promises:

- Calls for one attempt never overlap, and those for different attempts may. A backend that must
  limit its requests does so itself.
- Only the latest assignment is passed on, so `stop` may come with no `run` before it. `run` never follows
  `stop` in one agent process, but may after a restart.
- A call that raises is made again after a pause, and the error's text is shown as why the attempt
  is stuck. A refusal is not an error: report it, as the outcome `refused`.
- `run` is not called for an attempt that was seen running and has no report: that one is lost.

What a backend promises:

- An attempt runs at most once. It is recorded durably, create-only, just before its first pod may
  run. After a restart, an attempt that was not launched resumes, and a launched one that is missing
  is `Lost`.
- An outcome is recorded durably before it is reported, and is kept until `forget`.
- Pods run on when the agent exits, and nothing that is not ours is ever touched.
"""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Coroutine, Sequence, Set
from dataclasses import dataclass
from functools import cached_property

from agent.logs.source import LogSource
from agent.measuring import Meter
from agent.transfers import Transfers
from agent.tunnels.source import TunnelSource
from agent.view import ClusterView
from dispatcher.api.agents import Position
from dispatcher.api.connection import Endpoint
from dispatcher.model import specs
from dispatcher.model.features import EXEC, features_of
from dispatcher.model.pools import NodeRequest
from dispatcher.model.reports import Assignment


@dataclass(frozen=True, slots=True)
class AgentRecord:
    """What the agent stores about itself, beside the records of its attempts."""

    records_id: str  # A random id, chosen when the records are first created.
    seen: Position | None = None  # The last position that was given to `save_position`.


class NotYet(Exception):
    """`run` must be called again once one of these tasks has ended. Waiting in it would delay a stop."""

    def __init__(self, problem: str, tasks: Collection[asyncio.Task[None]]) -> None:
        super().__init__(problem)
        self.tasks = tasks


class Backend(ABC):
    kind: specs.Backend
    node = ""  # The only node that it serves, if each node of its cluster has an agent of its own.
    address = ""  # With `node`, where the pods on other machines reach it.
    logs: LogSource | None = None  # Set by the time that the backend is open, unless its pods have no output.
    tunnels: TunnelSource | None = None  # None if nobody may enter its pods.
    meter: Meter | None = None  # Set by the time that the backend is open, unless nothing is measured.
    # If it adopts workloads, this is set by the time that it is open, and runs during each connection.
    adopt: Callable[[Endpoint], Coroutine[None, None, object]] | None = None

    @property
    def features(self) -> frozenset[str]:
        """The names that the agent declares."""
        return features_of(self.kind) - (set() if self.tunnels else {EXEC.name})

    @cached_property
    def transfers(self) -> Transfers:
        """Moves its pods' files. The agent's stream connects it."""
        return Transfers()

    @property
    @abstractmethod
    def how_to_start_afresh(self) -> str:
        """How an operator discards the records, as a clause such as "delete the folder X"."""

    @abstractmethod
    async def open(self, view: ClusterView) -> AgentRecord:
        """Loads the records, creating them if there are none, and keeps `view` current until `close`.

        When it returns, `view` has every node, and a report for every recorded attempt. It raises a `Refusal`
        if this agent can never serve the cluster.
        """

    @abstractmethod
    async def close(self) -> None:
        """Stops watching. Pods run on. It is also called if `open` failed or was cancelled."""

    @abstractmethod
    async def save_position(self, seen: Position) -> None:
        """Stores `seen` durably with the records. Calls never overlap."""

    @abstractmethod
    async def run(self, assignment: Assignment) -> None:
        """Starts the booked pods that were never started, and stops the releasing ones.

        It returns once that is under way and `view` has a report for the attempt. It starts nothing
        for an attempt that has an outcome or was stopped, nor a pod that was ever releasing. While
        the assignment awaits its peers, it only checks that the pods could start, and reports a port.
        """

    @abstractmethod
    async def stop(self, attempt: str) -> None:
        """Starts to remove all of an attempt, known or not, and reports `gone` when nothing is left."""

    @abstractmethod
    async def forget(self, attempt: str) -> None:
        """Deletes the record of an attempt that is gone. The reconciler then drops its report."""

    @abstractmethod
    def set_unbooked(self, attempts: Set[str]) -> None:
        """Lists every attempt that the dispatcher has no booking for, whose pods count in `Node.used`.

        The nodes in `view` reflect the list by the time this returns.
        """

    def request_nodes(self, requests: Sequence[NodeRequest]) -> None:  # noqa: B027
        """Lists all that is wanted of the cluster's pools. Only a backend with the feature gets any."""

    def doubt_node_requests(self) -> None:  # noqa: B027
        """The connection was lost, so the last list may be out of date until the next."""
