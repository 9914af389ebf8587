"""Whether it is safe to schedule from this database, which could be a copy from before some jobs ran."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from dispatcher.model.jobs import Job
from dispatcher.model.states import JobState, Reason
from dispatcher.store.queries.loading import Loaded
from dispatcher.store.queries.restore_checks import Mismatch


class SchedulingPause(NamedTuple):
    """Why no cycle runs, as waiting jobs show it."""

    reason: Reason
    message: str
    until: float | None = None


class StartupWait:
    """A restore looks like a restart until an agent that knows better dials in.

    Another agent could be quicker, and be given a job that has run already. So a new leader first
    hears from the clusters on which that could have happened, or gives them a few seconds.
    """

    def __init__(self, until: float) -> None:
        self._until = until
        self._awaited: set[str] = set()
        self._reported: set[str] = set()

    def expect(self, loaded: Loaded) -> None:
        known = loaded.records_ids.keys()
        choices = {job.terms.gang.clusters for job in loaded.stored.jobs if _may_be_placed(job)}
        # A job with one cluster to go to is safe: if it ran there, that cluster's agent says so first.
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
    """One that has a cluster leaves it only on the word of that cluster's agent, which would know better."""
    return job.state is JobState.PENDING and job.reason is not Reason.HELD


def _some(clusters: Collection[str]) -> str:
    return f"the cluster {min(clusters)}" + (" and others" if len(clusters) > 1 else "")
