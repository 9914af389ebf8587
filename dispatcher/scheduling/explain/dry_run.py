"""Dry runs of a submission and of a fleet file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from dispatcher.model.decisions import SYSTEM, Decision, DecisionKind
from dispatcher.model.explanations import JobPreview, ShareChange
from dispatcher.model.flavors import NO_FLAVOR, merged_flavors
from dispatcher.model.fleet import Fleet, ShareBy
from dispatcher.model.jobs import Job
from dispatcher.model.resources import Amounts, Resources
from dispatcher.model.states import Reason
from dispatcher.model.wording import counted
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.engine import Engine
from dispatcher.scheduling.explain.job_names import Naming
from dispatcher.scheduling.explain.loans import loan_notes
from dispatcher.scheduling.explain.shares import own_shares
from dispatcher.scheduling.explain.situation import Situation
from dispatcher.scheduling.explain.snapshot import Snapshot
from dispatcher.scheduling.feasibility.start_options import FeasibilityKey
from dispatcher.scheduling.quota.charges import by_flavor, totals
from dispatcher.scheduling.quota.queue import Queue
from dispatcher.scheduling.quota.queue_tree import QueueTree
from dispatcher.scheduling.state.engine_state import EngineState
from dispatcher.scheduling.state.pool_events import awaited_text
from dispatcher.scheduling.structures.stepping import ShouldYield, Work

_MOST_IN_DETAIL = 10  # Only this many groups get a detailed message. The others get the engine's shorter one.


def submitted(
    engine: Engine, jobs: Sequence[Job], now: float, naming: Naming, should_yield: ShouldYield
) -> Work[list[JobPreview]]:
    """Returns what each job would do. It really submits them, so pass a copy or an engine in a dry run."""
    engine.submit([job.snapshot() for job in jobs], now)
    while not engine.schedule(now, should_yield):
        yield
    admissions = {d.attempt: d for d in engine.take_changes().decisions if d.kind is DecisionKind.ADMIT}
    in_detail: dict[object, str] = {}
    shares: dict[object, tuple[str, ...]] = {}
    previews = []
    for job, (reason, summary) in zip(jobs, engine.why_each(job.id for job in jobs), strict=True):
        if allocation := engine.state.allocation_of.get(job.id):
            preview = _placed(
                allocation, admissions[allocation.attempt.id], loan_notes(engine.state, job, naming)
            )
        else:
            group_key = job.queue, job.priority, id(job.terms)
            if group_key not in in_detail and len(in_detail) < _MOST_IN_DETAIL:
                in_detail[group_key] = Situation(engine, engine.state.jobs[job.id], now, naming).message
            preview = JobPreview(
                name=job.name, queue=job.queue, reason=reason, message=in_detail.get(group_key, summary)
            )
        flavors = (preview.flavor,) if allocation else job.terms.gang.flavors
        if (key := (engine.state.tree.leaf_of(job), flavors)) not in shares:
            shares[key] = own_shares(engine.state, job, flavors, "would be")
        previews.append(replace(preview, shares=shares[key]))
    return previews


def _placed(allocation: Allocation, admission: Decision, notes: tuple[str, ...]) -> JobPreview:
    job, nodes = allocation.job, Counter(pod.node for pod in allocation.attempt.pods)
    flavor = allocation.attempt.flavor
    whole = sum(job.terms.gang.whole)
    pods = counted(whole, "pod") if nodes.total() == whole else f"{nodes.total():,} of its {whole:,} pods"
    message = f"it would start on {allocation.cluster.name}, with {pods} on {counted(len(nodes), 'node')}"
    message += f" of flavor {flavor}" if flavor else ""
    if admission.victims:
        message += f", after taking room from {counted(len(admission.victims), 'job')}"
    elif allocation.awaits_nodes:
        message += f", after asking for {awaited_text(allocation.attempt)}"
    elif job.reason is Reason.WAITING_FOR_VICTIMS:
        message += ", once pods that are stopping there have gone"
    return JobPreview(
        name=job.name,
        queue=job.queue,
        reason=job.reason,
        message=message,
        cluster=allocation.cluster.name,
        nodes=dict(nodes),
        victims=admission.victims,
        flavor=flavor,
        notes=notes,
    )


def needs_a_copy(state: EngineState, fleet: Fleet) -> bool:
    """Whether the file may change pools, or move demand between flavors or people, unknown to `applied`."""
    flavors = state.settings.flavors
    known = [(spec, state.tree[spec.name]) for spec in fleet.queues if spec.name in state.tree]
    pools = {name: cluster.record.spec.pools for name, cluster in state.clusters.items()}
    if any(spec.pools != pools.get(spec.name, spec.pools) for spec in fleet.clusters):
        return True
    return merged_flavors(flavors, fleet.flavors) != flavors or any(
        spec.share_by is ShareBy.USER
        or any(leaf.owner for leaf in queue.leaves())
        or (flavors and (spec.flavors, spec.parent) != (queue.spec.flavors, queue.spec.parent))
        for spec, queue in known
        if spec != queue.spec
    )


def applied_to_a_copy(
    snapshot: Snapshot, fleet: Fleet, prune: Collection[str], should_yield: ShouldYield
) -> Work[list[ShareChange]]:
    """Returns what each queue would deserve, by applying the fleet file to a copy of the engine."""
    engine = snapshot.engine()
    while not engine.schedule(snapshot.now, should_yield):
        yield
    before = _deserved(engine.state.tree)
    engine.apply(fleet, SYSTEM, snapshot.now, prune)
    while not engine.schedule(snapshot.now, should_yield):
        yield
    return _changes(before, engine.state.tree)


def applied(state: EngineState, fleet: Fleet, should_yield: ShouldYield) -> Work[list[ShareChange]]:
    """Returns what each queue would deserve if the fleet file were applied.

    It works on a copy of the queues' accounts alone, so the engine may go on between the steps.
    """
    before = _deserved(state.tree)
    tree = _copy_of(state.tree)
    tree.put(fleet.queues)
    changed = {q.name for q in state.tree.defined() if _ceiling(q) != _ceiling(tree[q.name])}
    # Jobs that can never fit add nothing to demand, and a capability decides which those are.
    groups = [(g, g.size, g.feasibility.demand) for g in state.pending if g.queue.name in changed]
    for group, size, demand in groups:
        leaf, gang = tree[group.queue.name], group.terms.gang
        if any(FeasibilityKey.of(gang, queue, group.avoid).queue for queue in (group.queue, leaf)):
            tree.ask(leaf, demand, -size)
            tree.ask(
                leaf, state.checker.feasibility(gang, leaf, group.avoid, state.clusters.values()).demand, size
            )
        if should_yield():
            yield
    return _changes(before, tree)


def _deserved(tree: QueueTree) -> dict[str, dict[str, int]]:
    tree.refresh_shares()
    return {queue.name: dict(queue.deserved) for queue in tree.defined()}


def _changes(before: dict[str, dict[str, int]], tree: QueueTree) -> list[ShareChange]:
    tree.refresh_shares()
    return [_change(queue, before.get(queue.name)) for queue in tree.defined()]


def _change(queue: Queue, before: Amounts | None) -> ShareChange:
    old, new, held = (
        {NO_FLAVOR: totals(charges), **by_flavor(charges)}
        for charges in (before or {}, queue.deserved, queue.allocated)
    )

    def on(flavor: str) -> ShareChange:
        return ShareChange(
            queue.name,
            before=None if before is None else Resources(old.get(flavor)),
            after=Resources(new.get(flavor)),
            allocated=Resources(held.get(flavor)),
        )

    return replace(on(NO_FLAVOR), flavors={name: on(name) for name in sorted({*old, *new} - {NO_FLAVOR})})


def _ceiling(leaf: Queue) -> dict[str, int]:
    return leaf.capability_left(when_empty=True)


def _copy_of(tree: QueueTree) -> QueueTree:
    """The copy has no leaves for people: their accounts are added up in their queue."""
    copy = QueueTree([queue.spec for queue in tree.defined()], {}, tree.half_life)
    copy.set_capacity(tree.capacity, tree.flavor_capacity)
    for queue in tree.defined():
        if not queue.subqueues:
            copy[queue.name].jobs = queue.live_jobs
            copy.ask(copy[queue.name], queue.asked, 1)
            copy.charge(copy[queue.name], queue.allocated, 1, counts_in_shares=True)
    return copy
