"""Frees the files of pruned jobs, uploads that no job uses, and what broken uploads have left."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from functools import partial
from typing import NoReturn

from dispatcher.model.errors import Refusal
from dispatcher.server.files.locks import InUse
from dispatcher.server.files.store import FileStore, from_key
from dispatcher.server.files.uploads import Uploads
from dispatcher.store.queries.files import delete_job_files, owners_of_unused_uploads, pruned_job_files

log = logging.getLogger(__name__)

_HOUR, _DAY = 3_600, 86_400
_SHORTEST_KEEPING = 5  # An upload is kept at least this long for the submission that follows it.
_SHORTEST_PATIENCE = 30  # A transfer may always go this long without a call.
_JOBS_IN_BATCH = 200


class FileCleaner:
    def __init__(self, store: FileStore, retention: float | None) -> None:
        self._store = store
        self._leader = store.leader
        self._uploads = Uploads(store)
        self._keep_unused = max(_SHORTEST_KEEPING, min(retention or _DAY, _DAY))
        self._transfer_patience = max(_SHORTEST_PATIENCE, min(self._keep_unused, _HOUR / 4))
        self._interval = max(1, min((retention or _DAY) / 10, _HOUR / 4))
        self._owners: set[str] = set()  # Those whose uploads have yet to be looked through.

    async def run(self) -> NoReturn:
        # Only the store knows of uploads that were never finished, so it is listed once a day.
        list_at = self._leader.clock.now() + _HOUR
        while True:
            await asyncio.sleep(self._interval)
            listing = self._leader.clock.now() >= list_at
            try:
                if self._leader.healthy:
                    await self.clean_up(every_owner=listing)
                    list_at = self._leader.clock.now() + _DAY if listing else list_at
            except Refusal:  # The cause is already logged.
                continue
            except Exception:
                log.exception("an unexpected error while freeing files")

    async def clean_up(self, *, every_owner: bool = False) -> None:
        """What is in use is left for the next time."""
        store, sent_before = self._store, self._leader.clock.now() - self._keep_unused
        abandoned = (
            folder.rpartition("/") for folder in store.locks.forget_abandoned(self._transfer_patience)
        )
        # An abandoned upload stays until the daily listing, so that it can resume, unless retention is short.
        owners = [from_key(key) for parent, _, key in abandoned if parent == store.folder("uploads")]
        self._owners.update(owners if self._keep_unused < _DAY else ())
        while await self._free_pruned_jobs() == _JOBS_IN_BATCH:
            pass
        self._owners.update(await self._leader.storage.read(owners_of_unused_uploads, sent_before))
        if every_owner:
            self._owners.update(map(from_key, await store.run(store.objects.names, store.folder("uploads"))))
        for owner in sorted(self._owners):
            with suppress(InUse, Refusal):
                await self._uploads.free(owner, sent_before)
                self._owners.remove(owner)

    async def _free_pruned_jobs(self) -> int:
        store, freed = self._store, []
        for job in await self._leader.storage.read(pruned_job_files, _JOBS_IN_BATCH):
            with suppress(InUse), store.locks.while_unused(folder := store.folder("jobs", job)) as delete:
                await delete(partial(store.run, store.objects.delete_folder, folder))
                freed.append(job)
        if freed:
            await self._leader.write(partial(delete_job_files, ids=freed))
        return len(freed)
