"""Carries out a plan: stops its victims, books its room, and records why."""

from __future__ import annotations

from dispatcher.model.decisions import DecisionKind, Rule, Victim
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.states import AttemptState, Outcome, Reason
from dispatcher.scheduling.actions import start_claims
from dispatcher.scheduling.actions.admission_record import record_admission
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.placement.pod_ranks import add_pods
from dispatcher.scheduling.plan.evictions import PlannedEviction
from dispatcher.scheduling.plan.plans import Choice, Plan
from dispatcher.scheduling.quota.messages import share_sentence
from dispatcher.scheduling.state import lifecycle, pool_events
from dispatcher.scheduling.state.engine_state import EngineState

_BECAUSE = {
    Rule.PRIORITY: "where it has a higher priority",
    Rule.GUARANTEE: "which is within its guarantee",
    Rule.FAIR_SHARE: "which has less than it deserves",
    Rule.RESERVATION: "which had reserved it and only lent it",
}


def admit(state: EngineState, job: Job, choice: Choice, *, tentative: bool = False) -> Allocation:
    """Starts the job, or makes it a claim if it is `tentative` or its room is not free yet."""
    plan, cluster = choice.plan, choice.plan.cluster
    attempt = Attempt(
        id=state.new_attempt_id(),
        job=job.id,
        number=job.attempts + 1,
        cluster=cluster.name,
        state=AttemptState.CLAIMING,
        terms=job.terms,
        pods=[],
        admitted_at=state.now,
        flavor=plan.minimum.flavor,
        lenders=plan.lenders,
        made_room=bool(plan.evictions),
    )
    if plan.with_new_nodes and cluster.pools:
        add_pods(attempt, plan.with_new_nodes.parts, cluster.pools.grown.table, state.now)
    else:
        add_pods(attempt, plan.placement.parts, cluster.table, state.now)
    if state.audited:
        record_admission(state, job, attempt, choice, tuple(map(_victim, _by_allocation(plan).values())))
    state.will_change(job)
    attempt.awaits = evict_for(state, job, plan) if plan.evictions else ()
    state.dequeue(job)
    allocation = state.allocation_of[job.id] = Allocation(attempt, cluster, job, tentative=tentative)
    if plan.with_new_nodes:
        pool_events.set_reason(allocation)
        state.book(allocation)
    elif plan.in_free_room and not tentative:
        lifecycle.start(state, allocation)
    elif tentative or not start_claims.start_if_ready(state, allocation):
        message = "is booked" if plan.in_free_room else "is being freed"
        job.reason, job.message = Reason.WAITING_FOR_VICTIMS, f"its room on {cluster.name} {message}"
        state.book(allocation)
    return allocation


def evict_for(state: EngineState, claimant: Job, plan: Plan) -> tuple[str, ...]:
    """Evicts the plan's victims. Returns the ids of the attempts whose pods must be waited for."""
    by_allocation = _by_allocation(plan)
    awaits = tuple(
        each.attempt.id for each in by_allocation if each.attempt.state is not AttemptState.CLAIMING
    )
    # The messages come first, since each eviction changes the shares that they describe.
    messages = [_message(state, evictions, claimant) for evictions in by_allocation.values()]
    for (allocation, evictions), message in zip(by_allocation.items(), messages, strict=True):
        state.will_change(allocation.job)
        _evict(state, evictions, claimant, message)
    return awaits


def _by_allocation(plan: Plan) -> dict[Allocation, list[PlannedEviction]]:
    by_allocation: dict[Allocation, list[PlannedEviction]] = {}
    for eviction in plan.evictions:
        by_allocation.setdefault(eviction.allocation, []).append(eviction)
    return by_allocation


def _victim(evictions: list[PlannedEviction]) -> Victim:
    allocation, rule = evictions[0].allocation, evictions[0].rule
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


def _message(state: EngineState, evictions: list[PlannedEviction], claimant: Job) -> str:
    """Whoever sees the victim's queue reads this, so it names no user of another queue."""
    victim, preemptee = _victim(evictions), evictions[0].unit.preemptee
    what = "its room" if victim.whole else f"the room of {victim.pods} of its pods"
    whose, because = f"queue {claimant.queue}", _BECAUSE[victim.rule]
    if victim.rule is Rule.FAIR_SHARE and victim.queue == claimant.queue:
        whose, because = state.tree.leaf_of(claimant).title, "who has less than they deserve"
    message = f"{what} went to job {claimant.id} of {whose}, {because}"
    if state.audited and victim.rule in (Rule.GUARANTEE, Rule.FAIR_SHARE):
        share = share_sentence(preemptee.path[-1], preemptee.allocation.attempt.flavor, "was")
        return f"{message}; {share}" if share else message
    return message


def _evict(state: EngineState, evictions: list[PlannedEviction], claimant: Job, message: str) -> None:
    allocation, victim = evictions[0].allocation, _victim(evictions)
    reason = Reason.PREEMPTED if victim.rule is Rule.PRIORITY else Reason.RECLAIMED
    if allocation.attempt.state is AttemptState.CLAIMING:
        lifecycle.withdraw(state, allocation, message)
        return
    kind = DecisionKind.EVICT if victim.whole else DecisionKind.SHRINK
    state.audit(kind, allocation.job, reason=reason, message=message, claimant=claimant.id)
    if victim.whole:
        lifecycle.stop(state, allocation, Outcome.PREEMPTED, reason, message)
    else:
        lifecycle.shrink(state, allocation, [pod.serial for eviction in evictions for pod in eviction.pods])
