"""Explanations and dry runs, to and from protobuf."""

from __future__ import annotations

from dispatcher.api.audit import victim_from_proto, victim_to_proto
from dispatcher.api.jobs import JOB_STATES
from dispatcher.api.v1 import explanations_pb2 as pb
from dispatcher.api.v1.fleet_pb2 import Amounts
from dispatcher.api.values import amounts_to_proto, read_map, read_time, time_to_proto
from dispatcher.model.explanations import (
    ClusterVerdict,
    Estimate,
    Eviction,
    Explanation,
    JobPreview,
    OtherJob,
    Remedy,
    ShareChange,
    SubmissionPreview,
)


def explanation_to_proto(job: Explanation) -> pb.ExplainJobResponse:
    return pb.ExplainJobResponse(
        id=job.id,
        name=job.name,
        queue=job.queue,
        state=JOB_STATES.to_proto(job.state),
        reason=job.reason or "",
        message=job.message,
        cluster=job.cluster or "",
        candidates=(
            pb.ClusterVerdict(cluster=each.cluster, verdict=each.verdict, message=each.message)
            for each in job.candidates
        ),
        eviction=_eviction_to_proto(job.eviction) if job.eviction else None,
        ahead=job.ahead,
        first_ahead=map(_other_to_proto, job.first_ahead),
        reserved_for=map(_other_to_proto, job.reserved_for),
        remedies=map(_remedy_to_proto, job.remedies),
        estimate=_estimate_to_proto(job.estimate) if job.estimate else None,
        flavor=job.flavor,
        shares=job.shares,
        notes=job.notes,
        silent_since=time_to_proto(job.silent_since),
    )


def explanation_from_proto(job: pb.ExplainJobResponse) -> Explanation:
    return Explanation(
        id=job.id,
        name=job.name,
        queue=job.queue,
        state=JOB_STATES.from_proto(job.state, "state"),
        reason=job.reason or None,
        message=job.message,
        cluster=job.cluster or None,
        candidates=tuple(
            ClusterVerdict(cluster=each.cluster, verdict=each.verdict, message=each.message)
            for each in job.candidates
        ),
        eviction=_eviction_from_proto(job.eviction) if job.HasField("eviction") else None,
        ahead=job.ahead,
        first_ahead=tuple(map(_other_from_proto, job.first_ahead)),
        reserved_for=tuple(map(_other_from_proto, job.reserved_for)),
        remedies=tuple(map(_remedy_from_proto, job.remedies)),
        estimate=_estimate_from_proto(job.estimate) if job.HasField("estimate") else None,
        flavor=job.flavor,
        shares=tuple(job.shares),
        notes=tuple(job.notes),
        silent_since=read_time(job, "silent_since"),
    )


def preview_to_proto(preview: SubmissionPreview) -> pb.PreviewJobsResponse:
    return pb.PreviewJobsResponse(jobs=map(_job_preview_to_proto, preview.jobs), warnings=preview.warnings)


def preview_from_proto(preview: pb.PreviewJobsResponse) -> SubmissionPreview:
    return SubmissionPreview(tuple(map(_job_preview_from_proto, preview.jobs)), tuple(preview.warnings))


def share_change_to_proto(change: ShareChange) -> pb.ShareChange:
    return pb.ShareChange(
        queue=change.queue,
        before=None if change.before is None else Amounts(amounts=amounts_to_proto(change.before)),
        after=amounts_to_proto(change.after),
        allocated=amounts_to_proto(change.allocated),
        flavors={name: share_change_to_proto(each) for name, each in change.flavors.items()},
    )


def share_change_from_proto(change: pb.ShareChange) -> ShareChange:
    before = read_map(change.before.amounts) if change.HasField("before") else None
    return ShareChange(
        queue=change.queue,
        before=before,
        after=read_map(change.after),
        allocated=read_map(change.allocated),
        flavors={name: share_change_from_proto(change.flavors[name]) for name in sorted(change.flavors)},
    )


def _other_to_proto(job: OtherJob) -> pb.OtherJob:
    return pb.OtherJob(id=job.id, queue=job.queue, name=job.name)


def _other_from_proto(job: pb.OtherJob) -> OtherJob:
    return OtherJob(id=job.id, queue=job.queue, name=job.name)


def _eviction_to_proto(eviction: Eviction) -> pb.Eviction:
    return pb.Eviction(
        time=time_to_proto(eviction.time),
        message=eviction.message,
        rule=eviction.rule,
        by=_other_to_proto(eviction.by) if eviction.by else None,
    )


def _eviction_from_proto(eviction: pb.Eviction) -> Eviction:
    by = _other_from_proto(eviction.by) if eviction.HasField("by") else None
    return Eviction(time=read_time(eviction, "time", 0), message=eviction.message, rule=eviction.rule, by=by)


def _remedy_to_proto(remedy: Remedy) -> pb.Remedy:
    return pb.Remedy(
        action=remedy.action,
        message=remedy.message,
        enough=remedy.enough,
        value=remedy.value,
        jobs=map(_other_to_proto, remedy.jobs),
        queue=remedy.queue,
        cluster=remedy.cluster,
        resources=amounts_to_proto(remedy.resources),
        flavor=remedy.flavor,
        per_user=remedy.per_user,
        may_evict=remedy.may_evict,
        victims=map(_other_to_proto, remedy.victims),
    )


def _remedy_from_proto(remedy: pb.Remedy) -> Remedy:
    return Remedy(
        action=remedy.action,
        message=remedy.message,
        enough=remedy.enough if remedy.HasField("enough") else None,
        value=remedy.value,
        jobs=tuple(map(_other_from_proto, remedy.jobs)),
        queue=remedy.queue,
        cluster=remedy.cluster,
        resources=read_map(remedy.resources),
        flavor=remedy.flavor,
        per_user=remedy.per_user,
        may_evict=remedy.may_evict,
        victims=tuple(map(_other_from_proto, remedy.victims)),
    )


def _estimate_to_proto(estimate: Estimate) -> pb.Estimate:
    return pb.Estimate(
        start=time_to_proto(estimate.start), message=estimate.message, cluster=estimate.cluster
    )


def _estimate_from_proto(estimate: pb.Estimate) -> Estimate:
    return Estimate(start=read_time(estimate, "start"), message=estimate.message, cluster=estimate.cluster)


def _job_preview_to_proto(job: JobPreview) -> pb.JobPreview:
    return pb.JobPreview(
        name=job.name,
        queue=job.queue,
        reason=job.reason or "",
        message=job.message,
        cluster=job.cluster or "",
        nodes=job.nodes,
        victims=map(victim_to_proto, job.victims),
        flavor=job.flavor,
        shares=job.shares,
        notes=job.notes,
    )


def _job_preview_from_proto(job: pb.JobPreview) -> JobPreview:
    return JobPreview(
        name=job.name,
        queue=job.queue,
        reason=job.reason or None,
        message=job.message,
        cluster=job.cluster or None,
        nodes=read_map(job.nodes),
        victims=tuple(map(victim_from_proto, job.victims)),
        flavor=job.flavor,
        shares=tuple(job.shares),
        notes=tuple(job.notes),
    )
