"""Database access for the event loop. One thread writes and others read, so the loop never blocks on SQL."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from dispatcher.api.errors import Unavailable
from dispatcher.server.runtime.clock import Clock
from dispatcher.store.connection.database import Database, describe_failure
from dispatcher.store.queries.lease import Deposed, Lease

log = logging.getLogger(__name__)

_READERS = 4

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Storage:
    def __init__(self, database: Database, clock: Clock) -> None:
        self.allows_standby = database.allows_standby
        self._database = database
        self._clock = clock
        self._lease: Lease | None = None
        self._reads = 0  # how many are under way
        self._no_reads = asyncio.Event()
        self._no_reads.set()
        self._readers = ThreadPoolExecutor(_READERS, "reader")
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
        self._reads += 1
        self._no_reads.clear()
        try:
            return await asyncio.wrap_future(
                self._readers.submit(lambda: self._database.read(query, *args, **kwargs))
            )
        except SQLAlchemyError as error:
            log.error("cannot read the database: %s", describe_failure(error))
            raise Unavailable("the dispatcher cannot read its database; its log has the cause") from None
        finally:
            self._reads -= 1
            if not self._reads:
                self._no_reads.set()

    async def let_reads_finish(self, timeout_seconds: float) -> None:
        """Waits, up to the timeout, until no read is under way.

        SQLite's driver releases the GIL at every row, so reads are very slow while the event loop is
        busy.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                while self._reads:  # a call often begins another read as soon as one ends
                    await self._no_reads.wait()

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

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._writer.shutdown()

    def _commit(self, change: Callable[[Connection], _Result]) -> _Result:
        try:
            if self._lease is None:
                raise Deposed("this dispatcher does not lead")
            with self._lease.transaction() as connection:
                return change(connection)
        except Deposed:
            self._lease = None
            self._database.release()
            raise
