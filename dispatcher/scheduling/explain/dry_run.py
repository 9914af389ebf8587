"""Dry runs of a submission and of a fleet file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.explanations import JobPreview, ShareChange
from dispatcher.model.fleet import Fleet
from dispatcher.model.jobs import Job
from dispatcher.model.resources import Resources
from dispatcher.model.states import Reason
from dispatcher.model.wording import counted
from dispatcher.scheduling.cache.cluster_info import Run
from dispatcher.scheduling.engine import Engine
from dispatcher.scheduling.explain.forward_simulation import Pause, Work
from dispatcher.scheduling.explain.job_names import Naming
from dispatcher.scheduling.explain.situation import Situation
from dispatcher.scheduling.quota.queue_tree import Queue, QueueTree
from dispatcher.scheduling.state.engine_state import State

_MOST_IN_DETAIL = 10  # groups of like jobs; the others get the engine's shorter message


def submitted(
    engine: Engine, jobs: Sequence[Job], now: float, naming: Naming, pause: Pause
) -> Work[list[JobPreview]]:
    """Really submits the jobs, so give it an engine that is to be thrown away."""
    engine.submit([job.snapshot() for job in jobs], now)
    while not engine.schedule(now, pause):
        yield
    admissions = {d.attempt: d for d in engine.take_changes().decisions if d.kind is DecisionKind.ADMIT}
    in_detail: dict[object, str] = {}
    previews = []
    for job, (reason, summary) in zip(jobs, engine.why_each(job.id for job in jobs), strict=True):
        if run := engine.state.run_of.get(job.id):
            previews.append(_placed(run, admissions[run.attempt.id]))
            continue
        likeness = job.queue, job.priority, id(job.terms)
        if likeness not in in_detail and len(in_detail) < _MOST_IN_DETAIL:
            in_detail[likeness] = Situation(engine, engine.state.jobs[job.id], now, naming).message
        previews.append(JobPreview(job.name, job.queue, reason, in_detail.get(likeness, summary)))
    return previews


def _placed(run: Run, admission: Decision) -> JobPreview:
    job, nodes = run.job, Counter(pod.node for pod in run.attempt.pods)
    whole = sum(job.terms.gang.whole)
    pods = counted(whole, "pod") if nodes.total() == whole else f"{nodes.total():,} of its {whole:,} pods"
    message = f"it would start on {run.site.name}, with {pods} on {counted(len(nodes), 'node')}"
    if admission.victims:
        message += f", after taking room from {counted(len(admission.victims), 'job')}"
    elif job.reason is Reason.WAITING_FOR_VICTIMS:
        message += ", once pods that are stopping there have gone"
    return JobPreview(job.name, job.queue, job.reason, message, run.site.name, dict(nodes), admission.victims)


def applied(state: State, fleet: Fleet, pause: Pause) -> Work[list[ShareChange]]:
    """Works on a copy of the queues' accounts alone. The engine may go on between the steps."""
    state.tree.refresh_shares()
    before = {queue.name: Resources(queue.deserved) for queue in state.tree}
    tree = _copy_of(state.tree)
    tree.put(fleet.queues)
    limits = {
        leaf: (old, new)
        for leaf in state.tree.root.leaves()
        if (old := _ceiling(leaf)) != (new := _ceiling(tree[leaf.name]))
    }
    # Jobs that can never fit add nothing to demand, and a capability decides which those are.
    groups = [(g, g.size, bool(g.prospects.ways)) for g in state.waiting if g.queue in limits]
    for group, size, counted_before in groups:
        if any(group.whole[name] > most for limit in limits[group.queue] for name, most in limit.items()):
            leaf = tree[group.queue.name]
            ways = state.judge.prospects(group.terms.gang, leaf, group.avoid, state.sites.values()).ways
            tree.ask(leaf, group.whole, size * (bool(ways) - counted_before))
        if pause():
            yield
    tree.refresh_shares()
    return [ShareChange(queue.name, before.get(queue.name), Resources(queue.deserved)) for queue in tree]


def _ceiling(leaf: Queue) -> dict[str, int]:
    return leaf.capability_left(when_empty=True)


def _copy_of(tree: QueueTree) -> QueueTree:
    copy = QueueTree([queue.spec for queue in tree], {}, tree.half_life)
    copy.set_capacity(tree.capacity)
    for leaf in tree.root.leaves():
        copy[leaf.name].jobs = leaf.jobs
        copy.ask(copy[leaf.name], leaf.asked, 1)
        copy.charge(copy[leaf.name], leaf.allocated, 1, counts_in_shares=True)
    return copy
