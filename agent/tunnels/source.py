"""The interface through which a backend runs commands in its pods, and connects to their ports."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from dispatcher.model.reports import Assignment
from dispatcher.model.tunnels import TunnelRequest

# The shell waits in the background, because it runs a trap only between commands or while it waits.
_IDLE = ("/bin/sh", "-c", "trap 'exit 143' TERM; PATH=$PATH:/usr/bin:/bin; sleep 2147483647 & wait $!")


class TunnelTarget(ABC):
    """A command or a connection in a pod. A `Refusal` that any method raises is shown to the caller."""

    exit_code = 0  # Set by the time that `output` ends.

    @abstractmethod
    def output(self) -> AsyncIterator[tuple[bytes, bool]]:
        """Yields bytes, and whether they are standard error. Empty bytes mean that only input may follow."""

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Waits for a slow reader, and drops the data if nothing will ever read it."""

    @abstractmethod
    async def close_input(self) -> None: ...

    async def resize(self, rows: int, columns: int) -> None:  # noqa: B027 (only a terminal has a size)
        pass


class TunnelSource(ABC):
    @abstractmethod
    def open(self, request: TunnelRequest) -> AbstractAsyncContextManager[TunnelTarget]:
        """Starts the command, or connects. Leaving the block hangs up."""


def idling_if_interactive(assignment: Assignment) -> Assignment:
    """An interactive job's pods only wait, since its client runs the command through a tunnel."""
    spec = assignment.spec
    if not (spec and spec.interactive):
        return assignment
    pod_sets = tuple(replace(pods, command=_IDLE) for pods in spec.pod_sets)
    return replace(assignment, spec=replace(spec, pod_sets=pod_sets))
