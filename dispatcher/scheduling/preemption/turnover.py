"""Whether room on a waiting job's nodes is changing hands by itself.

While it is, the order of turns gives a queue its share back without any loss of work. So the fair-share rule
then spares work that is older than `reclaimFreelyFor`, for a bounded time.
"""

from __future__ import annotations

import math

import numpy as np

from dispatcher.model.flavors import lead_resource
from dispatcher.model.jobs import Job
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.feasibility.minimums import Minimum
from dispatcher.scheduling.state.engine_state import EngineState

STARTS = 3  # Room is changing hands if this many jobs have started in free room
WINDOW = 4 * 3600.0  # within this time, and during the job's wait.
LONGEST_AFTER_RESERVING = 86_400.0  # A job counts on that for this long after it is first in line,
LONGEST_WAIT = 7 * 86_400.0  # and for this long in all.
_MOST_EXAMINED = 256


class Turnover:
    """The fleet's latest starts in free room. It is valid until an allocation changes."""

    def __init__(self, state: EngineState) -> None:
        self._state = state
        self._latest: dict[str, list[Allocation]] = {}  # by lead resource, latest first

    def spares_older_work_until(self, job: Job, minimum: Minimum) -> float:
        """Returns when the job stops counting on turnover, unless more jobs start. That may have passed."""
        reserved_at = math.inf if job.reserved_at is None else job.reserved_at
        starts = 0
        for allocation in self._starts(lead_resource(minimum.requests)):
            if (began := allocation.attempt.admitted_at) <= job.waiting_since:
                break
            starts += _is_on_usable_nodes(allocation, minimum)
            if starts == STARTS:
                return min(
                    began + WINDOW, reserved_at + LONGEST_AFTER_RESERVING, job.waiting_since + LONGEST_WAIT
                )
        return -math.inf

    def _starts(self, lead: str) -> list[Allocation]:
        if lead not in self._latest:
            table = self._state.allocation_table
            recent = (
                table.evictable & (table.began > self._state.now - WINDOW) & (table.lead == table.code(lead))
            )
            rows = (recent & ~table.made_room & ~table.claiming).nonzero()[0]
            rows = rows[np.lexsort((-table.seq[rows], -table.began[rows]))[:_MOST_EXAMINED]]
            self._latest[lead] = list(map(table.item, rows.tolist()))
        return self._latest[lead]


def _is_on_usable_nodes(allocation: Allocation, minimum: Minimum) -> bool:
    cluster, booking = allocation.cluster, allocation.booking
    if (
        not booking
        or not cluster.usable
        or cluster.objection(minimum.gang)
        or minimum.no_fit_when_empty(cluster)
    ):
        return False
    usable = minimum.usable_nodes(cluster)
    return any(usable >> node & 1 for node in booking.nodes.tolist())
