"""Keeps deletions apart from calls that use the same files. Only the leader serves, so no lock is stored."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field

_Deletion = Callable[[], Awaitable[object]]


class InUse(Exception):
    """The files were used while they were being looked at, so nothing more may be deleted for now."""


@dataclass(slots=True)
class _Use:
    calls: int = 0  # Those that are under way.
    begun: int = 0  # How many calls have begun in all, which shows whether there was one since.
    watchers: int = 0
    transfers: dict[str, float] = field(default_factory=dict)  # When each unfinished one last made a call.
    deleting: asyncio.Lock = field(default_factory=asyncio.Lock)


class FolderLocks:
    def __init__(self) -> None:
        self._uses: dict[str, _Use] = {}

    @asynccontextmanager
    async def using(self, folder: str, transfer: str = "") -> AsyncIterator[None]:
        """Nothing in the folder is deleted during the block, nor afterwards until the transfer has ended."""
        use = self._uses.setdefault(folder, _Use())
        use.calls, use.begun = use.calls + 1, use.begun + 1
        if transfer:
            use.transfers[transfer] = time.monotonic()
        try:
            async with use.deleting:  # This waits for a deletion that has begun.
                pass
            yield
        finally:
            use.calls -= 1
            self._drop_if_idle(folder)

    def end_transfer(self, folder: str, transfer: str) -> None:
        """Call this inside `using`."""
        self._uses[folder].transfers.pop(transfer, None)

    @contextmanager
    def while_unused(self, folder: str) -> Iterator[Callable[[_Deletion], Awaitable[None]]]:
        """Gives a function that carries out a deletion, or raises `InUse` if the folder was used since."""
        use = self._uses.setdefault(folder, _Use())
        if use.calls or use.transfers:
            raise InUse
        use.watchers += 1
        begun = use.begun

        async def delete(deletion: _Deletion) -> None:
            await use.deleting.acquire()
            if use.begun != begun:
                use.deleting.release()
                raise InUse
            # A deletion's thread cannot be stopped, so the lock is held until it ends, whoever is cancelled.
            use.watchers += 1
            running = asyncio.ensure_future(deletion())
            running.add_done_callback(lambda _: use.deleting.release())
            running.add_done_callback(lambda _: self._unwatch(folder))
            await asyncio.shield(running)

        try:
            yield delete
        finally:
            self._unwatch(folder)

    def forget_abandoned(self, seconds: float) -> list[str]:
        """Ends the transfers that have made no call for that long, and returns their folders."""
        since, folders = time.monotonic() - seconds, []
        for folder, use in list(self._uses.items()):
            going = {transfer: last for transfer, last in use.transfers.items() if last > since}
            if not use.calls and going != use.transfers:
                use.transfers = going
                folders.append(folder)
                self._drop_if_idle(folder)
        return folders

    def _unwatch(self, folder: str) -> None:
        self._uses[folder].watchers -= 1
        self._drop_if_idle(folder)

    def _drop_if_idle(self, folder: str) -> None:
        use = self._uses[folder]
        if not (use.calls or use.watchers or use.transfers):
            del self._uses[folder]
