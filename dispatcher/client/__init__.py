"""The Python client. What `__all__` lists is public, under these names only; see docs/reference/api.md."""

from dispatcher.api.errors import Forbidden, LimitReached, Unauthenticated, Unavailable
from dispatcher.api.views import (
    AttemptSummary,
    Identity,
    JobDetails,
    JobSummary,
    PodSummary,
    Scope,
    SweepCopy,
    SweepSummary,
    TokenSummary,
)
from dispatcher.client.asynchronous import AsyncClient
from dispatcher.client.blocking import Client
from dispatcher.client.results import (
    Applied,
    Changed,
    Download,
    ExecResult,
    FleetPreview,
    PodOutputs,
    Submission,
    Timeout,
)
from dispatcher.model.accounting import UsageReport, UsageRow
from dispatcher.model.decisions import Candidate, Decision, Victim
from dispatcher.model.errors import Conflict, Invalid, NotFound, Refusal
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
from dispatcher.model.flavors import Flavor
from dispatcher.model.fleet import (
    Cluster,
    ClusterSpec,
    ClusterStatus,
    FlavorQuota,
    FlavorShare,
    FlavorStatus,
    Fleet,
    QueueSpec,
    QueueStatus,
    Recovery,
    ShareBy,
    UserLimits,
    UserShare,
)
from dispatcher.model.fleet_diff import FieldChange, FleetChange
from dispatcher.model.logs import LogChunk
from dispatcher.model.matrix import Matrix, MatrixAxis, MatrixRow
from dispatcher.model.measurements import GpuUse, PodUse
from dispatcher.model.node_records import NodeState, NodeStatus
from dispatcher.model.nodes import Effect, NodeFilter, Toleration
from dispatcher.model.notifications import Channel, Notify, NotifyWhen
from dispatcher.model.pipelines import Dependency, DependencyWhen
from dispatcher.model.pools import Pool, PoolStatus
from dispatcher.model.resources import Resources
from dispatcher.model.secrets import SecretSummary
from dispatcher.model.specs import JobSpec, PodSet
from dispatcher.model.states import AttemptState, JobState, PodState

__all__ = [
    "Applied",
    "AsyncClient",
    "AttemptState",
    "AttemptSummary",
    "Candidate",
    "Changed",
    "Channel",
    "Client",
    "Cluster",
    "ClusterSpec",
    "ClusterStatus",
    "ClusterVerdict",
    "Conflict",
    "Decision",
    "Dependency",
    "DependencyWhen",
    "Download",
    "Effect",
    "Estimate",
    "Eviction",
    "ExecResult",
    "Explanation",
    "FieldChange",
    "Flavor",
    "FlavorQuota",
    "FlavorShare",
    "FlavorStatus",
    "Fleet",
    "FleetChange",
    "FleetPreview",
    "Forbidden",
    "GpuUse",
    "Identity",
    "Invalid",
    "JobDetails",
    "JobPreview",
    "JobSpec",
    "JobState",
    "JobSummary",
    "LimitReached",
    "LogChunk",
    "Matrix",
    "MatrixAxis",
    "MatrixRow",
    "NodeFilter",
    "NodeState",
    "NodeStatus",
    "NotFound",
    "Notify",
    "NotifyWhen",
    "OtherJob",
    "PodOutputs",
    "PodSet",
    "PodState",
    "PodSummary",
    "PodUse",
    "Pool",
    "PoolStatus",
    "QueueSpec",
    "QueueStatus",
    "Recovery",
    "Refusal",
    "Remedy",
    "Resources",
    "Scope",
    "SecretSummary",
    "ShareBy",
    "ShareChange",
    "Submission",
    "SubmissionPreview",
    "SweepCopy",
    "SweepSummary",
    "Timeout",
    "TokenSummary",
    "Toleration",
    "Unauthenticated",
    "Unavailable",
    "UsageReport",
    "UsageRow",
    "UserLimits",
    "UserShare",
    "Victim",
]
