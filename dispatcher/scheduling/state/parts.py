"""Combines the reports of a gang's machines into the attempt's, where each node has an agent of its own.

No pod starts until every machine has accepted its part. The attempt runs once every part does, fails with the
first that fails, succeeds with the last that succeeds, and has ended when all are gone.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.jobs import Attempt, Pod
from dispatcher.model.machines import Part, Parts
from dispatcher.model.reports import AttemptReport, PodReport
from dispatcher.model.states import AttemptState, Outcome, PodState, Reason
from dispatcher.model.wording import counted
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.cache.deadlines import spare_pods
from dispatcher.scheduling.state import lifecycle, unstarted
from dispatcher.scheduling.state.engine_state import EngineState

# A rank that loses a peer exits with an error, and its machine may be the first to report. These causes on
# another machine explain such a failure, and replace it.
_CAUSES = (Reason.DISRUPTED, Reason.DRAINED, Reason.TIME_LIMIT, Reason.OUT_OF_MEMORY)
_MOST_UNSUITABLE = 3  # After this many refusals, the job is taken not to suit the cluster as a whole.


def take_report(state: EngineState, allocation: Allocation, node: str, report: AttemptReport) -> None:
    attempt = allocation.attempt
    known = attempt.parts[node]
    if known.gone:
        return
    part = Part(
        port=0 if report.outcome or report.gone else report.port,
        running=known.running or report.running,
        succeeded=known.succeeded or report.outcome is Outcome.SUCCEEDED,
        gone=report.gone,
        message="" if report.outcome else report.message,
    )
    _set_parts(state, allocation, _started_if_accepted(allocation, attempt.parts.with_part(node, part)))
    own = {pod.serial for pod in attempt.pods if pod.node == node}
    pods = tuple(pod for pod in report.pods if pod.serial in own)
    _drop_if_spare(state, allocation, node, report)
    combined = _progress(attempt)
    has_ended = (report.outcome or report.gone) and not part.succeeded
    if has_ended and allocation.live_job and any(pod.node == node for pod in _needed(attempt)):
        failure = _failure(allocation, node, replace(report, running=combined.running))
        if attempt.stop_at is None:
            combined = failure
        elif failure.reason in _CAUSES and _may_be_a_consequence(attempt, node):
            _blame_nobody(attempt)
            lifecycle.take_outcome(state, allocation, failure)
            state.book(allocation)
    lifecycle.take_report(state, allocation, replace(combined, pods=pods))
    if part.succeeded and attempt.stop_at is None:
        _drop_latecomers(state, allocation, node)
    _end_if_gone(state, allocation)


def count_as_gone(state: EngineState, allocation: Allocation, nodes: Iterable[str]) -> None:
    """Frees the room of the pods on those nodes that were told to stop, without a word from their agents."""
    attempt = allocation.attempt
    for node in nodes:
        _set_parts(state, allocation, attempt.parts.with_part(node, replace(attempt.parts[node], gone=True)))
    _end_if_gone(state, allocation)


def write_off(state: EngineState, allocation: Allocation, node: str, message: str) -> None:
    """Gives up the part on a machine that was declared gone. The rest of the gang is stopped and requeued."""
    attempt = allocation.attempt
    if allocation.live_job and (attempt.outcome is None or _may_be_a_consequence(attempt, node)):
        state.audit(DecisionKind.EVICT, allocation.job, reason=Reason.DRAINED, message=message)
        _blame_nobody(attempt)
        lifecycle.stop(state, allocation, Outcome.PREEMPTED, Reason.DRAINED, message)
    count_as_gone(state, allocation, [node])


def _set_parts(state: EngineState, allocation: Allocation, parts: Parts) -> None:
    attempt = allocation.attempt
    if parts != attempt.parts:
        attempt.parts = parts
        state.changes.attempts[attempt.id] = attempt
        state.set_timer(allocation)


def _started_if_accepted(allocation: Allocation, parts: Parts) -> Parts:
    if parts.port or not (booked := allocation.booked) or not allocation.is_heard:
        return parts
    if not all(parts[pod.node].port for pod in booked):
        return parts
    first = min(booked, key=lambda pod: pod.rank).node
    address = allocation.cluster.record.machines[first].address
    return replace(parts, address=address, port=parts[first].port, may_have_started=True)


def _needed(attempt: Attempt) -> list[Pod]:
    """The pods that decide the outcome, which leaves out those that the gang has given up."""
    return [pod for pod in attempt.pods if pod.stop_at == attempt.stop_at]


def _progress(attempt: Attempt) -> AttemptReport:
    parts = {pod.node: attempt.parts[pod.node] for pod in _needed(attempt)}
    if all(part.succeeded for part in parts.values()):
        return AttemptReport(attempt.id, running=True, outcome=Outcome.SUCCEEDED)
    return AttemptReport(
        attempt.id,
        running=attempt.running_at is not None or all(p.running or p.succeeded for p in parts.values()),
        message=next((f"node {node}: {part.message}" for node, part in parts.items() if part.message), ""),
    )


def _is_machines_refusal(report: AttemptReport) -> bool:
    return report.outcome is Outcome.REFUSED and report.reason in (Reason.DISPLACED, Reason.UNSUITABLE)


def _drop_if_spare(state: EngineState, allocation: Allocation, node: str, report: AttemptReport) -> None:
    """A running gang goes on without the pods that a machine refuses, if it can do without all of them."""
    if _is_machines_refusal(report):
        refused = [pod for pod in allocation.booked if pod.node == node]
        if spare_pods(allocation.attempt, refused) == refused:
            serials = tuple(pod.serial for pod in refused)
            named = replace(report, displaced_pods=serials, blamed_nodes=(node,))
            unstarted.drop_displaced_pods(state, allocation, named)


def _failure(allocation: Allocation, node: str, report: AttemptReport) -> AttemptReport:
    """Returns what the failure of one part means for the attempt."""
    report = replace(report, gone=False)
    if report.reason in (Reason.POD_FAILED, Reason.OUT_OF_MEMORY, Reason.TIME_LIMIT):
        return report
    report = replace(report, message=f"node {node}: {report.message or 'its pods have vanished'}")
    if report.outcome is None:
        return replace(report, outcome=Outcome.FAILED, reason=Reason.LOST)
    if not _is_machines_refusal(report):
        return report
    if allocation.attempt.parts.may_have_started:
        # A refusal would run the job again even if it is not preemptible, and its other pods may have begun.
        return replace(report, outcome=Outcome.FAILED, reason=Reason.DISRUPTED, blamed_nodes=(node,))
    if report.reason is Reason.UNSUITABLE and allocation.job.refusals >= _MOST_UNSUITABLE:
        return report
    return replace(report, reason=Reason.DISPLACED, blamed_nodes=(node,))


def _may_be_a_consequence(attempt: Attempt, node: str) -> bool:
    """Whether the attempt's failure began on another machine, perhaps because this one was lost."""
    here = [pod for pod in _needed(attempt) if pod.node == node]
    return attempt.reason is Reason.POD_FAILED and bool(here) and not any(pod.blamed for pod in here)


def _blame_nobody(attempt: Attempt) -> None:
    attempt.pods = [pod._replace(blamed=False) for pod in attempt.pods]


def _drop_latecomers(state: EngineState, allocation: Allocation, node: str) -> None:
    """Takes back the pods that were added on a machine just as its others finished, since none will start."""
    attempt = allocation.attempt
    late = [pod for pod in allocation.booked if pod.node == node and not pod.log]
    if not late:
        return
    message = f"{counted(len(late), 'pod')} came too late to start on node {node}"
    if spare_pods(attempt, late) == late:
        state.audit(DecisionKind.SHRINK, allocation.job, reason=Reason.DISPLACED, message=message)
        lifecycle.shrink(state, allocation, [pod.serial for pod in late])
    else:  # The gang has shrunk meanwhile, so it is preemptible.
        state.audit(DecisionKind.EVICT, allocation.job, reason=Reason.DISPLACED, message=message)
        lifecycle.stop(state, allocation, Outcome.PREEMPTED, Reason.DISPLACED, message)


def _end_if_gone(state: EngineState, allocation: Allocation) -> None:
    attempt = allocation.attempt
    pods = tuple(
        PodReport(pod.serial, gone=True, message=pod.message)
        for pod in attempt.pods
        if pod.state is PodState.RELEASING and attempt.parts[pod.node].gone
    )
    gone = attempt.state in (AttemptState.STOPPING, AttemptState.ABANDONED) and not attempt.open_nodes
    if pods or gone:
        lifecycle.take_report(state, allocation, replace(_progress(attempt), pods=pods, gone=gone))
