"""Takes agents' measurements, cordons the GPUs that have failed, and stops the jobs whose GPUs are idle."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from dispatcher.model.decisions import SYSTEM
from dispatcher.model.errors import Conflict, Invalid, NotFound
from dispatcher.model.jobs import Attempt
from dispatcher.model.measurements import FailedGpu, Measurements, PodSample
from dispatcher.model.node_records import Cordon
from dispatcher.model.states import AttemptState
from dispatcher.model.wording import duration_text
from dispatcher.server.leader.leader import Leader
from dispatcher.server.measurements.latest import LatestSamples, running_pods
from dispatcher.server.measurements.totals import UseTotals


class UseMonitor:
    def __init__(self, leader: Leader) -> None:
        self.latest = LatestSamples()
        self.totals = UseTotals(leader)
        self._leader = leader
        leader.on_commit.append(self.latest.forget_ended)
        leader.on_reset.append(lambda _: self.latest.clear())

    def take(self, cluster: str, measured: Measurements) -> None:
        by_attempt: defaultdict[str, dict[int, PodSample]] = defaultdict(dict)
        for sample in measured.pods:
            by_attempt[sample.attempt][sample.serial] = sample
        for attempt_id, samples in by_attempt.items():
            with self._leader.reading() as state:
                attempt = state.engine.attempt(attempt_id)
                job = state.engine.job(attempt.job) if attempt else None
            if attempt and job and attempt.cluster == cluster:
                self._add(attempt, job.queue, samples)
        self._cordon(cluster, measured.failed_gpus)

    def _add(self, attempt: Attempt, queue: str, samples: dict[int, PodSample]) -> None:
        now = self._leader.clock.now()
        for pod, requests in running_pods(attempt):
            if sample := samples.get(pod.serial):
                self.latest.put(sample, queue, requests, now)
                self.totals.add(sample, pod.flavor, requests, now)
        if attempt.state is AttemptState.RUNNING and (found := self._idle_limit(queue)):
            limit, owner = found
            if self.latest.idle_seconds(attempt, now) >= limit:
                message = f"its GPUs were idle for {duration_text(limit)}, the idleLimit of the queue {owner}"
                with self._leader.changing() as state:
                    state.engine.stop_idle(attempt.id, message, now)

    def _idle_limit(self, name: str) -> tuple[float, str] | None:
        """Returns the shortest limit of the queue and those above it, and whose it is."""
        queues, limits = self._leader.catalog.queues, []
        while queue := queues.get(name):
            if queue.idle_limit is not None:
                limits.append((queue.idle_limit, queue.name))
            name = queue.parent
        return min(limits, default=None)

    def _cordon(self, cluster: str, failed_gpus: Sequence[FailedGpu]) -> None:
        for failed in failed_gpus:
            with self._leader.reading() as state:
                cordons = state.engine.state.node_records[cluster, failed.node].cordons
            if all(cordon.gpu != failed.index for cordon in cordons):
                order = Cordon(SYSTEM, " ".join(failed.reason.split()), gpu=failed.index)
                # The node may not have been reported yet. The agent repeats a failure while it lasts.
                with suppress(NotFound, Conflict, Invalid), self._leader.changing() as state:
                    state.engine.cordon_node((cluster, failed.node), order, self._leader.clock.now())
