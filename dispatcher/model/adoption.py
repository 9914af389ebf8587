"""Adoption: queueing a workload that was created in a cluster, as with kubectl, and not submitted."""

from __future__ import annotations

from dataclasses import dataclass

from dispatcher.model.states import JobState


@dataclass(frozen=True, slots=True)
class Origin:
    """The Kubernetes object that a job was adopted from."""

    cluster: str
    group: str  # It has no version, since the version that a cluster prefers may change.
    kind: str
    namespace: str
    name: str
    uid: str

    @property
    def runs_in_place(self) -> bool:
        """A plain pod runs itself. Any other workload stays held, and a copy of it runs."""
        return (self.group, self.kind) == ("", "Pod")

    @property
    def title(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    @property
    def key(self) -> str:
        """The key of the job's submission, which makes it happen only once. It is stored."""
        return "/".join((self.cluster, self.group, self.kind, self.namespace, self.name, self.uid))

    @classmethod
    def from_key(cls, key: str) -> Origin:
        cluster, group, kind, namespace, name, uid = key.split("/")
        return cls(cluster=cluster, group=group, kind=kind, namespace=namespace, name=name, uid=uid)


@dataclass(frozen=True, slots=True)
class RoleCounts:
    """What the status of a workload's copy counts for one role: its pods or, in a JobSet, its Jobs."""

    role: str = ""  # It is empty for a Job.
    active: int = 0
    ready: int = 0
    succeeded: int = 0
    failed: int = 0


@dataclass(frozen=True, slots=True)
class AdoptedJob:
    """What an agent is told of a job, to show it in the job's origin."""

    origin: Origin
    id: str
    state: JobState
    reason: str = ""
    message: str = ""
    cluster: str = ""
    counts: tuple[RoleCounts, ...] = ()  # As its copy last reported them, if they are known.
