"""Converts the model's values to rows and back."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache

from dispatcher.model.decisions import Candidate, Decision, DecisionKind, Rule, Victim
from dispatcher.model.fields import from_columns
from dispatcher.model.fleet import Cluster, Usage
from dispatcher.model.jobs import Attempt, Job, Setbacks
from dispatcher.model.machines import NO_PARTS
from dispatcher.model.nodes import Node
from dispatcher.model.pipelines import NO_LINKS, Links
from dispatcher.model.resources import Amounts, Resources
from dispatcher.model.specs import Backend, Terms
from dispatcher.model.states import AttemptState, JobState, Outcome, Reason
from dispatcher.store.bulk import AnyRow, Values, columns_of
from dispatcher.store.schema.codecs import quick_json
from dispatcher.store.schema.documents import (
    AVOIDED_NODES,
    CLUSTER_SPEC,
    CONTACT,
    MACHINES,
    PARTS,
    POD,
    TAINT,
)


def job_row(job: Job, spec_id: int, terms_id: str) -> Values:
    return {
        "seq": job.seq,
        "id": job.id,
        "name": job.name,
        "user_name": job.user,
        "spec_id": spec_id,
        "terms_id": terms_id,
        "submitted_at": job.submitted_at,
        "queue": job.queue,
        "priority": job.priority,
        "state": job.state.value,
        "live": not job.state.final,
        "reason": job.reason and job.reason.value,
        "message": _without_nul(job.message),
        "cluster": job.cluster,
        "attempts": job.attempts,
        "failures": job.failures,
        "refusals": job.refusals,
        "avoid": _list(job.avoid),
        "waiting_since": job.waiting_since,
        "not_before": job.not_before,
        "overtaken_at": job.overtaken_at,
        "finished_at": job.finished_at,
        "owner": job.owner,
        "reserved_at": job.reserved_at,
        "disruptions": job.setbacks.disruptions,
        "unsuitable": job.setbacks.unsuitable,
        "avoided_nodes": quick_json(AVOIDED_NODES.dump(job.avoided_nodes)) if job.avoided_nodes else None,
        "sweep_id": job.links.sweep or None,
        "gate": job.links.gate or None,
        "origin": job.links.origin or None,
        "copy": job.links.copy,
    }


def jobs_from(parts: Iterable[Sequence[AnyRow]], terms: Mapping[str, Terms]) -> list[Job]:
    """Builds jobs from the rows of `select_plain`.

    There may be millions, so equal values share one object.
    """
    once = lru_cache(maxsize=2**16, typed=True)(lambda value: value)
    states, reasons = cache(JobState), cache(lambda text: text and Reason(text))
    names = cache(lambda text: tuple(json.loads(text)))
    avoided_nodes = cache(lambda text: AVOIDED_NODES.load(json.loads(text or "[]")))
    setbacks = cache(Setbacks)
    links = lru_cache(maxsize=2**16)(links_from)
    jobs: list[Job] = []
    for column in map(columns_of, parts):
        jobs += from_columns(
            Job,
            id=column["id"],
            seq=column["seq"],
            name=column["name"],
            user=map(once, column["user_name"]),
            queue=map(once, column["queue"]),
            priority=column["priority"],
            terms=map(terms.__getitem__, column["terms_id"]),
            submitted_at=map(once, column["submitted_at"]),
            waiting_since=map(once, column["waiting_since"]),
            state=map(states, column["state"]),
            reason=map(reasons, column["reason"]),
            message=column["message"],
            cluster=column["cluster"],
            attempts=column["attempts"],
            failures=column["failures"],
            refusals=column["refusals"],
            avoid=map(names, column["avoid"]),
            not_before=column["not_before"],
            overtaken_at=column["overtaken_at"],
            finished_at=column["finished_at"],
            owner=map(once, column["owner"]),
            reserved_at=column["reserved_at"],
            setbacks=map(setbacks, column["disruptions"], column["unsuitable"]),
            avoided_nodes=map(avoided_nodes, column["avoided_nodes"]),
            links=map(links, column["sweep_id"], column["gate"], column["origin"], column["copy"]),
        )
    return jobs


def links_from(sweep: str | None, gate: str | None, origin: str | None, copy: int | None) -> Links:
    return Links(sweep or "", gate or "", origin or "", copy) if sweep or gate or origin else NO_LINKS


def attempt_row(attempt: Attempt) -> Values:
    return {
        "id": attempt.id,
        "job_id": attempt.job,
        "number": attempt.number,
        "cluster": attempt.cluster,
        "state": attempt.state.value,
        "live": not attempt.state.final,
        "pods": quick_json([POD.dump(pod) for pod in attempt.pods]),
        "awaits": _list(attempt.awaits),
        "admitted_at": attempt.admitted_at,
        "running_at": attempt.running_at,
        "unready_since": attempt.unready_since,
        "stop_at": attempt.stop_at,
        "ended_at": attempt.ended_at,
        "outcome": attempt.outcome and attempt.outcome.value,
        "reason": attempt.reason and attempt.reason.value,
        "message": _without_nul(attempt.message),
        "flavor": attempt.flavor or None,
        "lenders": quick_json(attempt.lenders) if attempt.lenders else None,
        "made_room": attempt.made_room,
        "grow_after": attempt.grow_after,
        "parts": None if attempt.parts is NO_PARTS else quick_json(PARTS.dump(attempt.parts)),
    }


def attempt_from(row: AnyRow, terms: Terms) -> Attempt:
    return Attempt(
        id=row.id,
        job=row.job_id,
        number=row.number,
        cluster=row.cluster,
        state=AttemptState(row.state),
        terms=terms,
        pods=[POD.load(pod) for pod in row.pods],
        admitted_at=row.admitted_at,
        awaits=tuple(row.awaits),
        running_at=row.running_at,
        unready_since=row.unready_since,
        stop_at=row.stop_at,
        ended_at=row.ended_at,
        outcome=row.outcome and Outcome(row.outcome),
        reason=row.reason and Reason(row.reason),
        message=row.message,
        flavor=row.flavor or "",
        lenders=tuple(row.lenders or ()),
        made_room=bool(row.made_room),
        grow_after=row.grow_after,
        parts=PARTS.load(row.parts) if row.parts else NO_PARTS,
    )


def cluster_row(cluster: Cluster) -> Values:
    return {
        "name": cluster.spec.name,
        "spec": quick_json(CLUSTER_SPEC.dump(cluster.spec)),
        "cordoned": cluster.cordoned,
        "drain_ordered": cluster.drain_ordered,
        "drain_at": cluster.drain_at,
        "backend": cluster.backend and cluster.backend.value,
        "offers": None if cluster.offers is None else quick_json(sorted(cluster.offers)),
        "cordon_reason": cluster.cordon_reason or None,
        "contact": quick_json(CONTACT.dump(cluster.contact)),
        "machines": quick_json(MACHINES.dump(cluster.machines)) if cluster.machines else None,
        "pool_timeouts": quick_json(dict(cluster.pool_timeouts)) if cluster.pool_timeouts else None,
    }


def cluster_from(row: AnyRow) -> Cluster:
    return Cluster(
        spec=CLUSTER_SPEC.load(row.spec),
        cordoned=row.cordoned,
        drain_ordered=row.drain_ordered,
        drain_at=row.drain_at,
        backend=row.backend and Backend(row.backend),
        offers=None if row.offers is None else frozenset(row.offers),
        cordon_reason=row.cordon_reason or "",
        contact=CONTACT.load(row.contact or {}),
        machines=MACHINES.load(row.machines or {}),
        pool_timeouts=row.pool_timeouts or {},
    )


def node_row(cluster: str, node: Node) -> Values:
    return {
        "cluster": cluster,
        "name": node.name,
        "allocatable": amounts_text(node.allocatable),
        "used": amounts_text(node.used),
        "labels": quick_json(dict(node.labels)),
        "taints": quick_json([TAINT.dump(taint) for taint in node.taints]),
        "usable": node.usable,
    }


def nodes_from(parts: Iterable[Sequence[AnyRow]]) -> dict[str, list[Node]]:
    """Builds each cluster's nodes from the rows of `select_plain`. Equal values share one object."""
    amounts = cache(lambda text: Resources(json.loads(text)))
    labels = cache(json.loads)
    taints = cache(lambda text: tuple(map(TAINT.load, json.loads(text))))
    found: dict[str, list[Node]] = {}
    for column in map(columns_of, parts):
        nodes = from_columns(
            Node,
            name=column["name"],
            allocatable=map(amounts, column["allocatable"]),
            used=map(amounts, column["used"]),
            labels=map(labels, column["labels"]),
            taints=map(taints, column["taints"]),
            usable=column["usable"],
        )
        for cluster, node in zip(column["cluster"], nodes, strict=True):
            found.setdefault(cluster, []).append(node)
    return found


def usage_row(queue: str, usage: Usage) -> Values:
    return {"queue": queue, "value": usage.value, "measured_at": usage.at, "rate": usage.rate}


def user_usage_row(queue: str, owner: str, usage: Usage) -> Values:
    return {**usage_row(queue, usage), "owner": owner}


def usage_from(row: AnyRow) -> Usage:
    return Usage(value=row.value, at=row.measured_at, rate=row.rate)


def decision_row(
    decision_id: int, decision: Decision, verdicts: Mapping[str, Sequence[int]] | None
) -> Values:
    return {
        "id": decision_id,
        "time": decision.time,
        "kind": decision.kind.value,
        "actor": decision.actor,
        "job_id": decision.job,
        "attempt_id": decision.attempt,
        "queue": decision.queue,
        "cluster": decision.cluster,
        "reason": str(decision.reason),
        "message": _without_nul(decision.message),
        "claimant_id": decision.claimant,
        "requests": amounts_text(decision.requests),
        "deserved": amounts_text(decision.deserved),
        "allocated": amounts_text(decision.allocated),
        "nodes": amounts_text(decision.nodes),
        "verdicts": verdicts and quick_json(verdicts),
        "flavor": decision.flavor or None,
        "request_key": decision.request_key,
    }


def decision_from(row: AnyRow, candidates: tuple[Candidate, ...], victims: Iterable[AnyRow]) -> Decision:
    return Decision(
        time=row.time,
        kind=DecisionKind(row.kind),
        actor=row.actor,
        job=row.job_id,
        attempt=row.attempt_id,
        queue=row.queue,
        cluster=row.cluster,
        reason=row.reason,
        message=row.message,
        claimant=row.claimant_id,
        requests=row.requests,
        deserved=row.deserved,
        allocated=row.allocated,
        nodes=row.nodes,
        flavor=row.flavor or "",
        request_key=row.request_key,
        candidates=candidates,
        victims=tuple(
            Victim(
                job=v.job_id,
                queue=v.queue,
                priority=v.priority,
                cluster=v.cluster,
                rule=Rule(v.rule),
                pods=v.pods,
                whole=v.whole,
            )
            for v in victims
        ),
    )


def victim_row(decision_id: int, place: int, victim: Victim) -> Values:
    return {
        "decision_id": decision_id,
        "place": place,
        "job_id": victim.job,
        "queue": victim.queue,
        "priority": victim.priority,
        "cluster": victim.cluster,
        "rule": victim.rule.value,
        "pods": victim.pods,
        "whole": victim.whole,
    }


def amounts_text(amounts: Amounts) -> str:
    return quick_json(dict(amounts.items())) if amounts else "{}"


def _list(names: tuple[str, ...]) -> str:
    return quick_json(names) if names else "[]"


def _without_nul(text: str) -> str:
    """Replaces NULs.

    A message may quote a pod's output, and PostgreSQL would fail the whole commit for one.
    """
    return text.replace("\0", "\N{REPLACEMENT CHARACTER}")
