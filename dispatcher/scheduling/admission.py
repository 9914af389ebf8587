"""Carries out a plan: stops its victims, books its room, and records why."""

from __future__ import annotations

from collections import Counter

from dispatcher.model.decisions import Candidate, Kind, Rule, Verdict, Victim
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.states import AttemptState, Outcome, Reason
from dispatcher.scheduling import claims, lifecycle
from dispatcher.scheduling.plans import Plan
from dispatcher.scheduling.pods import with_more_pods
from dispatcher.scheduling.search import Miss
from dispatcher.scheduling.sites import Run, Site
from dispatcher.scheduling.state import State
from dispatcher.scheduling.victims import Taking, harm

_BECAUSE = {
    Rule.PRIORITY: "which has a higher priority",
    Rule.GUARANTEE: "whose queue is within its guarantee",
    Rule.FAIR_SHARE: "whose queue has less than it deserves",
}


def admit(state: State, job: Job, plan: Plan, rivals: list[Plan]) -> Run:
    """`rivals` has the plan for every cluster where there was one."""
    site = plan.site
    by_run: dict[Run, list[Taking]] = {}
    for taking in plan.takings:
        by_run.setdefault(taking.run, []).append(taking)
    victims = {run: _victim(takings) for run, takings in by_run.items()}
    pods = with_more_pods([], job.terms.gang, plan.placement, site.table, state.now)
    awaits = tuple(run.attempt.id for run in victims if run.attempt.state is not AttemptState.CLAIMING)
    attempt = Attempt(
        state.new_attempt_id(), job.id, job.attempts + 1, site.name, AttemptState.CLAIMING, job.terms, pods,
        admitted_at=state.now, awaits=awaits,
    )  # fmt: skip
    if state.audited:
        _audit(state, job, attempt, plan, rivals, tuple(victims.values()))
    for run, victim in victims.items():
        _evict(state, run, victim, by_run[run], job)
    state.dequeue(job)
    run = state.run_of[job.id] = Run(attempt, site, job)
    if plan.in_free_room:
        lifecycle.start(state, run)
    elif not claims.start_if_ready(state, run):
        job.reason, job.message = Reason.WAITING_FOR_VICTIMS, f"its room on {site.name} is being freed"
        state.book(run)
    return run


def _audit(
    state: State, job: Job, attempt: Attempt, plan: Plan, rivals: list[Plan], victims: tuple[Victim, ...]
) -> None:
    site, queue, pods = plan.site, state.tree[job.queue], attempt.pods
    plan_of = {rival.site: rival for rival in rivals}
    state.audit(
        Kind.ADMIT,
        job,
        actor=job.user,
        attempt=attempt.id,
        cluster=site.name,
        reason="Preempts" if victims else "Fits",
        message=f"{len(pods)} of {sum(job.terms.gang.whole)} pods on {site.name}"
        + (f", taking room from {len(victims)} other job(s)" if victims else ""),
        requests=plan.minimum.requests,
        deserved=dict(queue.deserved),
        allocated=dict(queue.allocated),
        nodes=Counter(pod.node for pod in pods),
        candidates=tuple(
            Candidate(
                other.name,
                _verdict(job, other, plan_of.get(other), plan),
                other.available,
                other.preemptable_below(job.priority),
            )
            for other in state.sites.values()
        ),
        victims=victims,
    )


def _victim(takings: list[Taking]) -> Victim:
    run, rule = takings[0].run, takings[0].unit.holder.rule
    pods, whole = sum(len(taking.pods) for taking in takings), any(taking.whole for taking in takings)
    return Victim(run.job.id, run.job.queue, run.job.priority, run.site.name, rule, pods, whole)


def _evict(state: State, run: Run, victim: Victim, takings: list[Taking], claimant: Job) -> None:
    reason = Reason.PREEMPTED if victim.rule is Rule.PRIORITY else Reason.RECLAIMED
    what = "its room" if victim.whole else f"the room of {victim.pods} of its pods"
    message = f"{what} went to job {claimant.id} of queue {claimant.queue}, {_BECAUSE[victim.rule]}"
    if run.attempt.state is AttemptState.CLAIMING:
        lifecycle.withdraw(state, run, message)
        return
    kind = Kind.EVICT if victim.whole else Kind.SHRINK
    state.audit(kind, run.job, reason=reason, message=message, claimant=claimant.id)
    if victim.whole:
        lifecycle.stop(state, run, Outcome.PREEMPTED, reason, message)
    else:
        lifecycle.shrink(state, run, [pod.serial for taking in takings for pod in taking.pods])


def _verdict(job: Job, site: Site, plan: Plan | None, chosen: Plan) -> Verdict:
    if plan is None:
        return _why_no_plan(job, site, chosen)
    if plan is chosen:
        return Verdict.CHOSEN
    if harm(plan.takings) > harm(chosen.takings):
        return Verdict.COSTLIER_VICTIMS
    (place, cost), (best_place, best_cost) = site.preference(job), chosen.site.preference(job)
    if place > best_place:
        return Verdict.LESS_PREFERRED
    return Verdict.COSTLIER if cost > best_cost else Verdict.PACKS_NO_BETTER


def _why_no_plan(job: Job, site: Site, chosen: Plan) -> Verdict:
    if objection := site.objection(job.terms.gang):
        return objection
    if not site.usable:
        return Verdict.CORDONED if site.connected else Verdict.DISCONNECTED
    if site.name in job.avoid:
        return Verdict.UNSUITABLE
    if chosen.minimum.miss_when_empty(site) is Miss.NO:
        return Verdict.NEVER_FITS
    would_fit = chosen.in_free_room and not isinstance(chosen.minimum.place_now(site), Miss)
    return Verdict.ROOM_RESERVED if would_fit else Verdict.NO_ROOM
