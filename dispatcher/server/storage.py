"""The store, as the event loop uses it: one thread writes and others read, so the loop never waits."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from dispatcher.api.errors import Unavailable
from dispatcher.store.database import Database, describe_failure
from dispatcher.store.lease import Lease

log = logging.getLogger(__name__)

_READERS = 4

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


class Storage:
    def __init__(self, database: Database, lease: Lease) -> None:
        self._database = database
        self._lease = lease
        self._readers = ThreadPoolExecutor(_READERS, "reader")
        self._writer = ThreadPoolExecutor(1, "writer")

    async def read(
        self,
        query: Callable[Concatenate[Connection, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        try:
            return await asyncio.wrap_future(
                self._readers.submit(lambda: self._database.read(query, *args, **kwargs))
            )
        except SQLAlchemyError as error:
            log.error("cannot read the database: %s", describe_failure(error))
            raise Unavailable("the dispatcher cannot read its database; its log has the cause") from None

    async def write(
        self,
        change: Callable[Concatenate[Connection, _Arguments], _Result],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> _Result:
        """One transaction, under the lease."""

        def commit() -> _Result:
            with self._lease.transaction() as connection:
                return change(connection, *args, **kwargs)

        return await asyncio.wrap_future(self._writer.submit(commit))

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._writer.shutdown()
