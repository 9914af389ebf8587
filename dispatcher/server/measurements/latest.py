"""The latest sample of each running pod."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from dispatcher.model.changes import Changes
from dispatcher.model.jobs import Attempt, Job, Pod
from dispatcher.model.measurements import GpuUse, PodSample, PodUse
from dispatcher.model.resources import GPU, PODS, SHARED_GPU, Resources
from dispatcher.model.states import PodState

# A sample is out of date once two more should have come, within these bounds.
_FRESH_SECONDS = (10, 60)


@dataclass(frozen=True, slots=True)
class Reading:
    sample: PodSample
    queue: str
    requests: Resources
    at: float
    idle_since: float | None  # Every sample since then has found its GPUs idle, with no gap between them.

    def is_fresh(self, now: float) -> bool:
        shortest, longest = _FRESH_SECONDS
        return now - self.at <= min(max(3 * self.sample.seconds, shortest), longest)


class LatestSamples:
    def __init__(self) -> None:
        self._readings: dict[str, dict[int, Reading]] = {}  # By attempt, and then by the pod's serial.

    def put(self, sample: PodSample, queue: str, requests: Resources, now: float) -> None:
        last = self._fresh(sample.attempt, sample.serial, now)
        idle_since = now if last is None or last.idle_since is None else last.idle_since
        reading = Reading(sample, queue, requests, now, idle_since if sample.idle else None)
        self._readings.setdefault(sample.attempt, {})[sample.serial] = reading

    def forget_ended(self, changes: Changes) -> None:
        for attempt in changes.attempts.values() if self._readings else ():
            if attempt.state.final:
                self._readings.pop(attempt.id, None)
            elif readings := self._readings.get(attempt.id):
                running = {pod.serial for pod, _ in running_pods(attempt)}
                self._readings[attempt.id] = {
                    serial: r for serial, r in readings.items() if serial in running
                }

    def clear(self) -> None:
        self._readings.clear()

    def all(self) -> list[Reading]:
        """Returns every reading, fresh or not, in a list that any thread may read."""
        return [reading for readings in self._readings.values() for reading in readings.values()]

    def idle_seconds(self, attempt: Attempt, now: float) -> float:
        """Returns for how long all of the attempt's GPUs were measured as idle together, which may be 0."""
        periods = []
        for pod, requests in running_pods(attempt):
            if GPU in requests or SHARED_GPU in requests:
                reading = self._fresh(attempt.id, pod.serial, now)
                if reading is None or reading.idle_since is None:
                    return 0
                periods.append((reading.idle_since, reading.at))
        return max(0, min(end for _, end in periods) - max(start for start, _ in periods)) if periods else 0

    def pod_uses(self, job: Job, attempt: Attempt, now: float) -> Iterator[PodUse]:
        for pod, requests in running_pods(attempt):
            reading = self._fresh(attempt.id, pod.serial, now)
            idle = reading.at - reading.idle_since if reading and reading.idle_since is not None else None
            yield PodUse(
                job=job.id,
                job_name=job.name,
                queue=job.queue,
                user=job.user,
                cluster=attempt.cluster,
                node=pod.node,
                pod=pod.name,
                requests={name: amount for name, amount in requests.items() if name != PODS},
                used=reading.sample.used() if reading else {},
                gpus=reading.sample.gpus if reading else tuple(map(GpuUse, pod.gpus)),
                idle_seconds=idle,
            )

    def _fresh(self, attempt: str, serial: int, now: float) -> Reading | None:
        reading = self._readings.get(attempt, {}).get(serial)
        return reading if reading and reading.is_fresh(now) else None


def running_pods(attempt: Attempt) -> Iterator[tuple[Pod, Resources]]:
    """Yields each pod that is booked and has not exited, with its requests."""
    requests = {pods.name: pods.shape.requests for pods in attempt.terms.gang.sets}
    for pod in attempt.pods:
        if pod.state is PodState.BOOKED and pod.exit_code is None:
            yield pod, requests[pod.set]
