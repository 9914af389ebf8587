"""Who may do what. This is the only place that reads a token's scope."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Flag, auto

from dispatcher.api.errors import Forbidden
from dispatcher.api.views import JobSummary
from dispatcher.formats.redaction import redacted
from dispatcher.model.decisions import Decision, Victim
from dispatcher.model.fleet import QueueStatus
from dispatcher.model.jobs import Job
from dispatcher.model.owners import token_owner
from dispatcher.model.specs import JobSpec
from dispatcher.server.leader.catalog import Catalog
from dispatcher.store.queries.tokens import Token


class Role(Flag):
    ADMIN = auto()
    QUEUE = auto()
    CLUSTER = auto()


_USERS = Role.ADMIN | Role.QUEUE

# The roles that may make each call. A call that is neither here nor in OPEN_CALLS is closed to everyone.
CALLS: dict[str, Role] = {
    "/dispatcher.api.v1.JobService/SubmitJobs": _USERS,
    "/dispatcher.api.v1.JobService/GetJob": _USERS,
    "/dispatcher.api.v1.JobService/ListJobs": _USERS,
    "/dispatcher.api.v1.JobService/ListSubmitters": _USERS,
    "/dispatcher.api.v1.JobService/WatchJobs": _USERS,
    "/dispatcher.api.v1.JobService/CancelJobs": _USERS,
    "/dispatcher.api.v1.JobService/HoldJobs": _USERS,
    "/dispatcher.api.v1.JobService/ReleaseJobs": _USERS,
    "/dispatcher.api.v1.JobService/RerunJobs": _USERS,
    "/dispatcher.api.v1.JobService/GetSweep": _USERS,
    "/dispatcher.api.v1.JobService/SetPriority": _USERS,
    "/dispatcher.api.v1.JobService/ExtendJobs": _USERS,
    "/dispatcher.api.v1.LogService/ReadLogs": _USERS,
    "/dispatcher.api.v1.TunnelService/OpenTunnel": _USERS,
    "/dispatcher.api.v1.TunnelService/ForwardPort": _USERS,
    "/dispatcher.api.v1.AuditService/ListDecisions": _USERS,
    "/dispatcher.api.v1.ExplanationService/ExplainJob": _USERS,
    "/dispatcher.api.v1.ExplanationService/PreviewJobs": _USERS,
    "/dispatcher.api.v1.ExplanationService/PreviewFleet": Role.ADMIN,
    "/dispatcher.api.v1.MeasurementService/ListPodUse": _USERS,
    "/dispatcher.api.v1.MeasurementService/ReportMeasurements": Role.ADMIN | Role.CLUSTER,
    "/dispatcher.api.v1.HistoryService/GetUsage": _USERS,
    "/dispatcher.api.v1.HistoryService/ExportScenario": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/ListQueues": _USERS,
    "/dispatcher.api.v1.FleetService/ListClusters": _USERS,
    "/dispatcher.api.v1.FleetService/ListFlavors": _USERS,
    "/dispatcher.api.v1.FleetService/GetFleet": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/DiffFleet": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/ApplyFleet": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/DeleteQueue": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/DeleteCluster": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/DeleteFlavor": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/DeleteChannel": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/DeleteNode": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/CordonCluster": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/UncordonCluster": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/DrainCluster": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/ListNodes": _USERS,
    "/dispatcher.api.v1.FleetService/CordonNode": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/UncordonNode": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/DrainNode": Role.ADMIN,
    "/dispatcher.api.v1.FleetService/Recover": Role.ADMIN,
    "/dispatcher.api.v1.TokenService/CreateToken": Role.ADMIN,
    "/dispatcher.api.v1.TokenService/ListTokens": Role.ADMIN,
    "/dispatcher.api.v1.TokenService/RevokeToken": Role.ADMIN,
    "/dispatcher.api.v1.SecretService/SetSecret": _USERS,
    "/dispatcher.api.v1.SecretService/ListSecrets": _USERS,
    "/dispatcher.api.v1.SecretService/DeleteSecret": _USERS,
    "/dispatcher.api.v1.AgentService/Attach": Role.ADMIN | Role.CLUSTER,
    "/dispatcher.api.v1.AgentTunnelService/WatchTunnelRequests": Role.ADMIN | Role.CLUSTER,
    "/dispatcher.api.v1.AgentTunnelService/ServeTunnel": Role.ADMIN | Role.CLUSTER,
    "/dispatcher.api.v1.AgentLogService/WatchLogRequests": Role.ADMIN | Role.CLUSTER,
    "/dispatcher.api.v1.AgentLogService/SendLogs": Role.ADMIN | Role.CLUSTER,
    "/dispatcher.api.v1.AgentLogService/StoreLogTails": Role.ADMIN | Role.CLUSTER,
    "/dispatcher.api.v1.FileService/FindMissingBlocks": _USERS | Role.CLUSTER,
    "/dispatcher.api.v1.FileService/PutBlocks": _USERS | Role.CLUSTER,
    "/dispatcher.api.v1.FileService/PutIndex": _USERS | Role.CLUSTER,
    "/dispatcher.api.v1.FileService/ListOutputs": _USERS,
    "/dispatcher.api.v1.FileService/ReadFiles": _USERS | Role.CLUSTER,
    "/dispatcher.api.v1.FileService/PutLogSegment": Role.ADMIN | Role.CLUSTER,
}

# These calls need no token, because health probes carry none and reflection shows only what proto/ does.
OPEN_CALLS = frozenset(
    {
        "/grpc.health.v1.Health/Check",
        "/grpc.health.v1.Health/Watch",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    }
)


@dataclass(frozen=True, slots=True)
class Caller:
    """Whoever makes a call: their token, and what it lets them see and change."""

    token: Token
    queues: frozenset[str] | None  # the queues whose jobs the caller sees; None means all

    @property
    def name(self) -> str:
        """What people and the audit call it. Use `owner` to ask whether something is its own."""
        return self.token.name

    @property
    def owner(self) -> str:
        return token_owner(self.token.name)

    @property
    def only_jobs_of(self) -> str | None:
        """The owner whose jobs the caller may change, or None if they may change anyone's."""
        return None if self.token.scope.admin else self.owner

    def sees(self, queue: str | None) -> bool:
        return self.queues is None or queue in self.queues

    def only_queue(self, catalog: Catalog) -> str | None:
        """The queue to which the caller may submit, if there is just one."""
        usable = list(filter(catalog.takes_jobs, self.queues or ()))
        return usable[0] if len(usable) == 1 else None

    def check_queue(self, queue: str) -> None:
        if not self.sees(queue):
            own = ", ".join(self.token.scope.queues)
            raise Forbidden(
                f"the token {self.name!r} is not for the queue {queue!r}; "
                f"use --queue to name one of its own: {own}"
            )

    def check_cluster(self, cluster: str) -> None:
        scope = self.token.scope
        if not scope.admin and scope.cluster != cluster:
            raise Forbidden(
                f"the token {self.name!r} is for the cluster {scope.cluster!r}, not {cluster!r}; "
                f"make one with `dispatcher token create NAME --cluster {cluster}`"
            )

    def check_may_change(self, job: Job | JobSummary, owner: str) -> None:
        if self.only_jobs_of not in (None, owner):
            raise Forbidden(f"the job {job.id} belongs to {job.user!r}; only they or an admin may change it")

    def view_of_spec(self, spec: JobSpec, owner: str) -> JobSpec:
        """Only a job's submitter and admins see the values of its variables."""
        return redacted(spec, show_env=self.token.scope.admin or owner == self.owner)

    def check_may_enter(self, job: JobSummary, owner: str) -> None:
        if self.only_jobs_of not in (None, owner):
            raise Forbidden(
                f"the job {job.id} belongs to {job.user!r}; only they or an admin may enter its pods"
            )

    def check_may_upload(self) -> None:
        if self.token.scope.cluster:
            raise Forbidden(f"the token {self.name!r} is for an agent, and may save only its pods' outputs")

    def check_may_download(self, job: JobSummary, owner: str) -> None:
        if self.only_jobs_of not in (None, owner):
            raise Forbidden(f"the job {job.id} belongs to {job.user!r}; only they or an admin may download")

    def view_of_queue(self, queue: QueueStatus) -> QueueStatus:
        """Everyone sees a queue's figures, but only those who see its jobs see who its users are."""
        return replace(queue, users=()) if queue.users and not self.sees(queue.spec.name) else queue

    def view_of(self, decision: Decision) -> Decision:
        """Returns the decision as the caller may see it. Jobs of other queues show only an id and a queue."""
        victims = tuple(
            victim if self.sees(victim.queue) else _anonymous(victim) for victim in decision.victims
        )
        if self.sees(decision.queue):
            return replace(decision, victims=victims)
        return Decision(
            decision.time,
            decision.kind,
            actor="",
            job=decision.job,
            queue=decision.queue,
            cluster=decision.cluster,  # the caller's own job was a victim on this cluster
            victims=victims,
        )


def authorize(method: str, token: Token, catalog: Catalog) -> Caller:
    """Returns the caller, or raises `Forbidden` if the token's role may not call the method."""
    scope = token.scope
    role = Role.ADMIN if scope.admin else Role.CLUSTER if scope.cluster else Role.QUEUE
    if role not in CALLS.get(method, Role(0)):
        role_name = str(role.name).lower()
        raise Forbidden(
            f"the {role_name} token {token.name!r} may not call {method.rpartition('/')[2]}; ask an admin"
        )
    return Caller(token, None if scope.admin else catalog.with_descendants(scope.queues))


def _anonymous(victim: Victim) -> Victim:
    """Hides a victim's details. Its cluster and rule stay, since they also describe the claimant."""
    return replace(victim, priority=0, pods=0, whole=False)
