"""Runs work that must finish even if its caller hangs up."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from dispatcher.model.errors import Refusal

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")


async def run_shielded(work: Coroutine[Any, Any, _Result]) -> _Result:
    """Like `asyncio.shield`, but does not log a refusal as an error when the caller has gone."""
    task = asyncio.create_task(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        task.add_done_callback(_log_fault)
        raise


def _log_fault(task: asyncio.Task[Any]) -> None:
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, Refusal):
        log.error("an unexpected error in a call whose caller had hung up", exc_info=error)
