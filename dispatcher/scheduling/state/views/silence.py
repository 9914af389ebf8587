"""Tells which placed jobs have not been heard from."""

from __future__ import annotations

from dispatcher.model.agents import AgentId
from dispatcher.model.contact import Contact, Silence
from dispatcher.model.jobs import Job
from dispatcher.model.states import JobState, Outcome
from dispatcher.model.wording import duration_text
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.cache.deadlines import RESTART_PATIENCE
from dispatcher.scheduling.state.engine_state import EngineState


def silence_of(state: EngineState, job_id: str) -> Silence | None:
    """Returns why the job's state may be out of date, or None if it is current or the job is not placed."""
    allocation = state.allocation_of.get(job_id)
    if allocation is None or allocation.job.state is JobState.PENDING:
        return None
    node, contact = _longest_silent(allocation)
    if contact.silent_since is None or allocation.cluster.is_redialling(node):
        return None
    return Silence(contact.silent_since, silent_source(allocation))


def silent_source(allocation: Allocation) -> str:
    node, _ = _longest_silent(allocation)
    return f"node {node} of {allocation.cluster.name}" if node else f"cluster {allocation.cluster.name}"


def silence_notes(state: EngineState, job: Job, now: float) -> list[str]:
    """Says what will become of a job that has not been heard from."""
    if not silence_of(state, job.id):
        return []
    allocation, limit = state.allocation_of[job.id], job.terms.requeue_after_lost
    node, contact = _longest_silent(allocation)
    agent = AgentId(allocation.cluster.name, node)
    if node and allocation.attempt.awaits_acceptance:
        left = duration_text(contact.when_silent_for(RESTART_PATIENCE) - now)
        return [f"none of its pods has started; in {left} it stops waiting for node {node}"]
    if allocation.attempt.outcome is Outcome.CANCELLED:
        fate = "it is cancelled without confirmation two minutes after its grace"
    elif limit is not None:
        fate = f"its requeueAfterLost runs out in {duration_text(contact.when_silent_for(limit) - now)}"
    else:
        fate = (
            f"it stays as it is until the agent of {node or agent.cluster} is back, or until an admin "
            f"declares that {'node' if node else 'cluster'} gone with `{agent.delete_command} --force`"
        )
    return [f"its pods{f' on {node}' if node else ''} may still be running; {fate}"]


def _longest_silent(allocation: Allocation) -> tuple[str, Contact]:
    """Returns one of its silent machines or, if it has none, no name and its cluster's contact."""
    return min(
        allocation.silent_machines.items(),
        key=lambda entry: entry[1].silent_since or 0,
        default=("", allocation.cluster.record.contact),
    )
