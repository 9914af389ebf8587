"""Carries out a plan: stops its victims, books its room, and records why."""

from __future__ import annotations

from collections import Counter

from dispatcher.model.decisions import DecisionKind, Rule, Verdict, Victim
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.states import AttemptState, Outcome, Reason
from dispatcher.model.wording import counted
from dispatcher.scheduling.actions import start_claims
from dispatcher.scheduling.cache.cluster_info import Run, Site
from dispatcher.scheduling.placement.backtracking import Miss
from dispatcher.scheduling.placement.pod_ranks import with_more_pods
from dispatcher.scheduling.plan.evictions import Taking
from dispatcher.scheduling.plan.plans import Choice, Plan
from dispatcher.scheduling.state import lifecycle
from dispatcher.scheduling.state.engine_state import State

_BECAUSE = {
    Rule.PRIORITY: "where it has a higher priority",
    Rule.GUARANTEE: "which is within its guarantee",
    Rule.FAIR_SHARE: "which has less than it deserves",
}


def admit(state: State, job: Job, choice: Choice) -> Run:
    plan, site = choice.plan, choice.plan.site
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
        _audit(state, job, attempt, choice, tuple(victims.values()))
    state.will_change(job)
    for run, victim in victims.items():
        state.will_change(run.job)
        _evict(state, run, victim, by_run[run], job)
    state.dequeue(job)
    run = state.run_of[job.id] = Run(attempt, site, job)
    if plan.in_free_room:
        lifecycle.start(state, run)
    elif not start_claims.start_if_ready(state, run):
        job.reason, job.message = Reason.WAITING_FOR_VICTIMS, f"its room on {site.name} is being freed"
        state.book(run)
    return run


def _audit(state: State, job: Job, attempt: Attempt, choice: Choice, victims: tuple[Victim, ...]) -> None:
    plan, site, queue, pods = choice.plan, choice.plan.site, state.tree[job.queue], attempt.pods
    verdicts = _verdicts(state, job, choice)
    state.audit(
        DecisionKind.ADMIT,
        job,
        actor=job.user,
        attempt=attempt.id,
        cluster=site.name,
        reason="Preempts" if victims else "Fits",
        message=f"{len(pods)} of {sum(job.terms.gang.whole)} pods on {site.name}"
        + (f", taking room from {counted(len(victims), 'other job')}" if victims else ""),
        requests=plan.minimum.requests,
        deserved=dict(queue.deserved),
        allocated=dict(queue.allocated),
        nodes=Counter(pod.node for pod in pods),
        candidates=tuple([other.as_candidate(verdict, job.priority) for other, verdict in verdicts.items()]),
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
    kind = DecisionKind.EVICT if victim.whole else DecisionKind.SHRINK
    state.audit(kind, run.job, reason=reason, message=message, claimant=claimant.id)
    if victim.whole:
        lifecycle.stop(state, run, Outcome.PREEMPTED, reason, message)
    else:
        lifecycle.shrink(state, run, [pod.serial for taking in takings for pod in taking.pods])


def _verdicts(state: State, job: Job, choice: Choice) -> dict[Site, Verdict]:
    chosen, possible = choice.plan, set(choice.possible)
    verdicts = dict.fromkeys(state.sites.values(), Verdict.PACKS_NO_BETTER)
    would_fit, might_ever = (
        _fits(state, job, chosen, possible) if len(possible) < len(verdicts) else (set(), set())
    )
    best_place, best_cost = chosen.site.preference(job)
    for site in verdicts:
        if site not in possible:
            verdicts[site] = _objection(job, site) or (
                Verdict.ROOM_RESERVED
                if site in would_fit
                else Verdict.NO_ROOM
                if site in might_ever
                else Verdict.NEVER_FITS
            )
        elif site in choice.harder_on_victims:
            verdicts[site] = Verdict.COSTLIER_VICTIMS
        elif job.terms.gang.prefer_clusters and site.preference(job)[0] > best_place:
            verdicts[site] = Verdict.LESS_PREFERRED
        elif site.record.spec.cost > best_cost:
            verdicts[site] = Verdict.COSTLIER
    verdicts[chosen.site] = Verdict.CHOSEN
    return verdicts


def _objection(job: Job, site: Site) -> Verdict | None:
    if objection := site.objection(job.terms.gang):
        return objection
    if not site.usable:
        return Verdict.CORDONED if site.connected else Verdict.DISCONNECTED
    return Verdict.UNSUITABLE if site.name in job.avoid else None


def _fits(state: State, job: Job, chosen: Plan, possible: set[Site]) -> tuple[set[Site], set[Site]]:
    """Where it would fit now but for reservations, and where it might if the cluster were idle."""
    census, minimum = state.census, chosen.minimum
    ever = set(census.grid.chosen(minimum.might_fit(census, census.when_empty)))
    now = set(census.grid.chosen(minimum.might_fit(census, census.now))) if chosen.in_free_room else set()
    if minimum.is_plain:
        return now, ever
    ever = {
        s for s in ever - possible if not _objection(job, s) and minimum.miss_when_empty(s) is not Miss.NO
    }
    return {site for site in now & ever if not isinstance(minimum.place_now(site), Miss)}, ever
