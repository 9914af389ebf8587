"""Sends pods' output to the dispatcher, on connections apart from the agent's stream."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import grpc

from agent.concurrency import in_own_thread, race
from agent.logs.source import LogSource
from agent.transfers import Transfers
from dispatcher.api.agent_logs import output_to_proto, request_from_proto, tails_to_proto
from dispatcher.api.connection import Endpoint
from dispatcher.api.files import LOG_SEGMENTS
from dispatcher.api.v1 import agent_logs_pb2 as pb
from dispatcher.api.v1.agent_logs_pb2_grpc import AgentLogServiceStub
from dispatcher.api.v1.files_pb2 import PutLogSegmentRequest
from dispatcher.model.agents import AgentId
from dispatcher.model.errors import Refusal
from dispatcher.model.logs import MAX_ATTEMPTS_IN_CALL, LogRequest, LogSegment, Output

if TYPE_CHECKING:
    from dispatcher.api.v1.agent_logs_pb2_grpc import AgentLogServiceAsyncStub

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_STORE_SECONDS = 60.0
_BYTES_IN_CALL = 2**20
_BYTES_AHEAD = 512 * 2**10
_READ_AT_ONCE = 500  # Limits how many attempts' tails are in memory, waiting to be sent.
_WHOLE_AT_ONCE = 8  # Likewise for the attempts whose whole logs are being sent.
_PERMANENT_ERRORS = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNIMPLEMENTED,
    grpc.StatusCode.INTERNAL,
)


class LogShipper:
    def __init__(self, agent: AgentId, source: LogSource, transfers: Transfers) -> None:
        self._transfers = transfers
        self._agent = agent
        self._source = source
        # The event is set once those tails are stored.
        self._unstored: dict[asyncio.Event, pb.AttemptTails] = {}
        self._tails_added = asyncio.Event()
        self._read_limit = asyncio.Semaphore(_READ_AT_ONCE)
        self._whole_limit = asyncio.Semaphore(_WHOLE_AT_ONCE)

    async def store_tails(self, attempt: str) -> None:
        """Returns once the dispatcher has stored the attempt's logs, however long it is unreachable."""
        async with self._read_limit:
            if tails := await self._source.tails(attempt):
                stored = asyncio.Event()
                self._unstored[stored] = tails_to_proto(attempt, tails)
                self._tails_added.set()
                await stored.wait()
        try:
            await self._store_whole(attempt)
        except (Refusal, OSError) as error:
            log.warning("only the tails of the logs of attempt %s are kept: %s", attempt, error)

    async def _store_whole(self, attempt: str) -> None:
        async def send(segment: LogSegment) -> None:
            if self._agent.node:  # An elastic gang may have had a pod of this name on another machine too.
                segment = replace(segment, pod=f"{segment.pod}/{self._agent.node}")
            request = PutLogSegmentRequest(attempt=attempt, segment=LOG_SEGMENTS.to_proto(segment))
            async with self._transfers.transport("logs") as transport:
                await in_own_thread(transport.call, "PutLogSegment", request)

        async with self._whole_limit:
            async for segment in self._source.segments(attempt):
                await self._transfers.keep_trying(partial(send, segment), seconds=_STORE_SECONDS)

    async def serve(self, endpoint: Endpoint) -> None:
        """Connects the transfers too, until it is cancelled. The agent's stream detects a dead peer."""
        async with endpoint.async_channel() as channel:
            stub = AgentLogServiceStub(channel)
            await race(
                _keep_trying(partial(self._answer_requests, stub, endpoint)),
                _keep_trying(partial(self._store_all, stub, endpoint)),
                self._transfers.serve(endpoint),
            )

    async def _store_all(self, stub: AgentLogServiceAsyncStub, endpoint: Endpoint) -> NoReturn:
        """Sends tails in batches, so that the jobs that end during one call share the next commit."""
        while True:
            self._tails_added.clear()
            if not (batch := self._next_batch()):
                await self._tails_added.wait()
                continue
            request = pb.StoreLogTailsRequest(
                cluster=self._agent.cluster, node=self._agent.node, attempts=batch.values()
            )
            try:
                await stub.StoreLogTails(request, metadata=endpoint.metadata(), timeout=_STORE_SECONDS)
            except grpc.aio.AioRpcError as error:
                if error.code() not in _PERMANENT_ERRORS:
                    raise
                log.warning("the dispatcher refused the tails of %d job(s): %s", len(batch), error.details())
            for stored in batch:
                del self._unstored[stored]
                stored.set()

    def _next_batch(self) -> dict[asyncio.Event, pb.AttemptTails]:
        batch, size = {}, 0
        for stored, tails in self._unstored.items():
            batch[stored] = tails
            size += tails.ByteSize()
            if size >= _BYTES_IN_CALL or len(batch) == MAX_ATTEMPTS_IN_CALL:
                break
        return batch

    async def _answer_requests(self, stub: AgentLogServiceAsyncStub, endpoint: Endpoint) -> None:
        watch = pb.WatchLogRequestsRequest(cluster=self._agent.cluster, node=self._agent.node)
        answers: set[asyncio.Task[None]] = set()
        try:
            async for request in stub.WatchLogRequests(watch, metadata=endpoint.metadata()):
                answer = asyncio.create_task(self._answer(stub, endpoint, request))
                answers.add(answer)
                answer.add_done_callback(answers.discard)
        finally:
            for answer in answers:
                answer.cancel()
            await asyncio.gather(*answers, return_exceptions=True)

    async def _answer(self, stub: AgentLogServiceAsyncStub, endpoint: Endpoint, asked: pb.LogRequest) -> None:
        call = stub.SendLogs(metadata=endpoint.metadata())
        answer = _Answer(call)
        try:
            await race(answer.read_receipts(), self._send_logs(answer, asked.id, request_from_proto(asked)))
        finally:
            call.cancel()

    async def _send_logs(self, answer: _Answer, id: str, request: LogRequest) -> None:
        await answer.write(pb.SendLogsRequest(request=id))
        try:
            whole = await self._source.read(request, answer.send)
        except Exception as error:
            log.warning("cannot read the logs of attempt %s: %s", request.attempt, error)
            await answer.send(Output(note=f"the agent cannot read the logs: {error}"))
            whole = False
        if not whole:
            await self.store_tails(request.attempt)
        await answer.write(pb.SendLogsRequest(whole=whole))
        # The dispatcher ends the call. Ending it here could drop output that is still in flight.
        await asyncio.Event().wait()


class _Answer:
    """One SendLogs call, which sends only a limited number of bytes ahead of the dispatcher's receipts."""

    def __init__(self, call: grpc.aio.StreamStreamCall[pb.SendLogsRequest, pb.SendLogsResponse]) -> None:
        self._call = call
        self._sending = asyncio.Lock()
        self._unacknowledged_bytes = 0
        self._receipt = asyncio.Event()

    async def read_receipts(self) -> None:
        """Counts receipts until the dispatcher ends the call."""
        with suppress(grpc.aio.AioRpcError):
            async for receipt in self._call:
                self._unacknowledged_bytes -= receipt.taken
                self._receipt.set()

    async def send(self, output: Output) -> None:
        async with self._sending:
            while self._unacknowledged_bytes + len(output.data) > _BYTES_AHEAD:
                self._receipt.clear()
                await self._receipt.wait()
            self._unacknowledged_bytes += len(output.data)
            await self.write(output_to_proto(output))

    async def write(self, message: pb.SendLogsRequest) -> None:
        try:
            await self._call.write(message)
        except (asyncio.InvalidStateError, grpc.aio.AioRpcError):
            # The call has ended, so `read_receipts` is about to return, which cancels this wait.
            await asyncio.Event().wait()


async def _keep_trying(work: Callable[[], Awaitable[None]]) -> NoReturn:
    while True:
        with suppress(grpc.aio.AioRpcError):
            await work()
        await asyncio.sleep(_RETRY_SECONDS)
