"""Keeps a job's next attempts off the nodes that refused or failed its earlier ones."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from dispatcher.model.jobs import Attempt, AvoidedNode, Job
from dispatcher.model.reports import AttemptReport
from dispatcher.model.states import Outcome, Reason
from dispatcher.scheduling.cache.deadlines import backoff
from dispatcher.scheduling.state.engine_state import EngineState

AVOIDED_AFTER_REFUSAL = 1800.0  # seconds
QUICK_FAILURE = 300.0  # A node on which an attempt lasted longer is only tried last.
_MOST_REMEMBERED = 64  # nodes for each job
# A retry prefers another node after these failures. Fewer of them count towards a quarantine.
_WORTH_MOVING = (Reason.POD_FAILED, Reason.OUT_OF_MEMORY, Reason.START_TIMEOUT, Reason.LOST)


def mark_blamed_pods(attempt: Attempt, report: AttemptReport) -> None:
    """Takes the first report that has an outcome. If it names no node, its exit codes may tell."""
    nodes = set(report.blamed_nodes)
    if not nodes and report.outcome is Outcome.FAILED:
        serials = {pod.serial for pod in report.pods if pod.exit_code}
        failed = {pod.node for pod in attempt.pods if pod.serial in serials}
        # A pod that was stopped, or that lost its peer, exits with an error too, so only a lone one counts.
        nodes = failed if len(failed) == 1 else set()
    if nodes:
        attempt.pods = [pod._replace(blamed=pod.node in nodes) for pod in attempt.pods]


def blamed_nodes(attempt: Attempt) -> list[str]:
    """Returns the nodes of the blamed pods or, for a failure without any, the attempt's only node."""
    nodes = {pod.node for pod in attempt.pods if pod.blamed}
    if not nodes and attempt.outcome is Outcome.FAILED and len({pod.node for pod in attempt.pods}) == 1:
        return [attempt.pods[0].node]
    return sorted(nodes)


def lasted(attempt: Attempt) -> float:
    """Returns the seconds from the admission of an attempt to its outcome."""
    assert attempt.stop_at is not None
    return attempt.stop_at - attempt.admitted_at


def remember(state: EngineState, job: Job, attempt: Attempt, delay: float) -> float:
    """Notes the nodes to blame for the attempt, and returns how long the job now has to back off."""
    # A node that refuses a pod of a job that has begun disrupts the job.
    refused = attempt.reason in (Reason.DISPLACED, Reason.DISRUPTED)
    failed = attempt.outcome is Outcome.FAILED and attempt.reason in _WORTH_MOVING
    nodes = blamed_nodes(attempt) if refused or failed else []
    if not nodes:
        return delay
    barred_until = avoided_until = None
    if refused:
        delay = 0
        barred_until = state.now + backoff(job.attempts + 2)
        avoided_until = state.now + AVOIDED_AFTER_REFUSAL
    elif lasted(attempt) <= QUICK_FAILURE:
        # A bad node is often the only free one. This is long enough for it to fail twice more.
        avoided_until = state.now + delay + 30 + 2 * lasted(attempt)
    _add(job, [AvoidedNode(attempt.cluster, node, barred_until, avoided_until, refused) for node in nodes])
    return delay


def remember_in_growth(state: EngineState, job: Job, attempt: Attempt, nodes: Iterable[str]) -> None:
    """Notes the nodes that refused pods which the running attempt can do without."""
    until = state.now + AVOIDED_AFTER_REFUSAL
    _add(job, [AvoidedNode(attempt.cluster, node, None, until, refused=True) for node in nodes])
    state.changes.jobs[job.id] = job


def refused_in_growth(job: Job, attempt: Attempt) -> set[str]:
    """Returns the nodes that have refused a pod since the attempt was admitted."""
    since = attempt.admitted_at + AVOIDED_AFTER_REFUSAL
    refused = (each for each in job.avoided_nodes if each.refused and each.barred_until is None)
    return {each.node for each in refused if (each.avoided_until or 0) >= since}


def _add(job: Job, added: list[AvoidedNode]) -> None:
    again = {(each.cluster, each.node) for each in added}
    earlier = [each for each in job.avoided_nodes if (each.cluster, each.node) not in again]
    job.avoided_nodes = (*earlier, *added)[-_MOST_REMEMBERED:]


def fire_deadlines(state: EngineState) -> bool:
    """Clears the times that have passed, and returns whether there were any."""

    def if_ahead(time: float | None) -> float | None:
        return time if time is not None and time > state.now else None

    fired = False
    while (job_id := state.avoidance_timers.pop_due(state.now)) is not None:
        job, fired = state.jobs[job_id], True
        state.dequeue(job)
        job.avoided_nodes = tuple(
            replace(
                each, barred_until=if_ahead(each.barred_until), avoided_until=if_ahead(each.avoided_until)
            )
            for each in job.avoided_nodes
        )
        state.enqueue(job)
    return fired
