"""Applies a remedy to a copy of the engine, to see whether the job then starts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from dispatcher.model.decisions import SYSTEM, DecisionKind
from dispatcher.model.explanations import Action, Remedy
from dispatcher.model.flavors import Flavor, flavor_of
from dispatcher.model.fleet import FlavorQuota, Fleet, QueueSpec, UserLimits
from dispatcher.model.jobs import Job
from dispatcher.model.nodes import Node
from dispatcher.model.reports import AttemptReport
from dispatcher.model.resources import Resources
from dispatcher.model.specs import Terms
from dispatcher.model.states import Reason
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.engine import Engine
from dispatcher.scheduling.explain.forward_simulation import ForwardSimulation
from dispatcher.scheduling.explain.job_names import Naming
from dispatcher.scheduling.explain.snapshot import Snapshot
from dispatcher.scheduling.structures.stepping import ShouldYield, Work

_MOST_NODES_ADDED = 1_000
_AGAIN = "submitted-again"  # the id that a job gets when it is submitted again
_WORKAROUNDS = (
    Action.SET_PRIORITY,
    Action.SET_TIME_LIMIT,
    Action.FEWER_PODS,
    Action.ALLOW_CLUSTER,
    Action.ALLOW_FLAVOR,
)

_Limits = TypeVar("_Limits", QueueSpec, UserLimits)


def tried(
    remedy: Remedy, job_id: str, snapshot: Snapshot, naming: Naming, should_yield: ShouldYield
) -> Work[Remedy]:
    """Returns the remedy with `enough` filled in, or unchanged if it cannot be applied to a copy."""
    simulation = ForwardSimulation(snapshot, should_yield, audited=True)
    engine, now = simulation.engine, simulation.now
    job, had_claim = engine.state.jobs[job_id], job_id in engine.state.allocation_of
    if terms := _other_terms(remedy, job.terms):
        job = _submit_again(engine, job, terms, now)
    elif not _carry_out(remedy, engine, job, now):
        return remedy
    jobs = dict(engine.state.jobs)
    yield from simulation.play(now + remedy.value * (remedy.action == Action.WAIT))

    def named(ids: Iterable[str | None]) -> str:
        return naming.text([jobs[i] for i in dict.fromkeys(ids) if i in jobs])

    # While the job only waits, what other jobs evict is none of the remedy's doing.
    evictions = [d for d in simulation.evictions if remedy.action != Action.WAIT or d.claimant == job.id]
    evicted = dict.fromkeys(d.job for d in evictions if d.kind is DecisionKind.EVICT)
    shrunk = dict.fromkeys(d.job for d in evictions if d.job not in evicted)
    cost = " and ".join(
        f"{verb} {named(ids)}" for verb, ids in (("evicts", evicted), ("takes pods from", shrunk)) if ids
    )
    victims = naming.others([jobs[i] for i in (*evicted, *shrunk) if i in jobs])
    remedy = replace(remedy, may_evict=bool(victims), victims=victims)
    if job.id in simulation.starts or (job.id in engine.state.allocation_of and not had_claim):
        asks = job.id not in simulation.starts and job.reason is Reason.PROVISIONING
        verdict = ("that gets it new nodes" if asks else "that starts it") + (f", but {cost}" if cost else "")
        return replace(remedy, enough=True, message=f"{remedy.message} ({verdict})")
    reason, then = engine.why(job.id)
    if reason is not Reason.NEVER_FITS and (others := named(d.job for d in simulation.admissions)):
        then = f"{others} would start first"
    verdict = f"not enough by itself: {then}" + (f"; it also {cost}" if cost else "")
    return replace(remedy, enough=False, message=f"{remedy.message} ({verdict})")


def worth_saying(remedies: list[Remedy]) -> tuple[Remedy, ...]:
    """Returns the remedies to show: those that are enough, and those that were not tried.

    If none is enough, it also returns those that fell short, except for the workarounds.
    """
    if enough := [remedy for remedy in remedies if remedy.enough]:
        return tuple(enough + [_unsure(remedy) for remedy in remedies if remedy.enough is None])
    return tuple(
        _unsure(remedy) if remedy.enough is None else remedy
        for remedy in remedies
        if remedy.enough is None or remedy.action not in _WORKAROUNDS
    )


def _unsure(remedy: Remedy) -> Remedy:
    risk = "; it may evict other jobs" if remedy.may_evict else ""
    return replace(remedy, message=f"{remedy.message} (not tried, and may not be enough{risk})")


def _other_terms(remedy: Remedy, terms: Terms) -> Terms | None:
    """Returns the job's new terms if the remedy is to submit it again, and otherwise None."""
    gang = terms.gang
    match remedy.action:
        case Action.SET_TIME_LIMIT:
            return replace(terms, time_limit=remedy.value)
        case Action.FEWER_PODS:
            pods = replace(gang.sets[0], count=remedy.value, min=remedy.value)
            return replace(terms, gang=replace(gang, sets=(pods,), min_pods=remedy.value))
        case Action.ALLOW_CLUSTER:
            return replace(terms, gang=replace(gang, clusters=(*gang.clusters, remedy.cluster)))
        case Action.ALLOW_FLAVOR:
            return replace(terms, gang=replace(gang, flavors=(*gang.flavors, remedy.flavor)))
    return None


def _carry_out(remedy: Remedy, engine: Engine, job: Job, now: float) -> bool:
    """Applies the remedy to the engine. Returns false if that cannot be done to a copy."""
    match remedy.action:
        case Action.RELEASE:
            engine.release(job.id, SYSTEM, now)
        case Action.END_JOBS:
            for other in remedy.jobs:
                _end(engine, other.id, now)
        case Action.SET_PRIORITY:
            engine.set_priority(job.id, remedy.value, SYSTEM, now)
        case Action.RAISE_CAPABILITY | Action.RAISE_MAX_RUNNING:
            spec = engine.state.tree[remedy.queue].spec
            raised = (
                replace(spec, per_user=_raised(spec.per_user, remedy))
                if remedy.per_user
                else _raised(spec, remedy)
            )
            engine.apply(Fleet(queues=(raised,)), SYSTEM, now)
        case Action.ADD_NODES:
            if not remedy.cluster or not (nodes := _nodes_for(job, remedy, engine.state.settings.flavors)):
                return False
            engine.update_nodes(remedy.cluster, nodes, (), now)
        case Action.UNCORDON:
            engine.uncordon(remedy.cluster, SYSTEM, now)
        case Action.UNCORDON_NODES:
            _uncordon_nodes(engine, remedy.cluster, now)
        case Action.CONNECT:
            return _connect(engine, engine.state.clusters[remedy.cluster], now)
    return True


def _uncordon_nodes(engine: Engine, cluster: str, now: float) -> None:
    for node, cordons in list(engine.state.node_records.cordons.get(cluster, {}).items()):
        for cordon in cordons:
            engine.uncordon_node((cluster, node), cordon, now)


def _connect(engine: Engine, cluster: ClusterInfo, now: float) -> bool:
    table, record = cluster.table, cluster.record
    for node in sorted(table.silent):
        engine.connect_machine(cluster.name, table.nodes[table.position[node]], record.machines[node], now)
    is_known = bool(len(table) or cluster.pools)
    if is_known and not record.machines:
        engine.connect(cluster.name, table.nodes, now, record.backend, record.offers)
    return is_known


def _raised(limits: _Limits, remedy: Remedy) -> _Limits:
    if remedy.action == Action.RAISE_MAX_RUNNING:
        return replace(limits, max_running=remedy.value)
    if not remedy.flavor:
        return replace(limits, capability={**limits.capability, **remedy.resources})
    quota = limits.flavors[remedy.flavor]
    raised = FlavorQuota(guarantee=quota.guarantee, capability={**quota.capability, **remedy.resources})
    return replace(limits, flavors={**limits.flavors, remedy.flavor: raised})


def _end(engine: Engine, job_id: str, now: float) -> None:
    engine.cancel(job_id, SYSTEM, now)
    if allocation := engine.state.allocation_of.get(job_id):
        engine.report(allocation.cluster.name, AttemptReport(allocation.attempt.id, gone=True), now)


def _submit_again(engine: Engine, job: Job, terms: Terms, now: float) -> Job:
    seq = max(other.seq for other in engine.state.jobs.values()) + 1
    again = Job(
        id=_AGAIN,
        seq=seq,
        name=job.name,
        user=job.user,
        owner=job.owner,
        queue=job.queue,
        priority=job.priority,
        terms=terms,
        submitted_at=now,
        waiting_since=now,
    )
    engine.cancel(job.id, SYSTEM, now)
    engine.submit([again], now)
    return again


def _nodes_for(job: Job, remedy: Remedy, flavors: Sequence[Flavor]) -> list[Node]:
    """Returns the nodes to add. There are none if too many are needed, or selectors cannot describe them."""
    gang = job.terms.gang
    if any(pods.exclusive_slices for pods in gang.sets):
        return []
    labels = dict.fromkeys(gang.domain_labels, "added")
    labels.update(label for pods in gang.sets for label in pods.shape.filter.selector)
    labels.update(
        label for each in flavors if each.name == remedy.flavor for label in each.node_selector.items()
    )
    node = Node("", Resources(remedy.resources), labels=labels)
    if remedy.flavor and flavor_of(flavors, remedy.cluster, node) != remedy.flavor:
        return []
    if remedy.value > _MOST_NODES_ADDED or not all(pods.shape.node_filter.admits(node) for pods in gang.sets):
        return []
    return [replace(node, name=f"added node {number}") for number in range(remedy.value)]
