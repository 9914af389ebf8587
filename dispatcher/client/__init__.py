"""The Python client. What `__all__` lists is public, under these names only; docs/api.md describes it."""

from dispatcher.api.errors import Forbidden, LimitReached, Unauthenticated, Unavailable
from dispatcher.api.views import AttemptSummary, JobDetails, JobSummary, PodSummary, Scope, TokenSummary
from dispatcher.client.asynchronous import AsyncClient
from dispatcher.client.blocking import Client
from dispatcher.client.results import Applied, Changed, Submission, Timeout
from dispatcher.model.decisions import Candidate, Decision, Victim
from dispatcher.model.errors import Conflict, Invalid, NotFound, Refusal
from dispatcher.model.fleet import (
    Cluster,
    ClusterSpec,
    ClusterStatus,
    Fleet,
    QueueSpec,
    QueueStatus,
    Recovery,
)
from dispatcher.model.nodes import Effect, NodeFilter, Toleration
from dispatcher.model.resources import Resources
from dispatcher.model.specs import JobSpec, PodSet
from dispatcher.model.states import AttemptState, JobState, PodState

__all__ = [
    "Applied",
    "AsyncClient",
    "AttemptState",
    "AttemptSummary",
    "Candidate",
    "Changed",
    "Client",
    "Cluster",
    "ClusterSpec",
    "ClusterStatus",
    "Conflict",
    "Decision",
    "Effect",
    "Fleet",
    "Forbidden",
    "Invalid",
    "JobDetails",
    "JobSpec",
    "JobState",
    "JobSummary",
    "LimitReached",
    "NodeFilter",
    "NotFound",
    "PodSet",
    "PodState",
    "PodSummary",
    "QueueSpec",
    "QueueStatus",
    "Recovery",
    "Refusal",
    "Resources",
    "Scope",
    "Submission",
    "Timeout",
    "TokenSummary",
    "Toleration",
    "Unauthenticated",
    "Unavailable",
    "Victim",
]
