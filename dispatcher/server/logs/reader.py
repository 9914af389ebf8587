"""Reads a job's logs for one caller, attempt by attempt.

A cursor records what the caller has been sent, and each source is asked only for what follows it. So
nothing is repeated when the agent is asked again, or when the stored tail takes over from the agent.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace

from dispatcher.api.errors import Unavailable
from dispatcher.model.agents import AgentId
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Conflict, NotFound
from dispatcher.model.jobs import Attempt
from dispatcher.model.logs import (
    MAX_TAIL_BYTES,
    MAX_TAIL_LINES,
    MAX_TAILS,
    LogChunk,
    LogCursor,
    LogQuery,
    LogRequest,
    Tail,
    is_chosen,
    natural_order,
    split_lines,
)
from dispatcher.model.states import AttemptState
from dispatcher.server.agents.registry import AgentRegistry
from dispatcher.server.files.whole_logs import WholeLogs
from dispatcher.server.leader.leader import Leader
from dispatcher.server.logs.machines import Interleaved, name_suffix, nodes_of
from dispatcher.server.logs.relay import LogRelay
from dispatcher.store.queries.jobs import job_details
from dispatcher.store.queries.log_tails import read_tails

_Chunks = AsyncGenerator[LogChunk, None]

_CONNECT_SECONDS = 3.0  # how long to wait for an agent that is connecting
_ANSWER_SECONDS = 10.0
_FIRST_RETRY_SECONDS = 0.02
_LONGEST_RETRY_SECONDS = 1.0
_OVER = (AttemptState.ENDED, AttemptState.ABANDONED)
_WHAT_IS_KEPT = (
    f"the last {MAX_TAIL_LINES} lines or {MAX_TAIL_BYTES // 2**10} KiB of at most {MAX_TAILS} pods, "
    "failed ones first"
)


class LogReader:
    def __init__(
        self,
        leader: Leader,
        agents: AgentRegistry,
        relay: LogRelay,
        whole_logs: WholeLogs,
        job_id: str,
        query: LogQuery,
        node: str = "",
    ) -> None:
        """Where each node has its own agent, the caller's reader makes one with `node` for each machine."""
        self.job_id = job_id
        self._node = node
        self._of_nodes: dict[str, LogReader] = {}
        self._leader = leader
        self._read = leader.storage.read
        self._agents = agents
        self._relay = relay
        self._whole_logs = whole_logs
        self._query = query
        self._tail = query.tail
        after = query.after or LogCursor()
        self._cursor = LogCursor(after.attempt, dict(after.positions))
        self._wake = asyncio.Event()
        self._stale = True
        # Whether the agent's last answer held the whole log. None means that it broke off or never came.
        self._whole: bool | None = None

    def mark_stale(self) -> None:
        """Notes that the job has changed, so that it is read from the database again."""
        self._stale = True
        self._wake.set()
        for reader in self._of_nodes.values():
            reader.mark_stale()

    async def chunks(self) -> _Chunks:
        query = self._query
        await self._refresh()
        number = self._first_attempt()
        if not self._attempts:
            self._tail = None  # the job has not started, so all of its output will be new
        while attempt := await self._attempt(number):
            empty = True
            of_attempt = self._of_machines if self._has_machines(attempt) else self._of_attempt
            async with aclosing(of_attempt(attempt)) as chunks:
                async for chunk in chunks:
                    empty = False
                    self._cursor.advance(chunk)
                    yield chunk
            if empty and not (query.follow or query.after or query.tail == 0):
                yield LogChunk(attempt.number, note=_no_output(attempt, query.pod))
            if query.attempt or not query.follow:
                return
            number, self._tail = attempt.number + 1, None
        if not (self._attempts or query.follow):
            yield LogChunk(0, note=f"the job {'never started' if self._final else 'has not started'}")

    async def _refresh(self) -> None:
        if self._stale:
            self._stale = False
            job, self._spec, attempts = await self._read(job_details, self.job_id)
            self._final = job.state.final
            self._attempts = {a.number: a for a in attempts if a.state is not AttemptState.CLAIMING}

    def _first_attempt(self) -> int:
        query, last = self._query, max(self._attempts, default=0)
        if query.attempt and query.attempt not in self._attempts:
            had = f"its last is {last}" if last else "it has not started"
            raise NotFound(f"the job {self.job_id} has no attempt {query.attempt}; {had}")
        if query.pod:
            self._check_pod(query.pod.partition("/")[0])
        return query.attempt or self._cursor.attempt or last

    def _check_pod(self, pod: str) -> None:
        counts = {pods.name: pods.count for pods in self._spec.gang().sets}
        name = pod.rpartition("-")[0]
        if pod not in (f"{name}-{index}" for index in range(counts.get(name, 0))):
            ranges = [f"{s}-0 to {s}-{n - 1}" if n > 1 else f"{s}-0" for s, n in counts.items()]
            raise NotFound(f"the job {self.job_id} has no pod {quoted(pod)}; it has {', '.join(ranges)}")

    async def _attempt(self, number: int) -> Attempt | None:
        """The first attempt with at least this number. With `follow`, waits for one until the job ends."""
        while True:
            self._wake.clear()
            await self._refresh()
            if later := [each for each in self._attempts if each >= number]:
                return self._attempts[min(later)]
            if self._final or not self._query.follow:
                return None
            await self._wake.wait()

    async def _of_machines(self, attempt: Attempt) -> _Chunks:
        if not self._query.follow:
            nodes = nodes_of(attempt, self._query.pod)
            for node in nodes:
                try:
                    async with aclosing(self._of_machine(attempt, node)) as chunks:
                        async for chunk in chunks:
                            yield chunk
                except Conflict as unreachable:
                    if len(nodes) == 1:
                        raise
                    yield LogChunk(attempt.number, note=str(unreachable))
            return
        async with aclosing(Interleaved(self._wake)) as machines:
            listed = None
            while True:
                self._wake.clear()
                await self._refresh()
                if listed is not self._attempts[attempt.number]:  # An elastic gang may have grown.
                    listed = self._attempts[attempt.number]
                    for node in nodes_of(listed, self._query.pod):
                        if node not in machines:
                            machines.add(node, self._of_machine(listed, node))
                if next_chunk := machines.take():
                    yield next_chunk
                elif machines.ended and self._is_over(attempt):
                    return
                else:
                    await self._wake.wait()

    async def _of_machine(self, attempt: Attempt, node: str) -> _Chunks:
        suffix = name_suffix(attempt, node)
        positions = {
            log.removesuffix(suffix): at
            for log, at in self._positions(attempt).items()
            if log.endswith(suffix)
        }
        pod, after = self._query.pod.partition("/")[0], LogCursor(attempt.number, positions)
        query = replace(self._query, pod=pod, tail=self._tail, after=after)
        reader = self._of_nodes[node] = LogReader(
            self._leader, self._agents, self._relay, self._whole_logs, self.job_id, query, node
        )
        await reader._refresh()
        async with aclosing(reader._of_attempt(attempt)) as chunks:
            async for chunk in chunks:
                reader._cursor.advance(chunk)
                yield replace(chunk, pod=chunk.pod + suffix) if chunk.pod else chunk

    async def _of_attempt(self, attempt: Attempt) -> _Chunks:
        delay, told = _FIRST_RETRY_SECONDS, False
        while True:
            follow = self._query.follow and not self._is_over(attempt)
            async with aclosing(self._from_agent(attempt, follow)) as chunks:
                async for chunk in chunks:
                    yield chunk
            if self._whole or not follow:
                break
            # Ask again, because the agent is unreachable, has not yet heard of the attempt, or is just ending
            # it.
            unreachable = self._whole is None and not self._agents.is_connected(self._agent(attempt))
            if unreachable and not told and not self._is_over(attempt):
                told = True
                yield LogChunk(attempt.number, note=f"{self._unreachable(attempt)}; waiting for it")
            self._wake.clear()
            await self._wait(0 if self._stale else delay)
            await self._refresh()
            delay = min(2 * delay, _LONGEST_RETRY_SECONDS)
        if not self._whole:
            async with aclosing(self._from_store(self._attempts[attempt.number])) as chunks:
                async for chunk in chunks:
                    yield chunk
        while self._query.follow and not self._is_over(attempt):
            await self._wait(0 if self._stale else None)
            self._wake.clear()
            await self._refresh()

    async def _from_agent(self, attempt: Attempt, follow: bool) -> _Chunks:
        self._whole = None
        agent = self._agent(attempt)
        expected = self._query.follow or self._agents.is_connected(agent)
        patience = max(_CONNECT_SECONDS if expected else 0, self._awaited_for(agent))
        if not await self._relay.wait_for_agent(agent, patience):
            return
        request = LogRequest(
            attempt=attempt.id,
            pod=self._query.pod,
            tail=self._tail,
            follow=follow,
            after=self._positions(attempt),
            tail_bytes=self._query.tail_bytes,
        )
        loop = asyncio.get_running_loop()
        answer_by = loop.time() + _ANSWER_SECONDS
        with self._relay.start_transfer(agent, request, self._wake) as transfer:
            while True:
                self._wake.clear()
                if follow and self._stale:
                    await self._refresh()
                    if self._attempts[attempt.number].state is AttemptState.ABANDONED:
                        return  # an abandoned attempt's pods may never end
                if output := transfer.take():
                    yield LogChunk(
                        attempt.number,
                        pod=output.pod,
                        data=output.data,
                        position=output.position,
                        note=output.note,
                    )
                elif transfer.ended or (not transfer.stream and loop.time() >= answer_by):
                    break
                else:
                    await self._wait(None if transfer.stream else answer_by - loop.time())
        self._whole = transfer.whole

    def _awaited_for(self, agent: AgentId) -> float:
        """The seconds that a new leader still gives an agent which was connected to the last one."""
        if not self._leader.healthy:
            return 0
        with self._leader.reading() as leading:
            state = leading.engine.state
            cluster = state.clusters.get(agent.cluster)
            if cluster and cluster.is_redialling(agent.node) and state.awaited_until is not None:
                return state.awaited_until - self._leader.clock.now()
        return 0

    async def _from_store(self, attempt: Attempt) -> _Chunks:
        """Yields the whole logs that the file store has, and then whatever the tails add to them."""
        kept: dict[str, int] = {}
        try:
            query = replace(self._query, tail=self._tail)
            suffix = self._node and f"/{self._node}"  # as a machine's agent names the logs that it stores
            ends = await self._whole_logs.ends(attempt, query.pod)
            kept = {log.removesuffix(suffix): end for log, end in ends.items() if log.endswith(suffix)}
            after = {log + suffix: position for log, position in self._positions(attempt).items()}
            logs = [log + suffix for log in kept]
            async with aclosing(self._whole_logs.read(attempt, logs, query, after)) as chunks:
                async for chunk in chunks:
                    yield replace(chunk, pod=chunk.pod.removesuffix(suffix))
        except (Conflict, Unavailable) as refusal:
            kept = {}
            yield LogChunk(attempt.number, note=str(refusal))
        for chunk in await self._from_tails(attempt, kept):
            yield chunk

    async def _from_tails(self, attempt: Attempt, kept: dict[str, int]) -> list[LogChunk]:
        number, query, positions = attempt.number, self._query, kept | self._positions(attempt)
        stored = await self._read(read_tails, attempt.id)
        if self._node:
            node_of = {pod.name: pod.node for pod in attempt.pods}
            stored = [tail for tail in stored if node_of.get(tail.pod) == self._node]
        tails = sorted((t for t in stored if is_chosen(t.pod, query.pod)), key=lambda t: natural_order(t.pod))
        unreachable = self._whole is None
        if kept and not tails:
            return []
        if unreachable and not tails:
            problem = f"{self._unreachable(attempt)}, and no tail of attempt {number} is stored"
            if query.follow:
                return [LogChunk(number, note=problem)]
            listing = (
                "`dispatcher nodes` no longer shows it silent"
                if self._node
                else "`dispatcher clusters` shows it connected"
            )
            raise Conflict(f"{problem}; try again when {listing}")
        if not tails:
            if attempt.state not in _OVER:
                return []
            rule = f"; only this is kept: {_WHAT_IS_KEPT}" if len(attempt.pods) > MAX_TAILS else ""
            note = f"the pods are gone, and no output{_of(query.pod)} was stored for attempt {number}{rule}"
            return [LogChunk(number, note=note)]
        chunks = [chunk for tail in tails if (chunk := self._rest(number, tail, positions.get(tail.pod)))]
        gap = any(tail.cut and positions.get(tail.pod, 0) < tail.ends[0] for tail in tails)
        if not gap and (kept or query.pod or len(attempt.pods) <= MAX_TAILS):
            return chunks
        cause = (
            self._unreachable(attempt)
            if unreachable
            else f"its cluster no longer has the logs of attempt {number}"
        )
        return [LogChunk(number, note=f"{cause}, so this is the stored tail: {_WHAT_IS_KEPT}"), *chunks]

    def _rest(self, number: int, tail: Tail, after: int | None) -> LogChunk | None:
        """The part of a stored tail that the caller has not been sent."""
        lines = split_lines(tail.data)
        if after is not None:
            lines = tail.lines_after(after)
        elif self._tail is not None:
            lines = lines[max(0, len(lines) - self._tail) :]
        return LogChunk(number, pod=tail.pod, data=b"".join(lines), position=tail.ends[-1]) if lines else None

    def _has_machines(self, attempt: Attempt) -> bool:
        return bool(attempt.parts.by_node) or self._agents.has_machines(attempt.cluster)

    def _agent(self, attempt: Attempt) -> AgentId:
        return AgentId(attempt.cluster, self._node)

    def _unreachable(self, attempt: Attempt) -> str:
        return f"the agent of {self._agent(attempt)} cannot be reached"

    def _is_over(self, attempt: Attempt) -> bool:
        return self._attempts[attempt.number].state in _OVER

    def _positions(self, attempt: Attempt) -> dict[str, int]:
        return dict(self._cursor.positions) if self._cursor.attempt == attempt.number else {}

    async def _wait(self, timeout_seconds: float | None) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                await self._wake.wait()


def _no_output(attempt: Attempt, pod: str) -> str:
    return f"attempt {attempt.number} has no output{_of(pod)}{'' if attempt.state in _OVER else ' yet'}"


def _of(pod: str) -> str:
    return f" of {quoted(pod)}" if pod else ""
