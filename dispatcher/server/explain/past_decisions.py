"""Explains a job from the audit: why it went to its cluster, and which job evicted it."""

from __future__ import annotations

import math
from dataclasses import replace

from sqlalchemy import Connection

from dispatcher.api.views import JobSummary
from dispatcher.model.decisions import Candidate, Decision, DecisionKind, Rule, Verdict
from dispatcher.model.explanations import ClusterVerdict, Eviction, Explanation, OtherJob
from dispatcher.model.resources import PODS
from dispatcher.model.states import JobState
from dispatcher.model.wording import amounts_text, counted, duration_text, joined
from dispatcher.scheduling.explain.job_names import listed, name_of
from dispatcher.server.auth.access import Caller
from dispatcher.store.queries.audit import AuditFilter, latest_decision, list_decisions
from dispatcher.store.queries.dashboard import newest_decisions
from dispatcher.store.queries.jobs import jobs_by_id

_MOST_DECISIONS_AT_ONCE = 100  # the most that one job is expected to have at the same instant
_MOST_RECENT = 40  # how many of a job's decisions of one kind are searched for repeated evictions
_REPEATEDLY = 2

_VERDICTS = {
    Verdict.CHOSEN: "was chosen",
    Verdict.FITS: "had room, but only on a flavor whose capability had none",
    Verdict.LESS_PREFERRED: "had room, but comes later in the job's preferClusters",
    Verdict.COSTLIER: "had room, but costs more",
    Verdict.PACKS_NO_BETTER: "had room, but the job packed no better there",
    Verdict.COSTLIER_VICTIMS: "could have made room, but with more harm to other jobs",
    Verdict.NO_ROOM: "had no room for it",
    Verdict.ROOM_RESERVED: "had room, but kept it for another job",
    Verdict.NEVER_FITS: "could not hold it even when idle",
    Verdict.NOT_ALLOWED: "is not among the job's clusters",
    Verdict.UNSUITABLE: "could not run this kind of job, had refused it, or had only nodes that it kept off",
    Verdict.CORDONED: "was cordoned",
    Verdict.DISCONNECTED: "was not connected",
}
_OF_ROOM = (Verdict.CHOSEN, Verdict.NO_ROOM)


def explain_from_audit(connection: Connection, job: JobSummary, caller: Caller, now: float) -> Explanation:
    """Explains a job that has started or finished."""
    admission = latest_decision(connection, job.id, [DecisionKind.ADMIT])
    explanation = Explanation(
        id=job.id,
        name=job.name,
        queue=job.queue,
        state=job.state,
        reason=job.reason,
        message=joined(_what_became_of(job, admission, now), job.message),
        cluster=job.cluster,
        candidates=tuple(_verdict(each, admission) for each in admission.candidates) if admission else (),
        flavor=admission.flavor if admission else "",
        silent_since=job.silent_since,
    )
    return with_evictions(connection, explanation, caller, now)


def with_evictions(connection: Connection, job: Explanation, caller: Caller, now: float) -> Explanation:
    """Adds the job's latest eviction, and a note if other queues' guarantees keep evicting it."""
    eviction = _latest_eviction(connection, job.id, caller, now)
    if eviction is None or eviction.rule != Rule.GUARANTEE or job.state.final:
        return replace(job, eviction=eviction)
    queues = _evicted_for_guarantees_of(connection, job.id)
    if len(queues) < _REPEATEDLY:
        return replace(job, eviction=eviction)
    note = (
        "it keeps being evicted because it needs room that is guaranteed to others: "
        f"{len(queues)} times lately, for {listed([f'queue {name}' for name in sorted(set(queues))])}; "
        f"ask for less, or have an admin give queue {job.queue} a guarantee that covers it"
    )
    return replace(job, eviction=eviction, notes=(*job.notes, note))


def _evicted_for_guarantees_of(connection: Connection, job_id: str) -> list[str]:
    """Returns the claimant's queue for each of the job's recent evictions under the guarantee rule."""
    admissions, evictions = (
        [
            each
            for _, each in newest_decisions(connection, AuditFilter(job=job_id), kind, None, _MOST_RECENT)[0]
        ]
        for kind in (DecisionKind.ADMIT, DecisionKind.EVICT)
    )
    # An admission also lists victims that only lost a claim, and those were not evicted.
    evicted = {(each.time, each.claimant) for each in evictions if each.job == job_id}
    return [
        admission.queue or ""
        for admission in admissions
        if (admission.time, admission.job) in evicted
        and any(victim.job == job_id and victim.rule is Rule.GUARANTEE for victim in admission.victims)
    ]


def _latest_eviction(connection: Connection, job_id: str, caller: Caller, now: float) -> Eviction | None:
    decision = latest_decision(connection, job_id, [DecisionKind.EVICT, DecisionKind.SHRINK])
    if decision is None:
        return None
    what = "was evicted from" if decision.kind is DecisionKind.EVICT else "lost pods on"
    message = f"it {what} {decision.cluster} {duration_text(now - decision.time)} ago: {decision.message}"
    moment = AuditFilter(job=job_id, since=decision.time, until=math.nextafter(decision.time, math.inf))
    for _, admission in list_decisions(connection, moment, None, _MOST_DECISIONS_AT_ONCE):
        for victim in admission.victims:
            if victim.job == job_id and admission.job and admission.job == decision.claimant:
                visible = jobs_by_id(connection, [admission.job]) if caller.sees(admission.queue) else []
                by = OtherJob(
                    id=admission.job, queue=admission.queue or "", name=visible[0].name if visible else ""
                )
                if by.name:
                    message = message.replace(by.id, name_of(by))
                return Eviction(decision.time, f"{message} (the {victim.rule} rule)", rule=victim.rule, by=by)
    return Eviction(decision.time, message)


def _what_became_of(job: JobSummary, admission: Decision | None, now: float) -> str:
    where = f" on {job.cluster}" if job.cluster else ""
    where += f" (flavor {admission.flavor})" if where and admission and admission.flavor else ""
    if job.finished_at is not None:
        ended = "was cancelled" if job.state is JobState.CANCELLED else job.state.lower()
        return f"it {ended}{where} {duration_text(now - job.finished_at)} ago"
    text = f"it is {job.state.lower()}{where}"
    if admission and job.state is not JobState.STOPPING:
        ago, waited = duration_text(now - admission.time), duration_text(admission.time - job.submitted_at)
        text += f", where it was admitted {ago} ago, {waited} after it was submitted"
    return text


def _verdict(candidate: Candidate, admission: Decision) -> ClusterVerdict:
    message = _VERDICTS[candidate.verdict]
    if candidate.verdict is Verdict.LESS_PREFERRED and admission.flavor:
        message += " or flavors"
    elif candidate.verdict in _OF_ROOM and set(admission.requests) == {PODS}:
        pods, room = counted(admission.requests[PODS], "pod"), candidate.available.get(PODS, 0)
        message += f": the job had {pods} with no requests, and there was room for {room:,}"
    elif candidate.verdict in _OF_ROOM:
        free = amounts_text({name: candidate.available.get(name, 0) for name in admission.requests})
        message += f": the job needed {amounts_text(admission.requests)}, and {free} was free in all"
        message += ", counting every flavor" if admission.flavor else ""
    if candidate.verdict is Verdict.CHOSEN and admission.victims:
        message += f", so it took room from {counted(len(admission.victims), 'job')}"
    return ClusterVerdict(cluster=candidate.cluster, verdict=candidate.verdict, message=message)
