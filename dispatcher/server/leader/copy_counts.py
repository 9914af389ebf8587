"""The counts that agents report for the copies of adopted workloads.

They are only kept in memory, since each agent repeats its reports when it connects.
"""

from __future__ import annotations

from collections.abc import Callable

from dispatcher.model.adoption import RoleCounts
from dispatcher.model.changes import Changes
from dispatcher.server.leader.leader import Leader


class CopyCounts:
    def __init__(self, leader: Leader) -> None:
        self.of_live_jobs: dict[str, tuple[RoleCounts, ...]] = {}
        self.on_change: list[Callable[[str], None]] = []  # Each is given the job's id.
        leader.on_commit.append(self._forget_ended)
        leader.on_reset.append(lambda _: self.of_live_jobs.clear())

    def note(self, job_id: str, counts: tuple[RoleCounts, ...]) -> None:
        if counts != self.of_live_jobs.get(job_id):
            self.of_live_jobs[job_id] = counts
            for listener in self.on_change:
                listener(job_id)

    def _forget_ended(self, changes: Changes) -> None:
        for job_id in self.of_live_jobs.keys() & changes.jobs.keys():
            if changes.jobs[job_id].state.final:
                del self.of_live_jobs[job_id]
