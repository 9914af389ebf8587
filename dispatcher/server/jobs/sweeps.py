"""The summary of a sweep, which the API and the dashboard share."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from sqlalchemy import Connection

from dispatcher.api.views import SweepSummary
from dispatcher.model.checks import check_text
from dispatcher.model.states import JobState
from dispatcher.server.auth.access import Caller
from dispatcher.server.jobs.reasons import with_reasons
from dispatcher.server.leader.leader import Leader
from dispatcher.store.queries.sweeps import find_sweep, sweep_summary


async def summarize_sweep(
    leader: Leader, caller: Caller, text: str, states: Collection[JobState], first_copy: int, most: int
) -> SweepSummary:
    def read(connection: Connection) -> SweepSummary:
        sweep = find_sweep(connection, text, caller.owner, caller.queues)
        return sweep_summary(connection, sweep, states, first_copy, most)

    check_text("sweep", text)
    summary = await leader.storage.read(read)
    shown = with_reasons(leader, [copy.job for copy in summary.copies])
    copies = (replace(copy, job=job) for copy, job in zip(summary.copies, shown, strict=True))
    return replace(summary, copies=tuple(copies))
