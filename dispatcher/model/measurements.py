"""What pods really use, as agents measure it. A figure that is None or absent was not measured."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from dispatcher.model.resources import CPU, GPU, MEMORY, Amounts

MAX_IN_REPORT = 500  # The most samples, and the most failed GPUs, in one call.
MAX_SAMPLE_SECONDS = 600


@dataclass(frozen=True, slots=True)
class GpuUse:
    index: str
    utilization: int | None = None  # A percentage of the time.
    memory: int | None = None
    shared: bool = False  # The figures are the whole GPU's, which other pods may use too.


@dataclass(frozen=True, slots=True)
class PodSample:
    attempt: str
    serial: int
    seconds: float  # The time since the pod's last sample or its start, for which this one stands.
    cpu: int | None = None
    memory: int | None = None
    gpus: tuple[GpuUse, ...] = ()

    def used(self) -> dict[str, float]:
        """In the units of requests. The work of a shared GPU is left out, since it may be anyone's."""
        whole = [gpu.utilization for gpu in self.gpus if not gpu.shared]
        gpus = sum(filter(None, whole)) / 100 if whole and None not in whole else None
        amounts = {CPU: self.cpu, MEMORY: self.memory, GPU: gpus}
        return {name: amount for name, amount in amounts.items() if amount is not None}

    @property
    def idle(self) -> bool:
        """Whether it has GPUs, and each was measured as doing nothing."""
        return bool(self.gpus) and all(gpu.utilization == 0 for gpu in self.gpus)


@dataclass(frozen=True, slots=True)
class FailedGpu:
    node: str
    index: str
    reason: str


@dataclass(frozen=True, slots=True)
class Measurements:
    pods: tuple[PodSample, ...] = ()
    failed_gpus: tuple[FailedGpu, ...] = ()


@dataclass(frozen=True, slots=True)
class PodUse:
    """One running pod's use, beside its requests."""

    job: str
    job_name: str
    queue: str
    user: str
    cluster: str
    node: str
    pod: str
    requests: Amounts = field(default_factory=dict)
    used: Mapping[str, float] = field(default_factory=dict)
    gpus: tuple[GpuUse, ...] = ()
    idle_seconds: float | None = None  # For how long all its GPUs have been measured as idle, if they are.


@dataclass(frozen=True, slots=True)
class UseTotal:
    """The samples of an attempt's pods on one flavor, added up over at most an hour."""

    attempt: str
    flavor: str
    began: float
    ended: float
    used: Mapping[str, float]  # Amounts times seconds.
    requested: Mapping[str, float]  # The same of the pods' requests, for the seconds that were measured.
    peak_memory: int = 0  # The most in one sample of one pod.

    def part_in(self, since: float, until: float) -> float:
        """The fraction of it that falls in a period, taking its use as even."""
        return max(0, min(self.ended, until) - max(self.began, since)) / (self.ended - self.began)
