"""Opens tunnels for callers: it checks who asks, finds the pod and its agent, and audits the use first."""

from __future__ import annotations

import asyncio
import secrets
import shlex
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import ExitStack, aclosing, contextmanager, suppress
from dataclasses import dataclass

from dispatcher.api.errors import LimitReached
from dispatcher.api.tunnels import COMMANDS
from dispatcher.api.v1 import tunnels_pb2 as pb
from dispatcher.api.v1.tunnels_pb2 import TunnelFrame
from dispatcher.model.checks import check_range, check_text
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.errors import Conflict, NotFound
from dispatcher.model.logs import MAX_LOG_NAME_BYTES
from dispatcher.model.tunnels import MAX_PORT, MAX_TUNNELS, MAX_TUNNELS_OF_OWNER, TunnelRequest, check_command
from dispatcher.server.agents.registry import AgentRegistry
from dispatcher.server.agents.requests import RequestQueue
from dispatcher.server.auth.access import Caller
from dispatcher.server.jobs.selections import find_job
from dispatcher.server.leader.decision_log import log_decision
from dispatcher.server.leader.leader import Leader
from dispatcher.server.rpc.calls import current_stream
from dispatcher.server.tunnels.interactive import InteractiveJobs
from dispatcher.server.tunnels.pods import PodWatches, WatchedPod
from dispatcher.server.tunnels.relay import RelayedTunnel, TunnelRelay
from dispatcher.store.queries.audit import add_decisions
from dispatcher.store.queries.jobs import jobs_with_owners, pruned

_CONNECT_SECONDS = 3.0  # how long to wait for an agent that is connecting
_REPORT_SECONDS = 3.0  # how long to wait for an agent to report why a pod has ended
_AUDITED_CHARACTERS = 2_000
_KILLED = 137  # the exit code for SIGKILL

_Frames = AsyncGenerator[TunnelFrame, None]


@dataclass(frozen=True, slots=True)
class _Forward:
    owner: str
    pod: WatchedPod
    port: int


class JobTunnels:
    def __init__(self, leader: Leader, agents: AgentRegistry) -> None:
        self.relay = TunnelRelay()
        self.interactive = InteractiveJobs(leader)
        self._leader = leader
        self._pods = PodWatches(leader, agents)
        self._agents = agents
        self._forwards: dict[str, _Forward] = {}  # by id
        self._open: Counter[str] = Counter()  # by owner

    async def exec(
        self, caller: Caller, asked: pb.ExecRequest, incoming: AsyncIterator[TunnelFrame]
    ) -> _Frames:
        command = COMMANDS.from_proto(asked.command)
        check_command(command)
        job_id = await self._own_job(caller, asked.job, asked.pod)
        with self._counted(caller), self._pods.watch(job_id) as pod, ExitStack() as stack:
            if asked.main:
                stack.enter_context(self.interactive.attend(job_id))
                yield TunnelFrame(waiting=True)
            await pod.choose(asked.pod, wait_in_queue=asked.main)
            await self._agent_of(pod)
            if asked.main:
                stack.enter_context(self.interactive.running_command(job_id, caller.name))
            await self._audit(caller, DecisionKind.EXEC, pod, shlex.join(command.words))
            async with aclosing(self._relay(pod, TunnelRequest(command=command), incoming)) as frames:
                async for frame in frames:
                    # Kubernetes does not say whether it was the pod's end that killed the command.
                    if frame.exit_code == _KILLED and await _has_stopped(pod):
                        raise Conflict(pod.ending)
                    if asked.main and frame.HasField("exit_code"):
                        self.interactive.end(job_id, frame.exit_code, caller.name)
                        await self._leader.committed()
                    yield frame

    async def forward(
        self, caller: Caller, asked: pb.ForwardPortRequest
    ) -> AsyncGenerator[pb.ForwardPortResponse, None]:
        check_range("port", asked.port, 1, MAX_PORT)
        job_id = await self._own_job(caller, asked.job, asked.pod)
        with self._counted(caller), self._pods.watch(job_id) as pod:
            await pod.choose(asked.pod)
            await self._agent_of(pod)
            await self._audit(caller, DecisionKind.PORT_FORWARD, pod, f"port {asked.port}")
            id = secrets.token_hex(16)
            self._forwards[id] = _Forward(caller.owner, pod, asked.port)
            try:
                yield pb.ForwardPortResponse(id=id, chosen=pb.ChosenPod(job=job_id, pod=pod.name))
                await pod.gone.wait()
                raise Conflict(pod.ending)
            finally:
                del self._forwards[id]

    async def connect(self, caller: Caller, id: str, incoming: AsyncIterator[TunnelFrame]) -> _Frames:
        """One connection to a forwarded port. It needs no SQL, since a browser opens dozens."""
        forward = self._forwards.get(id)
        if forward is None or forward.owner != caller.owner:
            raise NotFound("the port is no longer being forwarded")
        with self._counted(caller):
            async with aclosing(
                self._relay(forward.pod, TunnelRequest(port=forward.port), incoming)
            ) as frames:
                async for frame in frames:
                    yield frame

    async def _relay(
        self, pod: WatchedPod, request: TunnelRequest, incoming: AsyncIterator[TunnelFrame]
    ) -> _Frames:
        async with self.relay.open(await self._agent_of(pod), pod, request) as tunnel:
            yield tunnel.opened
            try:
                async with aclosing(tunnel.for_caller(incoming, current_stream())) as frames:
                    async for frame in frames:
                        yield frame
            except Conflict:
                if request.command and await _has_stopped(pod):
                    raise Conflict(pod.ending) from None
                raise

    async def _own_job(self, caller: Caller, job: str, pod: str) -> str:
        check_text("pod", pod, MAX_LOG_NAME_BYTES)
        job_id = await find_job(self._leader, caller, job)
        for found, owner in await self._leader.storage.read(jobs_with_owners, [job_id]):
            caller.check_may_enter(found, owner)
            return job_id
        raise pruned(job_id)

    async def _agent_of(self, pod: WatchedPod) -> RequestQueue[RelayedTunnel]:
        agent = pod.agent
        if await self.relay.wait_for_agent(agent, _CONNECT_SECONDS):
            return self.relay.of(agent)
        if self._agents.is_connected(agent):
            raise Conflict(
                f"the agent of {agent} offers neither exec nor port-forward; "
                "it is of an earlier release, or was started with --no-exec"
            )
        raise Conflict(f"the agent of {agent} cannot be reached; try again when it is connected")

    async def _audit(self, caller: Caller, kind: DecisionKind, pod: WatchedPod, what: str) -> None:
        """Commits on its own, so that it neither waits for a scheduling cycle nor causes one."""
        if len(what) > _AUDITED_CHARACTERS:
            what = f"{what[:_AUDITED_CHARACTERS]}… ({len(what):,} characters)"
        decision = Decision(
            self._leader.clock.now(),
            kind,
            actor=caller.name,
            job=pod.job_id,
            attempt=pod.attempt.id,
            queue=pod.job.queue,
            cluster=pod.attempt.cluster,
            message=f"{'/'.join(filter(None, (pod.name, pod.container)))}: {what}",
        )
        await self._leader.write(lambda connection: add_decisions(connection, [decision]))
        log_decision(decision)

    @contextmanager
    def _counted(self, caller: Caller) -> Iterator[None]:
        if self._open[caller.owner] >= MAX_TUNNELS_OF_OWNER:
            raise LimitReached(
                f"{caller.name!r} has {MAX_TUNNELS_OF_OWNER} commands and connections open, the limit"
            )
        if self._open.total() >= MAX_TUNNELS:
            raise LimitReached(f"{MAX_TUNNELS:,} commands and connections are open, the limit; try later")
        self._open[caller.owner] += 1
        try:
            yield
        finally:
            self._open -= Counter([caller.owner])


async def _has_stopped(pod: WatchedPod) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(pod.stopping.wait(), _REPORT_SECONDS)
    return pod.stopping.is_set()
