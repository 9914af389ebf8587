"""The agents that `up` runs: one process for each cluster, restarted if it dies."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30
_PATIENCE_SECONDS = 2

_log = logging.getLogger(__name__)


class LocalAgents:
    """Leaving the `async with` block stops every agent, and each agent first stops its pods.

    An agent is stopped by a line on its stdin, which unlike a signal cannot arrive before it is ready. If
    this process is killed, that pipe closes without a line, and the agent exits but leaves its pods running.
    """

    def __init__(self, flags: Sequence[str] = ()) -> None:
        self._flags = flags  # Every agent gets these.
        self.stopping = asyncio.Event()
        self.failed: set[str] = set()  # The clusters whose agent has exited by itself.
        self._leaving: dict[str, asyncio.Event] = {}  # Each event is set when that cluster's agent must stop.
        self._retired: set[str] = set()
        self._processes: dict[str, asyncio.subprocess.Process] = {}
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def clusters(self) -> list[str]:
        return [cluster for cluster in self._leaving if cluster not in self._retired]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._stop_all()
        ended = asyncio.gather(*self._tasks)
        await asyncio.wait([ended], timeout=_PATIENCE_SECONDS)
        if not ended.done():
            _log.warning("Waiting for pods to stop, each within its job's grace. Ctrl-C again kills them.")
        await ended

    def start(self, cluster: str, fleet: Path | None, environment: Mapping[str, str]) -> None:
        local = ["--local"] if fleet is None else ["--local", str(fleet)]
        command = [sys.executable, "-P", "-m", "agent", "--cluster", cluster, *local, "--stop-pods-on-exit"]
        command += self._flags
        self._leaving[cluster] = asyncio.Event()
        if not self.stopping.is_set():
            self._tasks.append(asyncio.create_task(self._keep_running(cluster, command, environment)))

    def retire(self, cluster: str) -> bool:
        """Stops one agent for good. Returns False if the cluster's agent is not run here."""
        if cluster not in self._leaving:
            return False
        self._retired.add(cluster)
        self._leaving[cluster].set()
        return True

    def stop(self) -> None:
        """The first call stops the pods with their grace period. A later call kills them."""
        if not self.stopping.is_set():
            self._stop_all()
            return
        for process in self._processes.values():
            with suppress(ProcessLookupError):
                process.terminate()

    def _stop_all(self) -> None:
        self.stopping.set()
        for leaving in self._leaving.values():
            leaving.set()

    async def _keep_running(self, cluster: str, command: list[str], environment: Mapping[str, str]) -> None:
        clock, pause = asyncio.get_running_loop().time, _FIRST_PAUSE_SECONDS
        leaving = self._leaving[cluster]
        while not leaving.is_set():
            started = clock()
            code = await self._run(cluster, command, environment)
            if cluster in self._retired or (leaving.is_set() and code == 0):
                return
            self.failed.add(cluster)
            if clock() - started > _LONGEST_PAUSE_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            _log.warning("The agent of %s exited with code %d.", cluster, code)
            with suppress(TimeoutError):
                await asyncio.wait_for(leaving.wait(), pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        if cluster in self.failed:  # The pods outlived their agent, and only an agent can stop them.
            await self._run(cluster, command, environment)

    async def _run(self, cluster: str, command: list[str], environment: Mapping[str, str]) -> int:
        reading, writing = os.pipe()
        with os.fdopen(writing, "wb") as pipe, os.fdopen(reading, "rb") as stdin:
            # The agent gets its own session, so that Ctrl-C reaches only `up`, which stops things in order.
            process = self._processes[cluster] = await asyncio.create_subprocess_exec(
                *command, env=environment, stdin=stdin, stdout=sys.stderr, start_new_session=True
            )
            exited = asyncio.create_task(process.wait())
            stopping = asyncio.create_task(self._leaving[cluster].wait())
            await asyncio.wait([exited, stopping], return_when=asyncio.FIRST_COMPLETED)
            stopping.cancel()
            # This process holds the reading end too, so writing is harmless if the agent has exited.
            pipe.write(b"stop\n")
            pipe.flush()
        return await exited
