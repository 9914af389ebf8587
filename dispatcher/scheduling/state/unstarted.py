"""Takes from a running elastic gang the pods that do not start, as far as it can do without them."""

from __future__ import annotations

from dispatcher.model.decisions import DecisionKind
from dispatcher.model.jobs import Pod
from dispatcher.model.reports import AttemptReport
from dispatcher.model.states import AttemptState, PodState, Reason
from dispatcher.model.wording import counted, joined
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.cache.deadlines import pod_start_deadline, spare_pods, unstarted_pods
from dispatcher.scheduling.state.bad_nodes import avoided_nodes
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.lifecycle import shrink

# How many times its cluster's startTimeout a gang does not grow for, after a pod would not start.
_GROWTH_PAUSE = 4
_MOST_NODES_TRIED = 10  # Growing may evict other jobs, so a gang does not try every node in turn.


def drop_late_pods(state: EngineState, allocation: Allocation) -> None:
    """The gang pauses its growth, or it would book the same room again at once."""
    attempt = allocation.attempt
    late = [pod for pod in unstarted_pods(attempt) if pod_start_deadline(allocation, pod) <= state.now]
    what = f"{counted(len(late), 'pod')} did not start within the cluster's startTimeout"
    message = joined(what, late[0].message or attempt.message)
    _drop(state, allocation, late, Reason.START_TIMEOUT, message, pause=True)


def drop_displaced_pods(state: EngineState, allocation: Allocation, report: AttemptReport) -> None:
    """The gang grows again as soon as they have gone, on other nodes than those that refused them."""
    attempt, job, serials = allocation.attempt, allocation.live_job, set(report.displaced_pods)
    if job is None or attempt.state is not AttemptState.RUNNING:
        return
    named = (pod for pod in attempt.pods if pod.serial in serials and pod.state is PodState.BOOKED)
    if displaced := spare_pods(attempt, named):
        nodes = {pod.node for pod in displaced}.intersection(report.blamed_nodes)
        avoided_nodes.remember_in_growth(state, job, attempt, sorted(nodes))
        pause = len(avoided_nodes.refused_in_growth(job, attempt)) >= _MOST_NODES_TRIED
        message = joined(f"{counted(len(displaced), 'pod')} could not start as planned", report.message)
        _drop(state, allocation, displaced, Reason.DISPLACED, message, pause=pause)


def _drop(
    state: EngineState, allocation: Allocation, pods: list[Pod], reason: Reason, message: str, *, pause: bool
) -> None:
    state.audit(DecisionKind.SHRINK, allocation.job, reason=reason, message=message)
    if pause:
        attempt = allocation.attempt
        attempt.grow_after = state.now + _GROWTH_PAUSE * allocation.cluster.record.spec.start_timeout
        attempt.awaits = ()
    shrink(state, allocation, [pod.serial for pod in pods])
