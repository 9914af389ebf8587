"""What a user asks for. `JobSpec` is all of it; `Terms` is the part that scheduling reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from operator import attrgetter
from typing import Any

from dispatcher.model.fields import Seconds, record_fields
from dispatcher.model.nodes import NodeFilter
from dispatcher.model.resources import NOTHING, PODS, Resources
from dispatcher.model.templates import kubernetes_only_fields

DEFAULT_QUEUE = "default"
DEFAULT_SET_NAME = "main"
DEFAULT_GRACE = 30.0
SWEEP_LABEL = "sweep"


class Backend(StrEnum):
    LOCAL = "local"
    KUBERNETES = "kubernetes"


@dataclass(frozen=True, slots=True)
class Shape:
    """Pods of one shape are alike to the scheduler."""

    requests: Resources  # includes one of `pods`
    filter: NodeFilter = field(default_factory=NodeFilter)


@dataclass(frozen=True, slots=True)
class GangSet:
    name: str
    shape: Shape
    count: int
    min: int
    priority: int = 0


@dataclass(frozen=True, slots=True)
class Gang:
    """All that decides whether and where a job fits."""

    sets: tuple[GangSet, ...]
    min_pods: int  # at least one, and at least the sum of the sets' minimums
    clusters: tuple[str, ...] = ()  # empty: any
    prefer_clusters: tuple[str, ...] = ()
    same_domain: str = ""
    backend: Backend | None = None  # None: any
    needs: frozenset[str] = frozenset()  # see `Cluster.offers`

    @property
    def whole(self) -> tuple[int, ...]:
        """The count of each set."""
        return tuple(pods.count for pods in self.sets)

    @property
    def minimum(self) -> tuple[int, ...]:
        """Each set's minimum, filled up to the job's from the sets of highest priority."""
        counts = [pods.min for pods in self.sets]
        for index in sorted(range(len(counts)), key=lambda index: -self.sets[index].priority):
            counts[index] += min(self.sets[index].count - counts[index], self.min_pods - sum(counts))
        return tuple(counts)

    def requests(self, counts: tuple[int, ...]) -> Resources:
        return Resources.total((pods.shape.requests, n) for pods, n in zip(self.sets, counts, strict=True))


@dataclass(frozen=True, slots=True)
class Terms:
    """Hashable, and shared by like jobs, so that specs need not stay in memory."""

    gang: Gang
    time_limit: Seconds | None = None
    grace: Seconds = DEFAULT_GRACE
    preemptible: bool = True
    retries: int = 0
    requeue_after_lost: Seconds | None = None


@dataclass(frozen=True, slots=True)
class PodSet:
    name: str
    count: int = 1
    min: int | None = None  # None: 0 if the job has `min_available`, else `count`
    priority: int = 0
    requests: Resources = NOTHING  # for one pod; `pods` is implied
    filter: NodeFilter = field(default_factory=NodeFilter)
    image: str = ""
    command: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    template: str = ""  # a pod template as JSON, from which the fields above were read


@dataclass(frozen=True, slots=True)
class JobSpec:
    name: str
    pod_sets: tuple[PodSet, ...]
    queue: str = DEFAULT_QUEUE
    priority: int = 0
    min_available: int | None = None
    clusters: tuple[str, ...] = ()
    prefer_clusters: tuple[str, ...] = ()
    same_domain: str = ""
    time_limit: Seconds | None = None
    grace: Seconds = DEFAULT_GRACE
    preemptible: bool = True
    retries: int = 0
    requeue_after_lost: Seconds | None = None
    copies: int | None = None
    namespace: str = ""  # empty: the queue's first
    labels: Mapping[str, str] = field(default_factory=dict)
    working_directory: str = ""  # the submitter's; a local agent uses it if it has one of that name
    manifests: tuple[str, ...] = ()  # Kubernetes objects as JSON, from which the pod sets were read
    priority_class: str = ""  # replaces `priority` at submission
    needs: frozenset[str] = frozenset()  # see `Cluster.offers`; worked out at submission

    def with_priority(self, priority: int) -> JobSpec:
        """A priority given outright overrides a priority class."""
        return replace(self, priority=priority, priority_class="")

    def job_names(self) -> list[str]:
        """The name of each job that this spec stands for; a job's place here is its copy number."""
        return [self.name] if self.copies is None else [f"{self.name}-{n}" for n in range(self.copies)]

    def job_labels(self) -> Mapping[str, str]:
        return self.labels if self.copies is None else {**self.labels, SWEEP_LABEL: self.name}

    def gang(self) -> Gang:
        return self.terms().gang

    def terms(self) -> Terms:
        """Like jobs mostly get the same object, which is quick to compare."""
        return _shared_terms(tuple(map(_set_values, self.pod_sets)), _job_values(self), self._backend())

    def why_not_local(self) -> str:
        """What of this job a local cluster cannot run. Empty if it can run all of it."""
        if self.manifests:
            return "a local cluster takes no Kubernetes manifests"
        if field := self._kubernetes_only_field():
            return f"a local cluster cannot honour {field}"
        for index, pods in enumerate(self.pod_sets):
            if not pods.command:
                return f"a local cluster needs podSets[{index}].command"
        return ""

    def why_kubernetes(self) -> str:
        """Empty unless the job goes only to Kubernetes clusters."""
        return self.why_not_local() if self._backend() is Backend.KUBERNETES else ""

    def _kubernetes_only_field(self) -> str:
        for index, pods in enumerate(self.pod_sets):
            if pods.template and (field := next(kubernetes_only_fields(pods.template), "")):
                return f"podSets[{index}].template.{field}"
        return ""

    def _backend(self) -> Backend | None:
        """Kubernetes needs an image, and a local cluster a command. With neither, a job fails anywhere."""
        if self.manifests or self._kubernetes_only_field():
            return Backend.KUBERNETES
        has_images = all(pods.image for pods in self.pod_sets)
        has_commands = all(pods.command for pods in self.pod_sets)
        if has_images == has_commands:
            return None
        return Backend.KUBERNETES if has_images else Backend.LOCAL


def _shared_names(spec: type, scheduled: type) -> tuple[str, ...]:
    names = {field.name for field in record_fields(spec)}
    return tuple(field.name for field in record_fields(scheduled) if field.name in names)


# A field reaches the scheduler by being declared under one name in the spec and in `Gang`, `Terms`,
# `GangSet` or `Shape`. The values of those fields are the key under which like jobs share their terms.
_GANG_NAMES = _shared_names(JobSpec, Gang)
_TERMS_NAMES = _shared_names(JobSpec, Terms)
_GANG_SET_NAMES = _shared_names(PodSet, GangSet)
_SHAPE_NAMES = _shared_names(PodSet, Shape)
_JOB_NAMES = ("min_available", *_GANG_NAMES, *_TERMS_NAMES)
_SET_NAMES = (*_GANG_SET_NAMES, *_SHAPE_NAMES)
_job_values = attrgetter(*_JOB_NAMES)
_set_values = attrgetter(*_SET_NAMES)


@lru_cache(maxsize=4096)
def _shared_terms(
    set_values: tuple[tuple[Any, ...], ...], job_values: tuple[Any, ...], backend: Backend | None
) -> Terms:
    job = dict(zip(_JOB_NAMES, job_values, strict=True))
    min_available = job.pop("min_available")
    sets = tuple(_gang_set(dict(zip(_SET_NAMES, each, strict=True)), min_available) for each in set_values)
    min_pods = max(1, min_available or 0, sum(pods.min for pods in sets))
    gang = Gang(
        sets=sets, min_pods=min_pods, backend=backend, **{name: job.pop(name) for name in _GANG_NAMES}
    )
    return Terms(gang=gang, **job)


def _gang_set(pods: dict[str, Any], min_available: int | None) -> GangSet:
    pods["requests"] = Resources({**pods["requests"], PODS: 1})
    if pods["min"] is None:
        pods["min"] = pods["count"] if min_available is None else 0
    shape = Shape(**{name: pods.pop(name) for name in _SHAPE_NAMES})
    return GangSet(shape=shape, **pods)
