"""The loop around the engine: a cycle, then one commit of all that has changed since the last.

Calls and agents change the engine at any time, and wait for the commit before they answer. What
arrives during a commit goes into the next, so that the busier it is, the more a commit holds.
After a fault the engine is ahead of the database, so it is thrown away and built again from SQL.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from dispatcher.api.errors import Unavailable
from dispatcher.model.changes import Changes
from dispatcher.model.errors import Refusal
from dispatcher.model.fleet import Settings
from dispatcher.scheduling import Engine
from dispatcher.server.catalog import Catalog
from dispatcher.server.clock import Clock
from dispatcher.server.ids import new_attempt_id
from dispatcher.server.storage import Storage
from dispatcher.store.batches import Batch, write_batch
from dispatcher.store.database import describe_failure
from dispatcher.store.lease import Deposed
from dispatcher.store.loading import load

log = logging.getLogger(__name__)

_CYCLE_SECONDS = 0.05  # then calls get their turn
_PROBE_SECONDS = 0.5
_FAULT = "the dispatcher is recovering from a fault, and its log has the cause; try again"

_Result = TypeVar("_Result")


@dataclass(slots=True)
class State:
    """All that may be ahead of the database."""

    engine: Engine
    last_seq: int
    live_at_most: int  # jobs
    records_ids: dict[str, str]  # by cluster
    batch: Batch = field(default_factory=Batch)  # for the next commit

    def bind(self, cluster: str, records_id: str) -> None:
        if self.records_ids.get(cluster) != records_id:
            self.records_ids[cluster] = self.batch.records_ids[cluster] = records_id

    def unbind(self, cluster: str) -> None:
        self.records_ids.pop(cluster, None)
        self.batch.records_ids[cluster] = None


class Core:
    def __init__(self, storage: Storage, clock: Clock, await_clusters_for: float) -> None:
        self.storage = storage
        self.clock = clock
        self.catalog = Catalog((), Settings())
        self.on_commit: list[Callable[[Changes], None]] = []
        self.on_fault: list[Callable[[Refusal], None]] = []
        self.health_changed = asyncio.Event()
        # By cluster: why its agent doubts this database. While there is a doubt, no cycle runs.
        self.doubts: dict[str, str] = {}
        self._await_clusters_for = await_clusters_for
        self._state: State | None = None
        self._wake = asyncio.Event()
        self._cycle_done = asyncio.Event()
        self._next_commit: asyncio.Future[bool] = asyncio.Future()
        self._stopping = False

    @property
    def healthy(self) -> bool:
        return self._state is not None

    async def start(self) -> None:
        await self._rebuild()
        self._loop = asyncio.create_task(self._run())

    async def stop(self) -> None:
        """Commits what is left."""
        self._stopping = True
        self._wake.set()
        await self._loop

    @contextmanager
    def looking(self) -> Iterator[State]:
        """Show nothing that is stored before `committed` returns. Do not await inside the block."""
        if self._state is None:
            raise Unavailable(_FAULT)
        try:
            yield self._state
        except Refusal:
            raise
        except Exception as error:
            self._fail(error)
            raise Unavailable(_FAULT) from None

    @contextmanager
    def changing(self) -> Iterator[State]:
        """As `looking`, and a cycle follows. Await nothing else before `committed`."""
        self._wake.set()
        with self.looking() as state:
            yield state

    async def committed(self) -> None:
        """Returns once all that has been changed so far is in the database."""
        if self._state is None:
            raise Unavailable(_FAULT)
        self._wake.set()
        if not await asyncio.shield(self._next_commit):
            raise Unavailable(_FAULT)

    async def cycle_finished(self, most_seconds: float) -> None:
        """A long cycle takes several commits. This waits for its last."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._cycle_done.wait(), most_seconds)

    async def write(self, change: Callable[[Connection], _Result]) -> _Result:
        """A transaction of its own, for what the engine has no part in."""
        if self._state is None:
            raise Unavailable(_FAULT)
        try:
            return await self.storage.write(change)
        except (SQLAlchemyError, Deposed) as error:
            self._fail(error)
            raise Unavailable(_FAULT) from None

    async def _run(self) -> None:
        while not self._stopping:
            if self._state is None:
                await self._recover()
                continue
            try:
                await self._step(self._state)
                await self._sleep()
            except Exception as error:
                self._fail(error)
        try:
            if self._state is not None:
                await self._commit(self._state)
        except Exception as error:
            self._fail(error)
        self._drop_state()

    async def _step(self, state: State) -> None:
        self._wake.clear()
        pause_at = time.monotonic() + _CYCLE_SECONDS
        if self.doubts or state.engine.schedule(self.clock.now(), lambda: time.monotonic() > pause_at):
            await self._commit(state)
            self._cycle_done.set()
        else:
            self._cycle_done.clear()
            self._wake.set()
            await self._commit(state)

    async def _commit(self, state: State) -> None:
        changes = state.batch.changes = state.engine.take_changes()
        batch, state.batch = state.batch, Batch()
        commit, self._next_commit = self._next_commit, asyncio.Future()
        try:
            if not batch.empty:
                await self.storage.write(write_batch, batch)
        except BaseException:
            commit.set_result(False)
            raise
        commit.set_result(True)
        self.catalog = self.catalog.after(changes)
        for listener in self.on_commit:
            listener(changes)

    async def _sleep(self) -> None:
        await asyncio.sleep(0)  # calls get a turn, even between the parts of a cycle that commit nothing
        if self._state is None or self._stopping or self._wake.is_set():
            return
        due = None if self.doubts else self._state.engine.next_wakeup()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if due is None else due - self.clock.now()):
                await self._wake.wait()

    def _fail(self, error: Exception) -> None:
        if isinstance(error, SQLAlchemyError | Deposed):
            log.error(
                "a commit failed, so changes are refused until one succeeds: %s", describe_failure(error)
            )
        else:
            log.error("an unexpected error; rebuilding from the database", exc_info=error)
        self._drop_state()
        self._wake.set()
        for listener in self.on_fault:
            listener(Unavailable(_FAULT))

    def _drop_state(self) -> None:
        self._state = None
        self._next_commit.set_result(False)
        self._next_commit = asyncio.Future()
        self.health_changed.set()

    async def _recover(self) -> None:
        last_failure = ""
        while self._state is None and not self._stopping:
            await asyncio.sleep(_PROBE_SECONDS)
            try:
                await self.storage.write(lambda connection: None)  # the lease's own update is the probe
                await self._rebuild()
            except Exception as error:
                if (failure := describe_failure(error)) != last_failure:
                    log.error("cannot resume yet, and will keep trying: %s", failure)
                last_failure = failure

    async def _rebuild(self) -> None:
        loaded = await self.storage.read(load)
        stored = loaded.stored
        log.info(
            "read %d live jobs and %d clusters from the database", len(stored.jobs), len(stored.clusters)
        )
        self.catalog = Catalog(stored.queues, stored.settings)
        engine = await asyncio.to_thread(
            Engine, stored, self.clock.now(), new_attempt_id, await_clusters_for=self._await_clusters_for
        )
        self._state = State(engine, loaded.last_seq, len(stored.jobs), loaded.records_ids)
        self.health_changed.set()
