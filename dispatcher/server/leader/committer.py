"""Writes one batch at a time in the background, and tells those who wait for it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import nullcontext

from dispatcher.server.leader.storage import Storage
from dispatcher.store.batches import Batch, write_batch


class Committer:
    def __init__(self, storage: Storage, on_error: Callable[[Exception], None]) -> None:
        self.awaited = False  # whether a call waits for the next commit
        self.began = 0.0  # when the last commit began, by the monotonic clock
        self._storage = storage
        self._on_error = on_error
        self._next: asyncio.Future[bool] = asyncio.Future()
        self._writing: asyncio.Task[None] | None = None

    @property
    def busy(self) -> bool:
        return self._writing is not None

    def next_commit(self) -> asyncio.Future[bool]:
        """Gives whether the next commit to begin succeeds."""
        self.awaited = True
        return asyncio.shield(self._next)

    def abandon_next(self) -> None:
        self._next.set_result(False)
        self._next, self.awaited = asyncio.Future(), False

    def begin(self, batch: Batch, then: Callable[[], None]) -> None:
        """No commit may be under way. `then` is called on success, before any waiting call goes on."""
        self._writing = asyncio.create_task(self._write(batch, self._next, then, awaited=self.awaited))
        self._next, self.awaited, self.began = asyncio.Future(), False, time.monotonic()

    async def ended(self, timeout_seconds: float | None = None) -> None:
        """Waits, up to the timeout, for the commit that is under way. A call's may follow it at once."""
        if self._writing:
            await asyncio.wait([self._writing], timeout=timeout_seconds)

    async def _write(
        self, batch: Batch, result: asyncio.Future[bool], then: Callable[[], None], *, awaited: bool
    ) -> None:
        try:
            try:
                if not batch.empty:
                    with self._storage.pacer.urgent() if awaited else nullcontext():
                        await self._storage.write(write_batch, batch)
                result.set_result(True)
            finally:
                self._writing = None
                if not result.done():
                    result.set_result(False)
            then()
        except Exception as error:
            self._on_error(error)
