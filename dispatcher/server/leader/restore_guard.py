"""Pauses scheduling when the database is, or may be, a backup from before some jobs ran.

An agent remembers the newest commit that it saw. If the database lacks that commit, the two mismatch, and
nothing is scheduled until an admin has dealt with it. The API calls a mismatch `doubt`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from dispatcher.model.jobs import Job
from dispatcher.model.states import JobState, Reason
from dispatcher.store.queries.loading import Loaded
from dispatcher.store.queries.restore_checks import Mismatch


class SchedulingPause(NamedTuple):
    """Why no cycle runs. Waiting jobs show this as their reason."""

    reason: Reason
    message: str
    until: float | None = None


class StartupWait:
    """Makes a new leader wait a few seconds for the clusters on which its waiting jobs may have run.

    A restored backup looks like a plain restart until an agent that saw later commits connects. Without
    the wait, another agent could connect first and be given a job that has already run.
    """

    def __init__(self, until: float) -> None:
        self._until = until
        self._awaited: set[str] = set()
        self._reported: set[str] = set()

    def expect(self, loaded: Loaded) -> None:
        """Works out which clusters to wait for."""
        known = loaded.records_ids.keys()
        choices = {job.terms.gang.clusters for job in loaded.stored.jobs if _may_be_placed(job)}
        # A job that is limited to one cluster needs no wait. It can start only after that cluster's agent has
        # connected, which would reveal a mismatch.
        places = (known & set(choice or known) for choice in choices if len(choice) != 1)
        self._awaited = set().union(*places) - self._reported

    def mark_reported(self, cluster: str) -> None:
        self._reported.add(cluster)
        self._awaited.discard(cluster)

    def pause(self, now: float) -> SchedulingPause | None:
        if not (self._reported and self._awaited) or now >= self._until:
            return None
        message = f"the dispatcher has just started, and waits a moment for {_some(self._awaited)} to report"
        return SchedulingPause(Reason.NO_USABLE_CLUSTER, message, self._until)


def pause_for(mismatches: Mapping[str, Mismatch]) -> SchedulingPause | None:
    for cluster, mismatch in mismatches.items():
        return SchedulingPause(Reason.AWAITING_RECOVERY, describe_mismatch(cluster, mismatch))
    return None


def describe_mismatch(cluster: str, mismatch: Mismatch) -> str:
    agent = f"the agent of the cluster {cluster!r}"
    if mismatch.older_copy:
        return (
            f"{agent} has seen commits that the database lacks, and from an older copy jobs could run twice. "
            "Nothing is scheduled until an admin runs `dispatcher recover`"
        )
    return (
        f"{agent} has worked with another database. Nothing is scheduled until an admin accepts this one "
        f"with `dispatcher recover`, or stops that agent and runs `dispatcher delete cluster {cluster}`"
    )


def _may_be_placed(job: Job) -> bool:
    """Only waiting jobs matter. A placed job moves only after its agent has connected and been checked."""
    return job.state is JobState.PENDING and job.reason is not Reason.HELD


def _some(clusters: Collection[str]) -> str:
    return f"the cluster {min(clusters)}" + (" and others" if len(clusters) > 1 else "")
