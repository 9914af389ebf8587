"""Carries out a plan: stops its victims, books its room, and records why."""

from __future__ import annotations

from collections import Counter

from dispatcher.model.decisions import DecisionKind, Rule, Verdict, Victim
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.states import AttemptState, Outcome, Reason
from dispatcher.model.wording import counted
from dispatcher.scheduling.actions import start_claims
from dispatcher.scheduling.cache.cluster_info import Allocation, ClusterInfo
from dispatcher.scheduling.placement.backtracking import NoFit
from dispatcher.scheduling.placement.pod_ranks import with_more_pods
from dispatcher.scheduling.plan.evictions import PlannedEviction
from dispatcher.scheduling.plan.plans import Choice, Plan
from dispatcher.scheduling.state import lifecycle
from dispatcher.scheduling.state.engine_state import EngineState

_BECAUSE = {
    Rule.PRIORITY: "where it has a higher priority",
    Rule.GUARANTEE: "which is within its guarantee",
    Rule.FAIR_SHARE: "which has less than it deserves",
}


def admit(state: EngineState, job: Job, choice: Choice) -> Allocation:
    """Starts the job, or makes it a claim if its room is not free yet. Returns its allocation."""
    plan, cluster = choice.plan, choice.plan.cluster
    by_allocation: dict[Allocation, list[PlannedEviction]] = {}
    for eviction in plan.evictions:
        by_allocation.setdefault(eviction.allocation, []).append(eviction)
    victims = {allocation: _victim(evictions) for allocation, evictions in by_allocation.items()}
    pods = with_more_pods([], job.terms.gang, plan.placement, cluster.table, state.now)
    awaits = tuple(
        allocation.attempt.id
        for allocation in victims
        if allocation.attempt.state is not AttemptState.CLAIMING
    )
    attempt = Attempt(
        id=state.new_attempt_id(),
        job=job.id,
        number=job.attempts + 1,
        cluster=cluster.name,
        state=AttemptState.CLAIMING,
        terms=job.terms,
        pods=pods,
        admitted_at=state.now,
        awaits=awaits,
    )
    if state.audited:
        _audit(state, job, attempt, choice, tuple(victims.values()))
    state.will_change(job)
    for allocation, victim in victims.items():
        state.will_change(allocation.job)
        _evict(state, allocation, victim, by_allocation[allocation], job)
    state.dequeue(job)
    allocation = state.allocation_of[job.id] = Allocation(attempt, cluster, job)
    if plan.in_free_room:
        lifecycle.start(state, allocation)
    elif not start_claims.start_if_ready(state, allocation):
        job.reason, job.message = Reason.WAITING_FOR_VICTIMS, f"its room on {cluster.name} is being freed"
        state.book(allocation)
    return allocation


def _audit(
    state: EngineState, job: Job, attempt: Attempt, choice: Choice, victims: tuple[Victim, ...]
) -> None:
    plan, cluster, queue, pods = choice.plan, choice.plan.cluster, state.tree[job.queue], attempt.pods
    verdicts = _verdicts(state, job, choice)
    state.audit(
        DecisionKind.ADMIT,
        job,
        actor=job.user,
        attempt=attempt.id,
        cluster=cluster.name,
        reason="Preempts" if victims else "Fits",
        message=f"{len(pods)} of {sum(job.terms.gang.whole)} pods on {cluster.name}"
        + (f", taking room from {counted(len(victims), 'other job')}" if victims else ""),
        requests=plan.minimum.requests,
        deserved=dict(queue.deserved),
        allocated=dict(queue.allocated),
        nodes=Counter(pod.node for pod in pods),
        candidates=tuple([other.as_candidate(verdict, job.priority) for other, verdict in verdicts.items()]),
        victims=victims,
    )


def _victim(evictions: list[PlannedEviction]) -> Victim:
    allocation, rule = evictions[0].allocation, evictions[0].unit.preemptee.rule
    pods = sum(len(eviction.pods) for eviction in evictions)
    whole = any(eviction.whole for eviction in evictions)
    return Victim(
        job=allocation.job.id,
        queue=allocation.job.queue,
        priority=allocation.job.priority,
        cluster=allocation.cluster.name,
        rule=rule,
        pods=pods,
        whole=whole,
    )


def _evict(
    state: EngineState,
    allocation: Allocation,
    victim: Victim,
    evictions: list[PlannedEviction],
    claimant: Job,
) -> None:
    reason = Reason.PREEMPTED if victim.rule is Rule.PRIORITY else Reason.RECLAIMED
    what = "its room" if victim.whole else f"the room of {victim.pods} of its pods"
    message = f"{what} went to job {claimant.id} of queue {claimant.queue}, {_BECAUSE[victim.rule]}"
    if allocation.attempt.state is AttemptState.CLAIMING:
        lifecycle.withdraw(state, allocation, message)
        return
    kind = DecisionKind.EVICT if victim.whole else DecisionKind.SHRINK
    state.audit(kind, allocation.job, reason=reason, message=message, claimant=claimant.id)
    if victim.whole:
        lifecycle.stop(state, allocation, Outcome.PREEMPTED, reason, message)
    else:
        lifecycle.shrink(state, allocation, [pod.serial for eviction in evictions for pod in eviction.pods])


def _verdicts(state: EngineState, job: Job, choice: Choice) -> dict[ClusterInfo, Verdict]:
    """Returns, for the audit, why each cluster was or was not chosen."""
    chosen, possible = choice.plan, set(choice.possible)
    verdicts = dict.fromkeys(state.clusters.values(), Verdict.PACKS_NO_BETTER)
    would_fit, might_ever = (
        _clusters_that_fit(state, job, chosen, possible) if len(possible) < len(verdicts) else (set(), set())
    )
    best_preference, best_cost = chosen.cluster.preference(job)
    for cluster in verdicts:
        if cluster not in possible:
            verdicts[cluster] = _objection(job, cluster) or (
                Verdict.ROOM_RESERVED
                if cluster in would_fit
                else Verdict.NO_ROOM
                if cluster in might_ever
                else Verdict.NEVER_FITS
            )
        elif cluster in choice.with_costlier_victims:
            verdicts[cluster] = Verdict.COSTLIER_VICTIMS
        elif job.terms.gang.prefer_clusters and cluster.preference(job)[0] > best_preference:
            verdicts[cluster] = Verdict.LESS_PREFERRED
        elif cluster.record.spec.cost > best_cost:
            verdicts[cluster] = Verdict.COSTLIER
    verdicts[chosen.cluster] = Verdict.CHOSEN
    return verdicts


def _objection(job: Job, cluster: ClusterInfo) -> Verdict | None:
    if objection := cluster.objection(job.terms.gang):
        return objection
    if not cluster.usable:
        return Verdict.CORDONED if cluster.connected else Verdict.DISCONNECTED
    return Verdict.UNSUITABLE if cluster.name in job.avoid else None


def _clusters_that_fit(
    state: EngineState, job: Job, chosen: Plan, possible: set[ClusterInfo]
) -> tuple[set[ClusterInfo], set[ClusterInfo]]:
    """Returns the clusters where it would fit now but for reservations, and where it might when idle."""
    fit_counts, minimum = state.fit_counts, chosen.minimum
    ever = set(fit_counts.fleet.chosen(minimum.might_fit(fit_counts, fit_counts.when_empty)))
    now = (
        set(fit_counts.fleet.chosen(minimum.might_fit(fit_counts, fit_counts.now)))
        if chosen.in_free_room
        else set()
    )
    if minimum.is_plain:
        return now, ever
    ever = {
        cluster
        for cluster in ever - possible
        if not _objection(job, cluster) and minimum.no_fit_when_empty(cluster) is not NoFit.NO
    }
    return {cluster for cluster in now & ever if not isinstance(minimum.place_now(cluster), NoFit)}, ever
