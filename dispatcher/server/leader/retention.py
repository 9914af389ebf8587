"""Pruning finished jobs, if the admin has set a retention."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from functools import partial

from dispatcher.api.errors import Unavailable
from dispatcher.server.leader.leader import Leader
from dispatcher.store.queries.retention import prune

log = logging.getLogger(__name__)

_JOBS_IN_BATCH = 500  # small, so that other commits can run between batches
_INTERVAL_SECONDS = (1, 60)


async def keep_pruning(leader: Leader, retention: float) -> None:
    shortest, longest = _INTERVAL_SECONDS
    while True:
        with suppress(Unavailable):  # this is a standby, or the fault is already logged
            await _prune_all(leader, leader.clock.now() - retention)
        await asyncio.sleep(min(max(retention, shortest), longest))


async def _prune_all(leader: Leader, finished_before: float) -> None:
    total = 0
    while pruned := await leader.write(partial(prune, finished_before=finished_before, most=_JOBS_IN_BATCH)):
        total += pruned
    if total:
        log.info("pruned %d finished jobs", total)
