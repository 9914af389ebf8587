"""What `-o json` prints. Scripts rely on it: fields may be added, but never renamed or removed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from dispatcher.api.views import AttemptSummary, JobDetails, JobSummary, PodSummary, TokenSummary
from dispatcher.cli.output.printing import time_json
from dispatcher.model.decisions import Decision, Victim
from dispatcher.model.explanations import (
    Estimate,
    Eviction,
    Explanation,
    JobPreview,
    OtherJob,
    Remedy,
    ShareChange,
)
from dispatcher.model.fleet import ClusterStatus, FlavorShare, FlavorStatus, QueueStatus, UserShare
from dispatcher.model.node_records import NodeStatus
from dispatcher.model.resources import PODS, Amounts
from dispatcher.model.specs import Gang, JobSpec
from dispatcher.model.states import JobState

Json = dict[str, Any]


def job_json(job: JobSummary) -> Json:
    return {
        "id": job.id,
        "name": job.name,
        "queue": job.queue,
        "state": job.state,
        "reason": job.reason,
        "cluster": job.cluster,
        "message": job.message,
        "user": job.user,
        "priority": job.priority,
        "gpus": job.gpus,
        "timeLimit": job.time_limit,
        "labels": job.labels,
        "submittedAt": time_json(job.submitted_at),
        "finishedAt": time_json(job.finished_at),
        "silentSince": time_json(job.silent_since),
    }


def details_json(job: JobDetails) -> Json:
    return {
        **job_json(job),
        **size_json(job.spec),
        "secrets": list(job.spec.secrets),
        "notify": [{"channel": each.channel, "when": each.when} for each in job.spec.notify],
        "attempts": list(map(_attempt_json, job.attempts)),
    }


def explanation_json(job: Explanation) -> Json:
    return {
        "id": job.id,
        "name": job.name,
        "queue": job.queue,
        "state": job.state,
        "reason": job.reason,
        "cluster": job.cluster,
        "message": job.message,
        "candidates": [
            {"cluster": c.cluster, "verdict": c.verdict, "message": c.message} for c in job.candidates
        ],
        "ahead": job.ahead,
        "firstAhead": list(map(_other_json, job.first_ahead)),
        "reservedFor": list(map(_other_json, job.reserved_for)),
        "remedies": list(map(_remedy_json, job.remedies)),
        "estimate": job.estimate and estimate_json(job.estimate),
        "eviction": job.eviction and _eviction_json(job.eviction),
        "flavor": job.flavor or None,
        "shares": job.shares,
        "notes": job.notes,
        "silentSince": time_json(job.silent_since),
    }


def estimate_json(estimate: Estimate) -> Json:
    return {
        "start": time_json(estimate.start),
        "cluster": estimate.cluster or None,
        "message": estimate.message,
    }


def job_preview_json(job: JobPreview) -> Json:
    return {
        "id": None,
        "name": job.name,
        "queue": job.queue,
        "state": JobState.PENDING if job.reason else JobState.STARTING,
        "reason": job.reason,
        "cluster": job.cluster,
        "message": job.message,
        "nodes": dict(job.nodes),
        **_victims_json(job.victims),
        "flavor": job.flavor or None,
        "shares": job.shares,
        "notes": job.notes,
    }


def share_change_json(change: ShareChange) -> Json:
    def figures(each: ShareChange) -> Json:
        before = None if each.before is None else dict(each.before)
        return {"before": before, "after": dict(each.after), "allocated": dict(each.allocated)}

    flavors = {name: figures(each) for name, each in change.flavors.items()}
    return {"name": change.queue, **figures(change), "flavors": flavors}


def size_json(spec: JobSpec) -> Json:
    gang = spec.gang()
    return {
        "podSets": [
            {
                "name": pods.name,
                "count": pods.count,
                "min": pods.min,
                "priority": pods.priority,
                "requests": _without_pods(pods.shape.requests),
                "image": written.image or None,
                "command": written.command,
            }
            for pods, written in zip(gang.sets, spec.pod_sets, strict=True)
        ],
        "minimum": _sum_json(gang, gang.minimum),
        "total": _sum_json(gang, gang.whole),
    }


def queue_json(queue: QueueStatus) -> Json:
    return {
        "name": queue.spec.name,
        "deserved": dict(queue.deserved),
        "allocated": dict(queue.allocated),
        "demand": dict(queue.demand),
        "parent": queue.spec.parent or None,
        "weight": queue.spec.weight,
        "guarantee": dict(queue.spec.guarantee),
        "capability": dict(queue.spec.capability),
        "usage": queue.usage,
        "waiting": queue.waiting,
        "running": queue.running,
        "shareBy": queue.spec.share_by,
        "maxRunning": queue.spec.max_running,
        "flavors": _flavor_shares_json(queue.flavors),
        "users": list(map(_user_share_json, queue.users)),
    }


def cluster_json(status: ClusterStatus) -> Json:
    return {
        "name": status.cluster.spec.name,
        "connected": status.connected,
        "available": dict(status.available),
        "preemptable": {str(priority): dict(held) for priority, held in sorted(status.preemptable.items())},
        "capacity": dict(status.capacity),
        "cordoned": status.cluster.cordoned,
        "cordonReason": status.cluster.cordon_reason or None,
        "cordonedNodes": status.cordoned_nodes,
        "quarantinedNodes": status.quarantined_nodes,
        "silentNodes": status.silent_nodes,
        "drainOrdered": status.cluster.drain_ordered,
        "drainAt": time_json(status.cluster.drain_at),
        "backend": status.cluster.backend,
        "cost": status.cluster.spec.cost,
        "nodes": status.nodes,
        "jobs": status.jobs,
        "doubt": status.doubt or None,
        "silentSince": time_json(status.silent_since),
        "pools": [asdict(pool) | {"message": pool.message or None} for pool in status.pools],
    }


def node_json(status: NodeStatus) -> Json:
    return {
        "cluster": status.cluster,
        "name": status.name,
        "state": status.state,
        "message": status.message,
        "flavor": status.flavor or None,
        "capacity": dict(status.capacity),
        "available": dict(status.available),
        "jobs": status.jobs,
        "drainOrdered": status.drain_ordered,
        "jobsToDrain": status.jobs_to_drain,
        "enforcement": dict(status.enforcement),
        "cordonedGpus": status.cordoned_gpus,
        "quarantinedUntil": time_json(status.quarantined_until),
        "address": status.address or None,
        "silentSince": time_json(status.silent_since),
    }


def flavor_json(status: FlavorStatus) -> Json:
    return {
        "name": status.flavor.name,
        "nodeSelector": dict(status.flavor.node_selector),
        "clusters": status.clusters,
        "nodes": status.nodes,
        "capacity": dict(status.capacity),
        "available": dict(status.available),
    }


def decision_json(decision: Decision) -> Json:
    return {
        "time": time_json(decision.time),
        "kind": decision.kind,
        "actor": decision.actor,
        "job": decision.job,
        "attempt": decision.attempt,
        "queue": decision.queue,
        "cluster": decision.cluster,
        "reason": decision.reason or None,
        "message": decision.message,
        "claimant": decision.claimant,
        "names": dict(decision.names),
        "requests": dict(decision.requests),
        "deserved": dict(decision.deserved),
        "allocated": dict(decision.allocated),
        "nodes": dict(decision.nodes),
        "flavor": decision.flavor or None,
        "candidates": [
            {
                "cluster": candidate.cluster,
                "verdict": candidate.verdict,
                "available": dict(candidate.available),
                "preemptable": dict(candidate.preemptable),
            }
            for candidate in decision.candidates
        ],
        **_victims_json(decision.victims),
    }


def token_json(token: TokenSummary) -> Json:
    return {
        "name": token.name,
        "admin": token.scope.admin,
        "queues": token.scope.queues,
        "cluster": token.scope.cluster or None,
        "createdAt": time_json(token.created_at),
        "expiresAt": time_json(token.expires_at),
        "readOnly": token.scope.read_only,
    }


def _flavor_shares_json(shares: Mapping[str, FlavorShare]) -> Json:
    return {name: _share_json(share) for name, share in shares.items()}


def _user_share_json(share: UserShare) -> Json:
    return {
        "name": share.user,
        **_share_json(share),
        "usage": share.usage,
        "waiting": share.waiting,
        "running": share.running,
        "flavors": _flavor_shares_json(share.flavors),
    }


def _share_json(share: FlavorShare | UserShare) -> Json:
    return {
        "deserved": dict(share.deserved),
        "allocated": dict(share.allocated),
        "demand": dict(share.demand),
    }


def _victims_json(victims: Sequence[Victim]) -> Json:
    return {
        "victims": [victim.job for victim in victims],
        "victimDetails": [
            {
                "job": victim.job,
                "queue": victim.queue,
                "priority": victim.priority,
                "cluster": victim.cluster,
                "rule": victim.rule,
                "pods": victim.pods,
                "whole": victim.whole,
            }
            for victim in victims
        ],
    }


def _other_json(job: OtherJob) -> Json:
    return {"id": job.id, "queue": job.queue, "name": job.name or None}


def _remedy_json(remedy: Remedy) -> Json:
    return {
        "action": remedy.action,
        "message": remedy.message,
        "enough": remedy.enough,
        "value": remedy.value,
        "jobs": list(map(_other_json, remedy.jobs)),
        "queue": remedy.queue or None,
        "cluster": remedy.cluster or None,
        "resources": dict(remedy.resources),
        "flavor": remedy.flavor or None,
        "perUser": remedy.per_user,
        "mayEvict": remedy.may_evict,
        "victims": list(map(_other_json, remedy.victims)),
    }


def _eviction_json(eviction: Eviction) -> Json:
    return {
        "time": time_json(eviction.time),
        "message": eviction.message,
        "rule": eviction.rule or None,
        "by": eviction.by and _other_json(eviction.by),
    }


def _attempt_json(attempt: AttemptSummary) -> Json:
    return {
        "id": attempt.id,
        "number": attempt.number,
        "cluster": attempt.cluster,
        "flavor": attempt.flavor or None,
        "state": attempt.state,
        "outcome": attempt.outcome,
        "reason": attempt.reason,
        "message": attempt.message,
        "start": time_json(attempt.admitted_at),
        "runningAt": time_json(attempt.running_at),
        "end": time_json(attempt.ended_at),
        "pods": list(map(_pod_json, attempt.pods)),
    }


def _pod_json(pod: PodSummary) -> Json:
    return {
        "name": pod.name,
        "set": pod.set,
        "rank": pod.rank,
        "node": pod.node,
        "flavor": pod.flavor or None,
        "gpus": pod.gpus,
        "state": pod.state,
        "exitCode": pod.exit_code,
        "log": pod.log or None,
        "message": pod.message,
    }


def _sum_json(gang: Gang, counts: tuple[int, ...]) -> Json:
    return {"pods": sum(counts), "resources": _without_pods(gang.requests(counts))}


def _without_pods(amounts: Amounts) -> dict[str, int]:
    return {name: amount for name, amount in amounts.items() if name != PODS}
