"""The agents that `up` runs: one process for each cluster, restarted if it dies."""

from __future__ import annotations

import asyncio
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

_FIRST_PAUSE_SECONDS = 0.5
_LONGEST_PAUSE_SECONDS = 30
_PATIENCE_SECONDS = 2

_log = logging.getLogger(__name__)


class LocalAgents:
    """Leaving the `async with` block stops every agent, and each first stops its pods.

    The order is a line on its standard input, which unlike a signal cannot come before it is ready.
    If this process is killed, that pipe ends with no line: the agent exits, and its pods run on.
    """

    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self.failed: set[str] = set()  # clusters whose agent has exited by itself
        self._processes: dict[str, asyncio.subprocess.Process] = {}
        self._tasks: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.stopping.set()
        ended = asyncio.gather(*self._tasks)
        await asyncio.wait([ended], timeout=_PATIENCE_SECONDS)
        if not ended.done():
            _log.warning("Waiting for pods to stop, each within its job's grace. Ctrl-C again kills them.")
        await ended

    def start(self, cluster: str, fleet: Path | None, environment: Mapping[str, str]) -> None:
        local = ["--local"] if fleet is None else ["--local", str(fleet)]
        command = [sys.executable, "-P", "-m", "agent", "--cluster", cluster, *local, "--stop-pods-on-exit"]
        self._tasks.append(asyncio.create_task(self._keep_running(cluster, command, environment)))

    def stop(self) -> None:
        """The first time, pods get their grace. After that they are killed."""
        if not self.stopping.is_set():
            self.stopping.set()
            return
        for process in self._processes.values():
            with suppress(ProcessLookupError):
                process.terminate()

    async def _keep_running(self, cluster: str, command: list[str], environment: Mapping[str, str]) -> None:
        clock, pause = asyncio.get_running_loop().time, _FIRST_PAUSE_SECONDS
        while not self.stopping.is_set():
            started = clock()
            code = await self._run(cluster, command, environment)
            if self.stopping.is_set() and code == 0:
                return
            self.failed.add(cluster)
            if clock() - started > _LONGEST_PAUSE_SECONDS:
                pause = _FIRST_PAUSE_SECONDS
            _log.warning("The agent of %s exited with code %d.", cluster, code)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stopping.wait(), pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        if cluster in self.failed:
            await self._run(
                cluster, command, environment
            )  # its pods outlived it, and only an agent can stop them

    async def _run(self, cluster: str, command: list[str], environment: Mapping[str, str]) -> int:
        reading, writing = os.pipe()
        with os.fdopen(writing, "wb") as orders, os.fdopen(reading, "rb") as stdin:
            # In a session of its own, so that Ctrl-C reaches only `up`, which stops things in order.
            process = self._processes[cluster] = await asyncio.create_subprocess_exec(
                *command, env=environment, stdin=stdin, stdout=sys.stderr, start_new_session=True
            )
            exited, stopping = asyncio.create_task(process.wait()), asyncio.create_task(self.stopping.wait())
            await asyncio.wait([exited, stopping], return_when=asyncio.FIRST_COMPLETED)
            stopping.cancel()
            orders.write(b"stop\n")  # our own reading end is open, so this is harmless if it has exited
            orders.flush()
        return await exited
