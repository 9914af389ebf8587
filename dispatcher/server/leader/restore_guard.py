"""Pauses scheduling when the database is, or may be, a backup from before some jobs ran.

An agent remembers the newest commit that it saw. If the database lacks that commit, the two mismatch, and
nothing is scheduled until an admin has dealt with it. The API calls a mismatch `doubt`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from dispatcher.model.agents import AgentId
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
        self._awaited: set[AgentId] = set()
        self._reported: set[AgentId] = set()

    def expect(self, loaded: Loaded) -> None:
        """Works out which agents to wait for."""
        machines = {each.spec.name: each.machines for each in loaded.stored.clusters if each.machines}
        known = loaded.records_ids.keys() | machines.keys()
        choices = {job.terms.gang.clusters for job in loaded.stored.jobs if _may_be_placed(job)}
        # A job that is limited to one agent's cluster needs no wait. It can start only after that agent has
        # connected, which would reveal a mismatch.
        open_choices = (choice for choice in choices if len(choice) != 1 or choice[0] in machines)
        places = set().union(*(known & set(choice or known) for choice in open_choices))
        agents = {AgentId(cluster, node) for cluster in places for node in machines.get(cluster, [""])}
        self._awaited = agents - self._reported

    def mark_reported(self, agent: AgentId) -> None:
        self._reported.add(agent)
        self._awaited.discard(agent)

    def pause(self, now: float) -> SchedulingPause | None:
        if not (self._reported and self._awaited) or now >= self._until:
            return None
        message = f"the dispatcher has just started, and waits a moment for {_some(self._awaited)} to report"
        return SchedulingPause(Reason.NO_USABLE_CLUSTER, message, self._until)


def pause_for(mismatches: Mapping[str, Mismatch]) -> SchedulingPause | None:
    for doubt in doubts_by_cluster(mismatches).values():
        return SchedulingPause(Reason.AWAITING_RECOVERY, doubt)
    return None


def doubts_by_cluster(mismatches: Mapping[str, Mismatch]) -> dict[str, str]:
    agents = {AgentId.from_key(key): mismatch for key, mismatch in mismatches.items()}
    return {agent.cluster: describe_mismatch(agent, mismatch) for agent, mismatch in agents.items()}


def describe_mismatch(agent: AgentId, mismatch: Mismatch) -> str:
    if mismatch.older_copy:
        return (
            f"the agent of {agent} has seen commits that the database lacks, and from an older copy jobs "
            "could run twice. Nothing is scheduled until an admin runs `dispatcher recover`"
        )
    return (
        f"the agent of {agent} has worked with another database. Nothing is scheduled until an admin accepts "
        f"this one with `dispatcher recover`, or stops that agent and runs `{agent.delete_command}`"
    )


def _may_be_placed(job: Job) -> bool:
    """Only waiting jobs matter. A placed job moves only after its agent has connected and been checked."""
    return job.state is JobState.PENDING and job.reason is not Reason.HELD


def _some(agents: Collection[AgentId]) -> str:
    cluster, node = min(agents)
    first = f"the node {node} of {cluster}" if node else f"the cluster {cluster}"
    return first + (" and others" if len(agents) > 1 else "")
