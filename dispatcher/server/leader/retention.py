"""Pruning finished jobs, if the admin has set a retention."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from functools import partial

from dispatcher.api.errors import Unavailable
from dispatcher.server.leader.commit_loop import Core
from dispatcher.store.queries.retention import prune

log = logging.getLogger(__name__)

_JOBS_IN_BATCH = 500  # other commits take their turns between batches
_PAUSE_SECONDS = (1, 60)


async def keep_pruning(core: Core, retention: float) -> None:
    shortest, longest = _PAUSE_SECONDS
    while True:
        with suppress(Unavailable):  # standing by, or a fault that is in the log already
            await _prune_all(core, core.clock.now() - retention)
        await asyncio.sleep(min(max(retention, shortest), longest))


async def _prune_all(core: Core, finished_before: float) -> None:
    total = 0
    while pruned := await core.write(partial(prune, finished_before=finished_before, most=_JOBS_IN_BATCH)):
        total += pruned
    if total:
        log.info("pruned %d finished jobs", total)
