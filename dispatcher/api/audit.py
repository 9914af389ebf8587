"""Decisions, to and from protobuf."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache

from dispatcher.api.v1 import audit_pb2 as pb
from dispatcher.api.values import amounts_to_proto, read_code, read_map, read_time, time_to_proto
from dispatcher.model.decisions import Candidate, Decision, DecisionKind, Rule, Verdict, Victim


def decisions_to_proto(decisions: Sequence[Decision]) -> Iterator[pb.Decision]:
    """Converts decisions. A candidate that several of them share is converted only once."""
    shared = {id(candidate): candidate for decision in decisions for candidate in decision.candidates}
    converted = cache(lambda identity: _candidate_to_proto(shared[identity]))
    return (_decision_to_proto(each, map(converted, map(id, each.candidates))) for each in decisions)


def _decision_to_proto(decision: Decision, candidates: Iterable[pb.Candidate]) -> pb.Decision:
    return pb.Decision(
        time=time_to_proto(decision.time),
        kind=decision.kind,
        actor=decision.actor,
        job=decision.job or "",
        attempt=decision.attempt or "",
        queue=decision.queue or "",
        cluster=decision.cluster or "",
        reason=decision.reason,
        message=decision.message,
        claimant=decision.claimant or "",
        # Most decisions have none of these, and protobuf takes far longer over an empty map than over None.
        requests=amounts_to_proto(decision.requests) or None,
        deserved=amounts_to_proto(decision.deserved) or None,
        allocated=amounts_to_proto(decision.allocated) or None,
        nodes=decision.nodes or None,
        candidates=candidates if decision.candidates else None,
        victims=map(victim_to_proto, decision.victims) if decision.victims else None,
        flavor=decision.flavor,
        names=decision.names,
    )


def decision_from_proto(decision: pb.Decision) -> Decision:
    return Decision(
        time=read_time(decision, "time", 0),
        kind=read_code(DecisionKind, decision.kind),
        actor=decision.actor,
        job=decision.job or None,
        attempt=decision.attempt or None,
        queue=decision.queue or None,
        cluster=decision.cluster or None,
        reason=decision.reason,
        message=decision.message,
        claimant=decision.claimant or None,
        requests=read_map(decision.requests),
        deserved=read_map(decision.deserved),
        allocated=read_map(decision.allocated),
        nodes=read_map(decision.nodes),
        candidates=tuple(
            [_candidate_from_bytes(each.SerializeToString()) for each in decision.candidates[:]]
        ),
        victims=tuple(map(victim_from_proto, decision.victims)),
        flavor=decision.flavor,
        names=read_map(decision.names),
    )


def _candidate_to_proto(candidate: Candidate) -> pb.Candidate:
    return pb.Candidate(
        cluster=candidate.cluster,
        verdict=candidate.verdict,
        available=amounts_to_proto(candidate.available),
        preemptable=amounts_to_proto(candidate.preemptable),
    )


@lru_cache(maxsize=4096)
def _candidate_from_bytes(encoded: bytes) -> Candidate:
    """Every admission lists every cluster, and most clusters are as they were at the one before."""
    candidate = pb.Candidate.FromString(encoded)
    return Candidate(
        cluster=candidate.cluster,
        verdict=read_code(Verdict, candidate.verdict),
        available=read_map(candidate.available),
        preemptable=read_map(candidate.preemptable),
    )


def victim_to_proto(victim: Victim) -> pb.Victim:
    return pb.Victim(
        job=victim.job,
        queue=victim.queue,
        priority=victim.priority,
        cluster=victim.cluster,
        rule=victim.rule,
        pods=victim.pods,
        whole=victim.whole,
    )


def victim_from_proto(victim: pb.Victim) -> Victim:
    rule = read_code(Rule, victim.rule)
    return Victim(
        job=victim.job,
        queue=victim.queue,
        priority=victim.priority,
        cluster=victim.cluster,
        rule=rule,
        pods=victim.pods,
        whole=victim.whole,
    )
