"""Pods' outputs. Of what the pods of one name have saved, only that of the latest attempt counts."""

from __future__ import annotations

from contextlib import suppress

from dispatcher.model.errors import Refusal
from dispatcher.model.files import FileEntry
from dispatcher.model.logs import natural_order
from dispatcher.server.files.locks import InUse
from dispatcher.server.files.store import FileStore, as_key, from_key


class Outputs:
    def __init__(self, store: FileStore) -> None:
        self._store = store

    def folder(self, job: str, pod: str) -> str:
        return self._store.folder("jobs", job, "outputs", as_key(pod))

    async def pods(self, job: str) -> list[str]:
        """The pods that have begun to save."""
        keys = await self._store.run(self._store.objects.names, self._store.folder("jobs", job, "outputs"))
        return sorted(map(from_key, keys), key=natural_order)

    async def latest(self, folder: str) -> tuple[int, list[FileEntry]]:
        """The number of the attempt that saved last, or 0, and its index. Call this inside `using`."""
        names = await self._latest_name(folder)
        return (int(names[0]), await self._store.index(folder, names[0])) if names else (0, [])

    async def free_earlier(self, folder: str) -> None:
        """If this cannot be done now, the next save does it, or else the job's pruning."""
        with suppress(InUse, Refusal):
            await self._store.free_unused(folder, lambda: self._latest_name(folder))

    async def _latest_name(self, folder: str) -> list[str]:
        return sorted(filter(str.isdecimal, await self._store.index_names(folder)), key=int)[-1:]
