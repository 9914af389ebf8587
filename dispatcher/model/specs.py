"""What a user asks for. `JobSpec` is the whole request, and `Terms` is the part that scheduling reads.

The module `fields` says how files, the API and the database get each field of these classes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import lru_cache
from operator import attrgetter
from typing import Any

from dispatcher.model.adoption import Origin
from dispatcher.model.fields import Seconds, record_fields
from dispatcher.model.hashing import Hashed, remember_hash
from dispatcher.model.matrix import Matrix
from dispatcher.model.nodes import NodeFilter
from dispatcher.model.notifications import Notify
from dispatcher.model.pipelines import Dependency
from dispatcher.model.resources import NOTHING, PODS, Resources
from dispatcher.model.templates import kubernetes_only_fields

DEFAULT_QUEUE = "default"
# The queue of a job that names none. It equals DEFAULT_QUEUE, as the first release's callers and digests
# expect, but is another object, so that `JobSpec.names_queue` can tell the two apart until it is submitted.
_UNNAMED_QUEUE = DEFAULT_QUEUE.encode().decode()
DEFAULT_SET_NAME = "main"
DEFAULT_GRACE = 30.0
SWEEP_LABEL = "sweep"


class Backend(StrEnum):
    """What runs a cluster's pods."""

    LOCAL = "local"
    KUBERNETES = "kubernetes"


@remember_hash
@dataclass(frozen=True, slots=True)
class Shape(Hashed):
    """What one pod asks for, and which nodes it may use. The scheduler treats pods of one shape alike."""

    requests: Resources  # This includes one of the resource `pods`.
    filter: NodeFilter = field(default_factory=NodeFilter)

    @property
    def node_filter(self) -> NodeFilter:
        """The filter to test nodes with. Some nodes take a pod or not according to what it requests."""
        devices = tuple(name for name in self.requests if "/" in name)
        return replace(self.filter, devices=devices) if devices else self.filter


@dataclass(frozen=True, slots=True)
class GangSet:
    """A pod set as the scheduler sees it, with its minimum filled in."""

    name: str
    shape: Shape
    count: int
    min: int
    priority: int = 0
    same_domain: str = ""
    prefer_domain: str = ""
    slice_size: int = 0
    slice_domain: str = ""
    exclusive_slices: bool = False

    @property
    def domain_labels(self) -> list[str]:
        return [label for label in (self.same_domain, self.prefer_domain, self.slice_domain) if label]

    @property
    def domains_text(self) -> str:
        """The words that follow a number of its pods, to say which domains they must keep to."""
        text = f" in one {self.same_domain}" if self.same_domain else ""
        if self.slice_domain:
            own = " of its own" if self.exclusive_slices else ""
            text += f" with each slice of {self.slice_size:,} in one {self.slice_domain}{own}"
        return text


@remember_hash
@dataclass(frozen=True, slots=True)
class Gang(Hashed):
    """The pods of a job that start together, and all else that decides whether and where they fit."""

    sets: tuple[GangSet, ...]
    min_pods: int  # The gang's minimum. It is at least one, and at least the sum of the sets' minimums.
    clusters: tuple[str, ...] = ()  # The clusters that it may use. Empty means any.
    prefer_clusters: tuple[str, ...] = ()
    same_domain: str = ""
    backend: Backend | None = None  # None means either backend.
    needs: frozenset[str] = frozenset()  # What its cluster must have. See `Cluster.offers`.
    flavors: tuple[str, ...] = ()  # The flavors that it may use, best first. Empty means any node.
    prefer_domain: str = ""

    @property
    def domain_labels(self) -> list[str]:
        """The node labels whose values some of its pods must share, or prefer to."""
        of_sets = [label for pods in self.sets for label in pods.domain_labels]
        return [label for label in (self.same_domain, self.prefer_domain) if label] + of_sets

    @property
    def whole(self) -> tuple[int, ...]:
        """The number of pods of each set in the whole gang."""
        return tuple([pods.count for pods in self.sets])

    @property
    def minimum(self) -> tuple[int, ...]:
        """The number of pods of each set in the smallest gang that may start.

        Each set gets its own minimum. The rest of the gang's minimum comes from the sets of highest priority.
        """
        if len(self.sets) == 1:
            return (min(self.min_pods, self.sets[0].count),)
        counts = [pods.min for pods in self.sets]
        for index in sorted(range(len(counts)), key=lambda index: -self.sets[index].priority):
            counts[index] += min(self.sets[index].count - counts[index], self.min_pods - sum(counts))
        return tuple(counts)

    def requests(self, counts: tuple[int, ...]) -> Resources:
        if len(counts) == 1:
            return _times(self.sets[0].shape.requests, counts[0])
        return Resources.total((pods.shape.requests, n) for pods, n in zip(self.sets, counts, strict=True))


_times = lru_cache(maxsize=4096)(Resources.__mul__)


@remember_hash
@dataclass(frozen=True, slots=True)
class Terms(Hashed):
    """The part of a job's spec that scheduling reads.

    Like jobs share one object, and the engine keeps only this, so that specs need not stay in memory.
    """

    gang: Gang
    time_limit: Seconds | None = None
    grace: Seconds = DEFAULT_GRACE
    preemptible: bool = True
    retries: int = 0
    requeue_after_lost: Seconds | None = None
    save_timeout: Seconds | None = None


@dataclass(frozen=True, slots=True)
class PodSet:
    """A number of identical pods in a job."""

    name: str
    count: int = 1
    min: int | None = None  # None means 0 if the job has `min_available`, and otherwise `count`.
    priority: int = 0
    requests: Resources = NOTHING  # For one pod. One of the resource `pods` is implied.
    filter: NodeFilter = field(default_factory=NodeFilter)
    image: str = ""
    command: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    template: str = ""  # A pod template as JSON, if the fields above were read from one.
    same_domain: str = ""  # A node label whose value all of the set's pods share.
    prefer_domain: str = ""
    # Each run of `slice_size` pods, counted by index, shares a value of the label `slice_domain`.
    slice_size: int = 0
    slice_domain: str = ""
    exclusive_slices: bool = False  # No two such slices of the job share a value.


@dataclass(frozen=True, slots=True)
class JobSpec:
    name: str
    pod_sets: tuple[PodSet, ...]
    queue: str = _UNNAMED_QUEUE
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
    namespace: str = ""  # Empty means the first of the queue's namespaces.
    labels: Mapping[str, str] = field(default_factory=dict)
    # The submitter's folder. A local agent runs the job there if its machine has that path.
    working_directory: str = ""
    manifests: tuple[str, ...] = ()  # Kubernetes objects as JSON, if the pod sets were read from them.
    priority_class: str = ""  # At submission, the class's priority replaces `priority`.
    # What its cluster must have (see `Cluster.offers`). The server works this out at submission.
    needs: frozenset[str] = frozenset()
    flavors: tuple[str, ...] = ()  # The flavors that it may use, best first. Empty means any node.
    # The number of the rules by which its manifests are read, so that an agent finds the pod sets that were
    # booked. The server sets the lowest number that gives them. The first release's rules are 0.
    manifest_rules: int = 0
    # A node label whose value all pods share if room allows. Otherwise they share the next level up.
    prefer_domain: str = ""
    after: tuple[Dependency, ...] = ()  # It waits until all of these are met.
    matrix: Matrix | None = None  # Like `copies`, but each copy has its own variables.
    max_running: int | None = None  # The most of its copies that run at a time.
    secrets: tuple[str, ...] = ()  # The names of its owner's secrets, which each pod gets as variables.
    notify: tuple[Notify, ...] = ()
    interactive: bool = False  # Its pods only wait, and its client runs the command through a tunnel.
    # The folder that each pod starts in. The client sends it, and puts the id that it is stored under here.
    upload: str = ""
    outputs: tuple[str, ...] = ()  # Paths in that folder, which are saved and given back to the next attempt.
    save_timeout: Seconds | None = None  # How long saving may take. The server fills it in, given `outputs`.
    origin: Origin | None = None  # The object that it was adopted from. Only the server sets it.

    @property
    def is_sweep(self) -> bool:
        return self.copies is not None or self.matrix is not None

    @property
    def job_count(self) -> int:
        """How many jobs this spec creates."""
        return self.matrix.size if self.matrix else self.copies or 1

    @property
    def names_queue(self) -> bool:
        return self.queue is not _UNNAMED_QUEUE

    @property
    def has_files(self) -> bool:
        """Whether each pod works in a private folder."""
        return bool(self.upload or self.outputs)

    def with_priority(self, priority: int) -> JobSpec:
        """A copy with this priority. It has no priority class, which would override the priority."""
        return replace(self, priority=priority, priority_class="")

    def job_names(self) -> list[str]:
        """The name of each job that this spec creates, in the order of their copy numbers."""
        return [f"{self.name}-{n}" for n in range(self.job_count)] if self.is_sweep else [self.name]

    def job_labels(self) -> Mapping[str, str]:
        return {**self.labels, SWEEP_LABEL: self.name} if self.is_sweep else self.labels

    def gang(self) -> Gang:
        return self.terms().gang

    def terms(self) -> Terms:
        """The part that scheduling reads. Like jobs mostly get the same object, which is quick to compare."""
        return _shared_terms(tuple(map(_set_values, self.pod_sets)), _job_values(self), self._backend())

    def why_not_local(self) -> str:
        """Why a local cluster cannot run this job, or empty if it can."""
        if self.manifests:
            return "a local cluster takes no Kubernetes manifests"
        if field := self._kubernetes_only_field():
            return f"a local cluster cannot honour {field}"
        for index, pods in enumerate(self.pod_sets):
            if not pods.command:
                return f"a local cluster needs podSets[{index}].command"
        return ""

    def why_kubernetes(self) -> str:
        """Why this job can run only on Kubernetes, or empty if that is not so."""
        return self.why_not_local() if self._backend() is Backend.KUBERNETES else ""

    def _kubernetes_only_field(self) -> str:
        for index, pods in enumerate(self.pod_sets):
            if pods.template and (field := next(kubernetes_only_fields(pods.template), "")):
                return f"podSets[{index}].template.{field}"
        return ""

    def _backend(self) -> Backend | None:
        """The only backend that can run this job, or None if both are alike.

        Kubernetes needs an image, and a local cluster needs a command. A job with neither fails on both.
        """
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
