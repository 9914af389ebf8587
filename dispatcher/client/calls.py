"""Describes each call as a request and a function that reads its answer.

The blocking and asynchronous clients share these, and differ only in how they send them.
"""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from numbers import Integral, Real
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from dispatcher.api.accounting import usage_from_pages
from dispatcher.api.audit import decision_from_proto
from dispatcher.api.explanations import explanation_from_proto
from dispatcher.api.fleet import (
    NODE_STATUSES,
    cluster_status_from_proto,
    flavor_status_from_proto,
    queue_status_from_proto,
)
from dispatcher.api.jobs import JOB_STATES, JobReader, details_from_proto, result_from_proto
from dispatcher.api.measurements import POD_USES
from dispatcher.api.sweeps import sweep_from_proto
from dispatcher.api.tokens import IDENTITIES, SCOPES, TOKENS
from dispatcher.api.v1 import (
    audit_pb2,
    explanations_pb2,
    fleet_pb2,
    history_pb2,
    jobs_pb2,
    measurements_pb2,
    secrets_pb2,
    sign_on_pb2,
    tokens_pb2,
)
from dispatcher.api.v1.audit_pb2_grpc import AuditServiceStub
from dispatcher.api.v1.explanations_pb2_grpc import ExplanationServiceStub
from dispatcher.api.v1.fleet_pb2_grpc import FleetServiceStub
from dispatcher.api.v1.history_pb2_grpc import HistoryServiceStub
from dispatcher.api.v1.jobs_pb2_grpc import JobServiceStub
from dispatcher.api.v1.measurements_pb2_grpc import MeasurementServiceStub
from dispatcher.api.v1.secrets_pb2_grpc import SecretServiceStub
from dispatcher.api.v1.sign_on_pb2_grpc import SignOnServiceStub
from dispatcher.api.v1.tokens_pb2_grpc import TokenServiceStub
from dispatcher.api.values import duration_to_proto, read_time, time_to_proto
from dispatcher.api.views import (
    Identity,
    JobDetails,
    JobSummary,
    Scope,
    SweepCopy,
    SweepSummary,
    TokenSummary,
)
from dispatcher.client.arguments import check_type, several, wrong_type
from dispatcher.client.results import Changed
from dispatcher.client.retrying import CALL_SECONDS, Retry
from dispatcher.model.accounting import UsageReport
from dispatcher.model.checks import check_duration, check_priority, check_range
from dispatcher.model.decisions import Decision
from dispatcher.model.errors import Conflict, Invalid, Refusal
from dispatcher.model.explanations import Explanation
from dispatcher.model.fleet import ClusterStatus, FlavorStatus, QueueStatus, Recovery
from dispatcher.model.measurements import PodUse
from dispatcher.model.node_records import NodeStatus
from dispatcher.model.secrets import SecretSummary, check_secret_value
from dispatcher.model.sign_on import Registration
from dispatcher.model.states import JobState

Result = TypeVar("Result")

JobRef = str | JobSummary  # An id, a name, or an earlier result.
JobRefs = JobRef | Iterable[JobRef]
Labels = Mapping[str, str] | None
Gpu = int | str | None  # A GPU's index.
Time = datetime | float | None

_PAGE_SIZE = 5_000
_MAX_INT32 = 2**31 - 1


@dataclass(frozen=True, slots=True)
class Call(Generic[Result]):
    stub: Callable[[Any], Any]
    method: str
    request: Message
    read: Callable[[Any], Result]
    reword: Callable[[Refusal], Refusal] = lambda refusal: refusal
    known_result: Result | None = None  # The result, if it is known without sending the request.
    streams: bool = False  # Whether the answer is a stream of messages. Such a call has no deadline.

    def start(self, retry: Retry[Any]) -> Any:
        send = getattr(self.stub(retry.channel), self.method)
        return send(
            self.request, metadata=retry.endpoint.metadata(), timeout=None if self.streams else CALL_SECONDS
        )


class Pages(Generic[Result]):
    """Collects a list page by page.

    Send `call` until `done`, since reading a page prepares the next request.
    """

    def __init__(
        self,
        stub: Callable[[Any], Any],
        method: str,
        request: jobs_pb2.ListJobsRequest
        | jobs_pb2.GetSweepRequest
        | audit_pb2.ListDecisionsRequest
        | fleet_pb2.ListNodesRequest,
        read: Callable[[Any], Iterable[Result]],
        limit: int | None,
    ) -> None:
        check_type("limit", limit, int | None)
        if limit is not None and limit < 1:
            raise Invalid("limit", f"must be 1 or more, not {limit}")
        self.call = Call(stub, method, request, self._add)
        self.items: list[Result] = []
        self.done = False
        self._request, self._read, self._limit = request, read, limit
        self._size_page()

    def _add(self, page: Any) -> None:
        self.items += self._read(page)
        self.done = not page.next_page_token or len(self.items) == self._limit
        self._request.page_token = page.next_page_token
        self._size_page()

    def _size_page(self) -> None:
        wanted = _PAGE_SIZE if self._limit is None else self._limit - len(self.items)
        self._request.page_size = min(wanted, _PAGE_SIZE)


class SweepPages(Pages[SweepCopy]):
    """Collects a sweep's copies. The counts are those of the last page."""

    def __init__(self, request: jobs_pb2.GetSweepRequest, limit: int | None) -> None:
        def read(page: jobs_pb2.GetSweepResponse) -> Iterable[SweepCopy]:
            request.sweep = page.id  # Meanwhile its name may come to mean another sweep.
            self._summary = sweep_from_proto(page)
            return self._summary.copies

        super().__init__(JobServiceStub, "GetSweep", request, read, limit)

    def summary(self, copies: Iterable[SweepCopy]) -> SweepSummary:
        return replace(self._summary, copies=tuple(copies))


def selection(jobs: Sequence[JobRefs], labels: Labels, mine: bool = False) -> jobs_pb2.Selection:
    """The jobs that a call is about. An empty list gives an empty selection, which needs no call."""
    if (jobs and labels) or not (jobs or labels or mine):
        raise Invalid("", "name some jobs or give some labels: one of the two")
    check_type("labels", labels, Labels)
    check_type("mine", mine, bool)
    names = [job_name(job) for group in jobs for job in several(group)]
    # An empty list of jobs must not turn into all of the caller's own.
    return jobs_pb2.Selection(jobs=names, labels=labels, mine=mine and bool(names or not jobs))


def get(job: JobRef) -> Call[JobDetails]:
    return Call(JobServiceStub, "GetJob", jobs_pb2.GetJobRequest(job=job_name(job)), details_from_proto)


def why(job: JobRef) -> Call[Explanation]:
    request = explanations_pb2.ExplainJobRequest(job=job_name(job))
    return Call(ExplanationServiceStub, "ExplainJob", request, explanation_from_proto)


def jobs(
    queue: str | None,
    state: str | Iterable[str],
    labels: Labels,
    include_finished: bool,
    limit: int | None,
    *,
    user: str | None = None,
    mine: bool = False,
    since: Time = None,
    last: int | None = None,
) -> Pages[JobSummary]:
    check_type("labels", labels, Labels)
    if last is not None:
        check_type("last", last, int)
        check_range("last", last, 1, _MAX_INT32)
        check_type("limit", limit, int | None)
        limit = last if limit is None else min(limit, last)
    request = jobs_pb2.ListJobsRequest(
        queue=_text("queue", queue),
        states=[JOB_STATES.to_proto(_state(name)) for name in several(state)],
        labels=labels,
        include_finished=bool(include_finished or last or since is not None),
        user=_text("user", user),
        mine=bool(mine),
        since=time_to_proto(_seconds("since", since)),
        last=last or 0,
        share_labels=True,
    )
    return Pages(JobServiceStub, "ListJobs", request, lambda page: map(JobReader(), page.jobs), limit)


def submitters(labels: Labels, include_finished: bool) -> Call[list[str]]:
    check_type("labels", labels, Labels)
    request = jobs_pb2.ListSubmittersRequest(labels=labels, include_finished=bool(include_finished))
    return Call(JobServiceStub, "ListSubmitters", request, lambda response: list(response.users))


def cancel(jobs: Sequence[JobRefs], labels: Labels, mine: bool, check: bool) -> Call[Changed]:
    return _change("CancelJobs", jobs_pb2.CancelJobsRequest(selection=selection(jobs, labels, mine)), check)


def hold(jobs: Sequence[JobRefs], labels: Labels, mine: bool, check: bool) -> Call[Changed]:
    return _change("HoldJobs", jobs_pb2.HoldJobsRequest(selection=selection(jobs, labels, mine)), check)


def release(jobs: Sequence[JobRefs], labels: Labels, mine: bool, check: bool) -> Call[Changed]:
    return _change("ReleaseJobs", jobs_pb2.ReleaseJobsRequest(selection=selection(jobs, labels, mine)), check)


def rerun(jobs: Sequence[JobRefs], labels: Labels, failed: bool, mine: bool, check: bool) -> Call[Changed]:
    check_type("failed", failed, bool)
    if not (jobs or labels):
        raise Invalid("", "name some jobs or give some labels: one of the two")
    request = jobs_pb2.RerunJobsRequest(
        selection=selection(jobs, labels, mine), only_failed=failed, key=str(uuid.uuid4())
    )
    return _change("RerunJobs", request, check)


def sweep(sweep: JobRef, state: str | Iterable[str], limit: int | None) -> SweepPages:
    states = [JOB_STATES.to_proto(_state(name)) for name in several(state)]
    return SweepPages(jobs_pb2.GetSweepRequest(sweep=job_name(sweep), states=states), limit)


def set_priority(
    jobs: Sequence[Any], priority: int | None, labels: Labels, mine: bool, check: bool
) -> Call[Changed]:
    if priority is None:
        if not (jobs and isinstance(jobs[-1], Integral)):
            raise Invalid("priority", "is missing; give a whole number after the jobs")
        jobs, priority = jobs[:-1], int(jobs[-1])
    check_type("priority", priority, int)
    check_priority("priority", priority)
    request = jobs_pb2.SetPriorityRequest(selection=selection(jobs, labels, mine), priority=priority)
    return _change("SetPriority", request, check)


def extend(jobs: Sequence[Any], by: float | None, labels: Labels, mine: bool, check: bool) -> Call[Changed]:
    if by is None:
        if not (jobs and isinstance(jobs[-1], Real)):
            raise Invalid("by", "is missing; give a number of seconds after the jobs")
        jobs, by = jobs[:-1], float(jobs[-1])
    check_type("by", by, float)
    check_duration("by", by, zero=False)
    request = jobs_pb2.ExtendJobsRequest(
        selection=selection(jobs, labels, mine), by=duration_to_proto(by), key=str(uuid.uuid4())
    )
    return _change("ExtendJobs", request, check)


def queues() -> Call[list[QueueStatus]]:
    request = fleet_pb2.ListQueuesRequest()
    return Call(
        FleetServiceStub, "ListQueues", request, lambda r: list(map(queue_status_from_proto, r.queues))
    )


def clusters() -> Call[list[ClusterStatus]]:
    request = fleet_pb2.ListClustersRequest()
    return Call(
        FleetServiceStub, "ListClusters", request, lambda r: list(map(cluster_status_from_proto, r.clusters))
    )


def flavors() -> Call[list[FlavorStatus]]:
    request = fleet_pb2.ListFlavorsRequest()
    return Call(
        FleetServiceStub, "ListFlavors", request, lambda r: list(map(flavor_status_from_proto, r.flavors))
    )


def delete_queue(name: str) -> Call[None]:
    request = fleet_pb2.DeleteQueueRequest(name=_text("name", name))
    return Call(FleetServiceStub, "DeleteQueue", request, _nothing)


def delete_cluster(name: str, force: bool = False) -> Call[None]:
    request = fleet_pb2.DeleteClusterRequest(name=_text("name", name), force=force)
    return Call(FleetServiceStub, "DeleteCluster", request, _nothing)


def delete_channel(name: str) -> Call[None]:
    request = fleet_pb2.DeleteChannelRequest(name=_text("name", name))
    return Call(FleetServiceStub, "DeleteChannel", request, _nothing)


def delete_node(cluster: str, node: str, force: bool = False) -> Call[None]:
    request = fleet_pb2.DeleteNodeRequest(
        cluster=_text("cluster", cluster), node=_text("node", node), force=force
    )
    return Call(FleetServiceStub, "DeleteNode", request, _nothing)


def delete_flavor(name: str) -> Call[None]:
    request = fleet_pb2.DeleteFlavorRequest(name=_text("name", name))
    return Call(FleetServiceStub, "DeleteFlavor", request, _nothing)


def nodes(cluster: str | None, node: str | None, limit: int | None) -> Pages[NodeStatus]:
    request = fleet_pb2.ListNodesRequest(cluster=_text("cluster", cluster), node=_text("node", node))
    return Pages(
        FleetServiceStub, "ListNodes", request, lambda page: map(NODE_STATUSES.from_proto, page.nodes), limit
    )


def cordon(cluster: str, node: str | None = None, gpu: Gpu = None, reason: str = "") -> Call[None]:
    return _cordon_call("Cordon", cluster, node, gpu, reason=_text("reason", reason))


def uncordon(cluster: str, node: str | None = None, gpu: Gpu = None, reason: str = "") -> Call[None]:
    return _cordon_call("Uncordon", cluster, node, gpu, reason=_text("reason", reason))


def drain(
    cluster: str, deadline: float | None, node: str | None = None, gpu: Gpu = None, reason: str = ""
) -> Call[None]:
    check_type("deadline", deadline, float | None)
    check_duration("deadline", deadline)
    return _cordon_call(
        "Drain", cluster, node, gpu, reason=_text("reason", reason), deadline=duration_to_proto(deadline)
    )


def _cordon_call(verb: str, cluster: str, node: str | None, gpu: Gpu, **fields: Any) -> Call[None]:
    """Nodes have calls of their own, since an older dispatcher would ignore a field and act on all."""
    if not isinstance(gpu, str):
        check_type("gpu", gpu, int | None)
    for field, value in (("node", node), ("gpu", gpu)):
        if value == "":
            raise Invalid(field, "is empty; name one, or leave it out")
    if node is None and gpu is None:
        method, fields["name"] = f"{verb}Cluster", _text("cluster", cluster)
    else:
        method, fields["target"] = (
            f"{verb}Node",
            fleet_pb2.NodeTarget(
                cluster=_text("cluster", cluster),
                node=_text("node", node),
                gpu="" if gpu is None else str(gpu),
            ),
        )
    return Call(FleetServiceStub, method, getattr(fleet_pb2, f"{method}Request")(**fields), _nothing)


def recover() -> Call[Recovery]:
    request = fleet_pb2.RecoverRequest()
    return Call(
        FleetServiceStub, "Recover", request, lambda r: Recovery(held=r.held, unconfirmed=r.unconfirmed)
    )


def audit(
    job: JobRef | None, queue: str | None, cluster: str | None, since: Time, until: Time, limit: int | None
) -> Pages[Decision]:
    request = audit_pb2.ListDecisionsRequest(
        job=job_name(job or ""),
        queue=_text("queue", queue),
        cluster=_text("cluster", cluster),
        **_period(since, until),
    )
    return Pages(
        AuditServiceStub,
        "ListDecisions",
        request,
        lambda page: map(decision_from_proto, page.decisions),
        limit,
    )


def top(job: JobRef | None, queue: str | None, cluster: str | None) -> Call[list[PodUse]]:
    def read(pages: Sequence[measurements_pb2.ListPodUseResponse]) -> list[PodUse]:
        return [POD_USES.from_proto(pod) for page in pages for pod in page.pods]

    request = measurements_pb2.ListPodUseRequest(
        job=job_name(job or ""), queue=_text("queue", queue), cluster=_text("cluster", cluster)
    )
    return Call(MeasurementServiceStub, "ListPodUse", request, read, streams=True)


def usage(by: str, since: Time, until: Time) -> Call[UsageReport]:
    request = history_pb2.GetUsageRequest(by=_text("by", by), **_period(since, until))
    return Call(HistoryServiceStub, "GetUsage", request, usage_from_pages, streams=True)


def export(since: Time, until: Time) -> Call[str]:
    request = history_pb2.ExportScenarioRequest(**_period(since, until))
    return Call(HistoryServiceStub, "ExportScenario", request, _joined_text, streams=True)


def create_token(name: str, scope: Scope, expires: float | None) -> Call[str]:
    check_type("scope", scope, Scope)
    check_type("expires", expires, float | None)
    check_duration("expires", expires, zero=False)
    request = tokens_pb2.CreateTokenRequest(
        name=_text("name", name), scope=SCOPES.to_proto(scope), expires=duration_to_proto(expires)
    )

    def read(response: tokens_pb2.CreateTokenResponse) -> str:
        if (scope.read_only or expires) and not response.HasField("token"):
            raise Conflict(
                "the dispatcher is too old to limit a token, and has made one without limits, whose "
                f"secret is withheld; run `dispatcher token revoke {name}`, and upgrade the dispatcher"
            )
        return response.secret

    return Call(TokenServiceStub, "CreateToken", request, read)


def whoami() -> Call[Identity]:
    return Call(SignOnServiceStub, "GetIdentity", sign_on_pb2.GetIdentityRequest(), IDENTITIES.from_proto)


def registration() -> Call[Registration | None]:
    def read(response: sign_on_pb2.GetProviderResponse) -> Registration | None:
        found = Registration(response.issuer, response.client_id, tuple(response.scopes))
        return found if found.issuer else None

    return Call(SignOnServiceStub, "GetProvider", sign_on_pb2.GetProviderRequest(), read)


def tokens() -> Call[list[TokenSummary]]:
    request = tokens_pb2.ListTokensRequest()
    return Call(TokenServiceStub, "ListTokens", request, lambda r: list(map(TOKENS.from_proto, r.tokens)))


def revoke_token(name: str) -> Call[None]:
    request = tokens_pb2.RevokeTokenRequest(name=_text("name", name))
    return Call(TokenServiceStub, "RevokeToken", request, _nothing)


def set_secret(name: str, value: str) -> Call[None]:
    if not isinstance(value, str):  # The usual check would quote the value.
        raise Invalid("value", f"must be a str, not {type(value).__name__}")
    check_secret_value(value)
    request = secrets_pb2.SetSecretRequest(name=_text("name", name), value=value)
    return Call(SecretServiceStub, "SetSecret", request, _nothing)


def secrets() -> Call[list[SecretSummary]]:
    def read(response: secrets_pb2.ListSecretsResponse) -> list[SecretSummary]:
        return [SecretSummary(each.name, read_time(each, "set_at", 0)) for each in response.secrets]

    return Call(SecretServiceStub, "ListSecrets", secrets_pb2.ListSecretsRequest(), read)


def delete_secret(name: str) -> Call[None]:
    request = secrets_pb2.DeleteSecretRequest(name=_text("name", name))
    return Call(SecretServiceStub, "DeleteSecret", request, _nothing)


def _change(method: str, request: Any, check: bool) -> Call[Changed]:
    def read(response: jobs_pb2.ChangeJobsResponse) -> Changed:
        read_job = JobReader()
        results = [result_from_proto(result, read_job) for result in response.results]
        refusals = {result.target: result.refusal for result in results if result.refusal}
        if check and refusals:
            raise next(iter(refusals.values()))
        return Changed((result.job for result in results if result.job), refusals)

    known_result = None if request.selection.ByteSize() else Changed([], {})
    request.selection.share_labels = True
    return Call(JobServiceStub, method, request, read, known_result=known_result)


def job_name(job: JobRef) -> str:
    if not isinstance(job, JobRef):
        raise wrong_type("job", "an id, a name or an earlier result", job)
    return job if isinstance(job, str) else job.id


def _text(field: str, text: str | None) -> str:
    check_type(field, text, str | None)
    return text or ""


def _period(since: Time, until: Time) -> dict[str, Any]:
    return {
        "since": time_to_proto(_seconds("since", since)),
        "until": time_to_proto(_seconds("until", until)),
    }


def _joined_text(pieces: Iterable[history_pb2.ExportScenarioResponse]) -> str:
    return "".join(piece.text for piece in pieces)


def _seconds(field: str, time: Time) -> float | None:
    if isinstance(time, datetime):
        return time.timestamp()
    check_type(field, time, float | None)
    return time


def _state(name: str) -> JobState:
    try:
        return JobState(str(name).capitalize())
    except ValueError:
        raise Invalid("state", f"{name!r} is not one of {', '.join(JobState)}") from None


def _nothing(response: Message) -> None:
    return None
