"""What the dispatcher keeps about a node besides its agent's report: cordons, and how its jobs have ended."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import takewhile

from dispatcher.model.nodes import Node
from dispatcher.model.resources import GPU, SHARED_GPU, Amounts

FEWEST_FAILURES = 3  # Fewer say nothing about a node.


@dataclass(frozen=True, slots=True)
class Cordon:
    """An admin's order to give a node, or one of its GPUs, no more pods."""

    actor: str
    reason: str = ""
    gpu: str = ""  # The GPU's index. Empty means the whole node.
    drain_at: float | None = None  # The time at which jobs that are still there are requeued.
    drain_ordered: bool = False


@dataclass(frozen=True, slots=True)
class Result:
    """An attempt that succeeded on a node, or whose failure began there."""

    sweep: str
    failed: bool = False
    began: float = 0
    ended: float = 0
    job: str = ""
    gpus: tuple[str, ...] = ()  # Those of the pod that failed, if they are known.


@dataclass(frozen=True, slots=True)
class Exclusion:
    """Keeps the rest of one sweep off a node."""

    until: float | None  # None once it has ended.
    confirmed: bool = False  # The sweep has run well elsewhere. Otherwise it waits to see whether it does.
    count: int = 0  # How often the sweep was excluded there because the node was suspect.


@dataclass(frozen=True, slots=True)
class Quarantine:
    until: float
    sweep: str  # The sweep whose failure caused it. Empty if it failed many people's jobs.
    owner: str  # The owner of the job that failed last.
    message: str


@dataclass(frozen=True, slots=True)
class NodeRecord:
    cordons: tuple[Cordon, ...] = ()
    results: tuple[Result, ...] = ()  # The latest few, oldest first. The first is a failure.
    judged: int = 0  # How many of those have already counted against the node.
    exclusions: Mapping[str, Exclusion] = field(default_factory=dict)  # By sweep.
    quarantine: Quarantine | None = None
    quarantines: int = 0  # How many it has had since it last had no failure among its results.

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.failed]

    @property
    def latest_failures(self) -> list[Result]:
        """The failures since its last success, newest first."""
        return list(takewhile(lambda result: result.failed, reversed(self.results)))

    @property
    def is_failing(self) -> bool:
        return len(self.latest_failures) >= FEWEST_FAILURES


@dataclass(frozen=True, slots=True)
class SweepTally:
    """How a sweep's attempts have ended since its first failure."""

    failed: int = 0
    succeeded: int = 0


class NodeState(StrEnum):
    """Whether a node takes jobs. Of several states that apply, it has the first."""

    CORDONED = "cordoned"
    QUARANTINED = "quarantined"
    SILENT = "silent"  # It has an agent of its own, which is not connected.
    UNAVAILABLE = "unavailable"  # Its agent reports it unusable, or its cluster is cordoned or not connected.
    READY = "ready"


@dataclass(frozen=True, slots=True)
class NodeStatus:
    cluster: str
    name: str
    state: str  # A value of `NodeState`.
    message: str = ""  # Why it takes no jobs, or only some.
    flavor: str = ""
    capacity: Amounts = field(default_factory=dict)  # Allocatable, less other owners' use and cordoned GPUs.
    available: Amounts = field(default_factory=dict)  # What a job could take now. Zeros are listed too.
    jobs: tuple[str, ...] = ()  # The ids of the jobs that hold room there.
    jobs_to_drain: tuple[str, ...] = ()  # Those of them that are on what is cordoned.
    cordoned_gpus: tuple[str, ...] = ()
    quarantined_until: float | None = None
    drain_ordered: bool = False  # Whether the whole node was cordoned by a drain.
    # By resource, how its local agent holds pods to their requests. Empty without `--enforce`.
    enforcement: Mapping[str, str] = field(default_factory=dict)
    address: str = ""  # Where other machines reach it, if it has an agent of its own.
    silent_since: float | None = None  # Since when that agent has not been heard from.

    @property
    def shown_state(self) -> str:
        """Its state, with a cordoned node told apart from one that is draining or drained."""
        return closure_text(True, len(self.jobs_to_drain)) if self.drain_ordered else self.state


def closure_text(drain_ordered: bool, jobs_left: int) -> str:
    return "cordoned" if not drain_ordered else "draining" if jobs_left else "drained"


def less_cordons(node: Node, cordons: Iterable[Cordon]) -> Node:
    """The node as jobs may use it. A cordoned GPU counts as if another owner used it."""
    gpus = [cordon.gpu for cordon in cordons]
    shares = node.gpu_shares if any(gpus) else {}
    closed = {
        GPU: sum(bool(gpu) and gpu not in shares for gpu in gpus),
        SHARED_GPU: sum(shares.get(gpu, 0) for gpu in gpus),
    }
    return replace(node, usable=node.usable and all(gpus), used=node.used + closed)
