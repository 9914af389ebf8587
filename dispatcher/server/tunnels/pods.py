"""Finds the running pod that a caller names, and follows it until it ends."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dispatcher.api.views import JobSummary
from dispatcher.model.agents import AgentId
from dispatcher.model.changes import Changes
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Conflict, NotFound
from dispatcher.model.jobs import Attempt, Pod
from dispatcher.model.states import AttemptState, JobState, PodState
from dispatcher.model.wording import joined
from dispatcher.server.agents.registry import AgentRegistry
from dispatcher.server.leader.leader import Leader
from dispatcher.store.queries.jobs import job_details

_STARTING_SECONDS = 60.0  # how long a caller waits for a job that has its room
_PODS_LISTED = 5


class WatchedPod:
    """A job and, after `choose`, one of its pods, as the last commit left them."""

    job: JobSummary
    attempt: Attempt
    serial: int
    name: str
    agent: AgentId
    container: str

    def __init__(self, leader: Leader, agents: AgentRegistry, job_id: str) -> None:
        self._agents = agents
        self.job_id = job_id
        self.stopping = asyncio.Event()  # the pod was told to stop, or has exited
        self.gone = asyncio.Event()
        self._read = leader.storage.read
        self._changed = asyncio.Event()
        self._chosen = False

    @property
    def ending(self) -> str:
        why = joined(self.attempt.reason, self.attempt.message or self.attempt.outcome)
        return joined(f"the pod {self.name} has ended", why)

    async def choose(self, wanted: str, *, wait_in_queue: bool = False) -> None:
        """Chooses the named pod, or else the running one of lowest rank. It waits while the job starts."""
        attempt = await self._running_attempt(wait_in_queue)
        name, _, self.container = wanted.partition("/")
        running = sorted(filter(_is_running, attempt.pods), key=lambda pod: pod.rank)
        pod = next((pod for pod in running if name in ("", pod.name)), None)
        if pod is None:
            names = ", ".join(pod.name for pod in running[:_PODS_LISTED]) or "none"
            more = " and more" * (len(running) > _PODS_LISTED)
            raise NotFound(f"the job {self.job_id} has no running pod {quoted(name)}; it has {names}{more}")
        self.attempt, self.serial, self.name = attempt, pod.serial, pod.name
        self.agent = self._agents.agent_of(attempt.cluster, pod.node)
        self._chosen = True

    async def _running_attempt(self, wait_in_queue: bool) -> Attempt:
        deadline = None if wait_in_queue else asyncio.get_running_loop().time() + _STARTING_SECONDS
        waiting = (JobState.PENDING, JobState.STARTING, JobState.STOPPING)
        while True:
            self._changed.clear()
            job, _, attempts = await self._read(job_details, self.job_id)
            self.job = job
            if self._changed.is_set():
                continue
            if job.state is JobState.RUNNING:
                return attempts[-1]
            if job.state is JobState.STARTING or (wait_in_queue and job.state in waiting):
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await self._changed.wait()
                    continue
            state = joined(f"the job {job.id} has no running pod, since it is {job.state}", job.message)
            raise Conflict(state if job.state.final else f"{state}; for more, run `dispatcher why {job.id}`")

    def note(self, changes: Changes) -> None:
        if not self._chosen:
            if self.job_id in changes.jobs:
                self._changed.set()
        elif attempt := changes.attempts.get(self.attempt.id):
            self.attempt = attempt
            pod = next((pod for pod in attempt.pods if pod.serial == self.serial), None)
            if pod is None or not _is_running(pod):
                self.stopping.set()
            if pod is None or pod.state is PodState.GONE or attempt.state is AttemptState.ABANDONED:
                self.gone.set()


def _is_running(pod: Pod) -> bool:
    return pod.state is PodState.BOOKED and pod.exit_code is None


class PodWatches:
    def __init__(self, leader: Leader, agents: AgentRegistry) -> None:
        self._leader = leader
        self._agents = agents
        self._watched: dict[WatchedPod, None] = {}
        leader.on_commit.append(self._on_commit)

    @contextmanager
    def watch(self, job_id: str) -> Iterator[WatchedPod]:
        pod = WatchedPod(self._leader, self._agents, job_id)
        self._watched[pod] = None
        try:
            yield pod
        finally:
            del self._watched[pod]

    def _on_commit(self, changes: Changes) -> None:
        for pod in self._watched:
            pod.note(changes)
