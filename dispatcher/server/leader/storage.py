"""Database access for the event loop. One thread writes and others read, so the loop never blocks on SQL."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from dispatcher.api.agents import Position
from dispatcher.api.errors import Unavailable
from dispatcher.server.runtime.clock import Clock
from dispatcher.server.runtime.pacing import Pacer
from dispatcher.store.connection.database import Database, describe_failure
from dispatcher.store.queries.lease import Deposed, Lease, position

log = logging.getLogger(__name__)

# More reads at once would only fight over the GIL. But a slow read mostly waits for the database, so it
# gives up its place among them, and holds up others only once every thread is taken.
_QUICK_READS = 4
_QUICK_SECONDS = 0.05
_READERS = 16
_READERS_FOR_AGENTS = 2

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Storage:
    def __init__(self, database: Database, clock: Clock) -> None:
        self.allows_standby = database.allows_standby
        self.pacer = Pacer()
        self.position: Position | None = None  # as of this dispatcher's newest commit
        self._database = database
        self._clock = clock
        self._lease: Lease | None = None
        self._quick_reads = asyncio.Semaphore(_QUICK_READS)
        self._readers = ThreadPoolExecutor(_READERS, "reader")
        self._readers_for_agents = ThreadPoolExecutor(_READERS_FOR_AGENTS, "reader-for-agents")
        self._history_reader = ThreadPoolExecutor(1, "history-reader")
        self._writer = ThreadPoolExecutor(1, "writer")

    @property
    def epoch(self) -> int | None:
        """The epoch of the lease that this dispatcher holds, or None if it holds none."""
        lease = self._lease  # read once, because the writer's thread replaces it
        return lease.epoch if lease is not None and self._database.taken else None

    async def lead(self) -> int:
        """Takes or keeps the lease, tries a commit and returns the epoch. Raises `InUse` on a standby."""

        def lead() -> int:
            if self.epoch is None:
                self._lease = None
            self._database.take()
            lease = self._lease = self._lease or Lease(self._database, self._clock.now())
            self._commit(lambda connection: None)  # an empty transaction still updates the lease's row
            return lease.epoch

        return await asyncio.wrap_future(self._writer.submit(lead))

    async def read(
        self,
        query: Callable[Concatenate[Connection, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Runs a query on a reader's thread. It sees only what is committed."""
        await self._quick_reads.acquire()
        with ExitStack() as place:
            place.callback(self._quick_reads.release)
            place.callback(asyncio.get_running_loop().call_later(_QUICK_SECONDS, place.close).cancel)
            return await self._read(self._readers, lambda: self._database.read(query, *args, **kwargs))

    async def read_for_agents(
        self,
        query: Callable[Concatenate[Connection, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Like `read`, on threads that no user's query can occupy."""
        return await self._read(self._readers_for_agents, lambda: self._database.read(query, *args, **kwargs))

    async def read_history(
        self,
        query: Callable[Concatenate[Connection, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Like `read`, for one part of a report. Reports share one thread, since they need the GIL."""
        return await self._read(self._history_reader, lambda: self._database.read(query, *args, **kwargs))

    async def _read(self, threads: ThreadPoolExecutor, read: Callable[[], _Result]) -> _Result:
        try:
            # SQLite's driver releases the GIL at every row, and must win it back.
            with self.pacer.urgent():
                return await asyncio.wrap_future(threads.submit(read))
        except SQLAlchemyError as error:
            log.error("cannot read the database: %s", describe_failure(error))
            raise Unavailable("the dispatcher cannot read its database; its log has the cause") from None

    async def write(
        self,
        change: Callable[Concatenate[Connection, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """Runs a change as one transaction under the lease. Transactions run in the order of these calls."""
        return await asyncio.wrap_future(
            self._writer.submit(self._commit, lambda connection: change(connection, *args, **kwargs))
        )

    async def mark_alive(self, now: float) -> None:
        if (lease := self._lease) and self.epoch is not None:
            await asyncio.wrap_future(self._writer.submit(lease.mark_alive, now))

    def close(self) -> None:
        for readers in (self._readers, self._readers_for_agents, self._history_reader):
            readers.shutdown(cancel_futures=True)
        self._writer.shutdown()

    def _commit(self, change: Callable[[Connection], _Result]) -> _Result:
        try:
            if self._lease is None:
                raise Deposed("this dispatcher does not lead")
            with self._lease.transaction() as connection:
                result, reached = change(connection), position(connection)
        except Deposed:
            self._lease = None
            self._database.release()
            raise
        self.position = reached
        return result
