"""Who may do what. This is the only place that reads a token's scope or a person's groups."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Flag, auto

from dispatcher.api.errors import Forbidden
from dispatcher.api.views import Identity, JobSummary, Scope
from dispatcher.formats.redaction import redacted
from dispatcher.model.decisions import Decision, Victim
from dispatcher.model.fleet import QueueStatus
from dispatcher.model.jobs import Job
from dispatcher.model.owners import namespace_owner, token_owner
from dispatcher.model.sign_on import Person
from dispatcher.model.specs import JobSpec
from dispatcher.server.leader.catalog import Catalog
from dispatcher.store.queries.tokens import Token


class Role(Flag):
    ADMIN = auto()
    QUEUE = auto()
    CLUSTER = auto()
    GUEST = auto()  # a person who has signed on, but whom no queue lists


Credential = Token | Person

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
    "/dispatcher.api.v1.SignOnService/GetIdentity": _USERS | Role.CLUSTER | Role.GUEST,
    "/dispatcher.api.v1.SecretService/SetSecret": _USERS,
    "/dispatcher.api.v1.SecretService/ListSecrets": _USERS,
    "/dispatcher.api.v1.SecretService/DeleteSecret": _USERS,
    "/dispatcher.api.v1.AgentService/Attach": Role.ADMIN | Role.CLUSTER,
    "/dispatcher.api.v1.AdoptionService/WatchAdoptingQueues": Role.ADMIN | Role.CLUSTER,
    "/dispatcher.api.v1.AdoptionService/WatchAdoptedJobs": Role.ADMIN | Role.CLUSTER,
    "/dispatcher.api.v1.AdoptionService/Adopt": Role.ADMIN | Role.CLUSTER,
    "/dispatcher.api.v1.AdoptionService/CancelAdoptedJob": Role.ADMIN | Role.CLUSTER,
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

# Of the calls that its role may make, a read-only token may make only these.
READS = frozenset(
    f"/dispatcher.api.v1.{service}/{name}"
    for service, names in {
        "JobService": ("GetJob", "ListJobs", "ListSubmitters", "WatchJobs", "GetSweep"),
        "LogService": ("ReadLogs",),
        "AuditService": ("ListDecisions",),
        "ExplanationService": ("ExplainJob", "PreviewJobs", "PreviewFleet"),
        "MeasurementService": ("ListPodUse",),
        "HistoryService": ("GetUsage", "ExportScenario"),
        "FleetService": ("GetFleet", "DiffFleet", "ListQueues", "ListClusters", "ListFlavors", "ListNodes"),
        "SignOnService": ("GetIdentity",),
    }.items()
    for name in names
)

# These calls need no token. Health probes carry none, reflection shows only what proto/ does, and people must
# find the provider before they can sign on.
OPEN_CALLS = frozenset(
    {
        "/dispatcher.api.v1.SignOnService/GetProvider",
        "/grpc.health.v1.Health/Check",
        "/grpc.health.v1.Health/Watch",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    }
)


@dataclass(frozen=True, slots=True)
class Caller:
    """Whoever makes a call: their token or login, and what it lets them see and change."""

    credential: Credential
    queues: frozenset[str] | None  # the queues whose jobs the caller sees; None for an admin, who sees all

    @property
    def name(self) -> str:
        """What people and the audit call it. Use `owner` to ask whether something is its own."""
        return self.credential.name

    @property
    def owner(self) -> str:
        return self.credential.owner if isinstance(self.credential, Person) else token_owner(self.name)

    @property
    def admin(self) -> bool:
        return self.queues is None

    @property
    def cluster(self) -> str:
        """The cluster whose agent the caller is, or empty."""
        return self.credential.scope.cluster if isinstance(self.credential, Token) else ""

    @property
    def read_only(self) -> bool:
        return isinstance(self.credential, Token) and self.credential.scope.read_only

    @property
    def role(self) -> Role:
        if self.admin or self.cluster:
            return Role.ADMIN if self.admin else Role.CLUSTER
        return Role.QUEUE if self.queues else Role.GUEST

    def identity(self) -> Identity:
        person = self.credential if isinstance(self.credential, Person) else None
        return Identity(
            name=self.name,
            kind="person" if person else "token",
            owner=self.owner,
            groups=person.groups if person else (),
            admin=self.admin,
            queues=tuple(sorted(self.queues or ())),
            cluster=self.cluster,
            read_only=self.read_only,
            expires_at=self.credential.expires_at,
        )

    @property
    def only_jobs_of(self) -> str | None:
        """The owner whose jobs the caller may change, or None if they may change anyone's."""
        return None if self.admin else self.owner

    def sees(self, queue: str | None) -> bool:
        return self.queues is None or queue in self.queues

    def only_queue(self, catalog: Catalog) -> str | None:
        """The queue to which the caller may submit, if there is just one."""
        usable = list(filter(catalog.takes_jobs, self.queues or ()))
        return usable[0] if len(usable) == 1 else None

    def check_queue(self, queue: str) -> None:
        if self.sees(queue):
            return
        if isinstance(self.credential, Person):
            own = ", ".join(sorted(self.queues or ()))
            raise Forbidden(
                f"{self.name} may use only {own}, not the queue {queue!r}; use --queue to name one"
            )
        raise Forbidden(
            f"the token {self.name!r} is not for the queue {queue!r}; "
            f"use --queue to name one of its own: {', '.join(self.credential.scope.queues)}"
        )

    def check_cluster(self, cluster: str) -> None:
        if not self.admin and self.cluster != cluster:
            raise Forbidden(
                f"the token {self.name!r} is for the cluster {self.cluster!r}, not {cluster!r}; "
                f"make one with `dispatcher token create NAME --cluster {cluster}`"
            )

    def check_may_change(self, job: Job | JobSummary, owner: str) -> None:
        self._check_owner(job, owner, "change it")

    def view_of_spec(self, spec: JobSpec, owner: str) -> JobSpec:
        """Only a job's submitter and admins see the values of its variables, and no read-only token does."""
        return redacted(spec, show_env=not self.read_only and (self.admin or owner == self.owner))

    def check_may_enter(self, job: JobSummary, owner: str) -> None:
        self._check_owner(job, owner, "enter its pods")

    def check_may_upload(self) -> None:
        if self.cluster:
            raise Forbidden(f"the token {self.name!r} is for an agent, and may save only its pods' outputs")

    def check_may_download(self, job: JobSummary, owner: str) -> None:
        self._check_owner(job, owner, "download")

    def _check_owner(self, job: Job | JobSummary, owner: str, action: str) -> None:
        if self.only_jobs_of not in (None, owner):
            raise Forbidden(f"the job {job.id} belongs to {job.user!r}; only they or an admin may {action}")

    def view_of_queue(self, queue: QueueStatus) -> QueueStatus:
        """Everyone sees a queue's figures, but only those who see its jobs see who its users are."""
        spec = queue.spec
        if self.sees(spec.name) or not (queue.users or spec.users or spec.groups):
            return queue
        return replace(queue, users=(), spec=replace(spec, users=(), groups=()))

    def view_of(self, decision: Decision) -> Decision:
        """Returns the decision as the caller may see it. Jobs of other queues show only an id and a queue."""
        victims = tuple(
            victim if self.sees(victim.queue) else _anonymous(victim) for victim in decision.victims
        )
        if self.sees(decision.queue):
            return replace(decision, victims=victims) if victims else decision
        return Decision(
            decision.time,
            decision.kind,
            actor="",
            job=decision.job,
            queue=decision.queue,
            cluster=decision.cluster,  # the caller's own job was a victim on this cluster
            victims=victims,
        )


def authorize(method: str, credential: Credential, catalog: Catalog) -> Caller:
    """Returns the caller, or raises `Forbidden` if they may not call the method."""
    caller = caller_for(credential, catalog)
    if caller.role in CALLS.get(method, Role(0)) and (method in READS or not caller.read_only):
        return caller
    if caller.role is Role.GUEST:
        raise Forbidden(
            f"{caller.name} has signed on, but may use no queue; "
            "ask an admin to list them in a queue's `users`, or one of their groups in its `groups`"
        )
    kind = "read-only" if caller.read_only else str(caller.role.name).lower()
    who = caller.name if isinstance(credential, Person) else f"the {kind} token {caller.name!r}"
    raise Forbidden(f"{who} may not call {method.rpartition('/')[2]}; ask an admin")


def caller_for(credential: Credential, catalog: Catalog) -> Caller:
    if isinstance(credential, Person):
        return Caller(credential, catalog.queues_of(credential))
    scope = credential.scope
    return Caller(credential, None if scope.admin else catalog.with_descendants(scope.queues))


class _Namespace(Caller):
    __slots__ = ()

    @property
    def owner(self) -> str:
        return namespace_owner(self.name)


def namespace_caller(namespace: str, queue: str) -> Caller:
    """The submitter of an adopted workload, once the queue is known to adopt from the namespace."""
    token = Token(name=namespace, scope=Scope(queues=(queue,)), created_at=0, digest="")
    return _Namespace(token, frozenset({queue}))


def has_lost_access(caller: Caller, catalog: Catalog) -> bool:
    """Whether a change of the fleet has taken admin rights, or a queue that still exists, from the caller."""
    queues = caller_for(caller.credential, catalog).queues
    if queues is None or caller.queues is None:
        return queues is not None
    return any(queue in catalog.queues for queue in caller.queues - queues)


def _anonymous(victim: Victim) -> Victim:
    """Hides a victim's details. Its cluster and rule stay, since they also describe the claimant."""
    return replace(victim, priority=0, pods=0, whole=False)
