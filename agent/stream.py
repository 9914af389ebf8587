"""The stream to the dispatcher. It tries each address in turn, and reconnects for as long as it takes."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections.abc import Callable, Coroutine, Sequence
from itertools import cycle
from typing import NoReturn

import grpc

from agent.concurrency import race, wait_for_event
from agent.position import DatabaseMismatch
from agent.readiness import ReadyFile
from agent.reconciler import Reconciler
from agent.view import ClusterView
from dispatcher.api.agents import (
    Heartbeat,
    Hello,
    Orders,
    Update,
    Welcome,
    decode_from_dispatcher,
    encode_for_dispatcher,
)
from dispatcher.api.connection import Endpoint
from dispatcher.api.v1.agent_pb2 import AgentMessage, DispatcherMessage
from dispatcher.api.v1.agent_pb2_grpc import AgentServiceStub
from dispatcher.model.errors import Invalid, Refusal

log = logging.getLogger(__name__)

_FIRST_PAUSE = 0.05
# The longest pause for one round of all addresses, and so the longest that a restarted dispatcher waits for
# this agent.
_LONGEST_PAUSE = 1.0
_WELCOME_SECONDS = 5.0
_MISSED_HEARTBEATS = 4
# How long changes gather before they are sent. A message costs both sides far more than one more report.
_GATHER_SECONDS = 0.01

_PERMANENT_ERRORS = {
    grpc.StatusCode.UNAUTHENTICATED: "the dispatcher refused this agent's token",
    grpc.StatusCode.PERMISSION_DENIED: "this agent's token may not serve the cluster",
    grpc.StatusCode.ALREADY_EXISTS: "the cluster's name belongs to another agent's records",
    grpc.StatusCode.ABORTED: "another agent has taken over the cluster",
    grpc.StatusCode.NOT_FOUND: "the cluster is no longer known",
}


_Call = grpc.aio.StreamStreamCall[AgentMessage, DispatcherMessage]


class _ConnectionFailed(Exception):
    """This connection has failed, and a new one may succeed."""


class Stream:
    def __init__(
        self,
        endpoints: Sequence[Endpoint],
        reconciler: Reconciler,
        view: ClusterView,
        how_to_start_afresh: str,
        ready_file: ReadyFile | None = None,
        *,
        alongside: Sequence[Callable[[Endpoint], Coroutine[None, None, object]]] = (),
    ) -> None:
        self.connected = False
        self._endpoints = endpoints
        self._reconciler = reconciler
        self._view = view
        self._how_to_start_afresh = how_to_start_afresh
        self._alongside = alongside  # Each of these runs for as long as a connection lasts.
        self._ready_file = ready_file or ReadyFile()
        self._logged_problems: dict[str, str] = {}  # Keyed by address.

    async def run(self) -> NoReturn:
        """Serves the dispatcher until it refuses this agent for good, and then raises that Refusal."""
        endpoints = cycle(self._endpoints)
        pause = _FIRST_PAUSE
        while True:
            await self._until_visible()
            endpoint, dialled_at = next(endpoints), time.monotonic()
            problem = await self._serve(endpoint)
            if self._logged_problems.get(endpoint.address) != problem:
                self._logged_problems[endpoint.address] = problem
                log.warning("not connected to %s, and still trying: %s", endpoint.address, problem)
            lasted = time.monotonic() - dialled_at > _LONGEST_PAUSE
            pause = _FIRST_PAUSE if lasted else min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(random.uniform(0.5, 1) * pause / len(self._endpoints))

    async def _until_visible(self) -> None:
        while not self._view.visible:
            self._view.changed.clear()
            await self._view.changed.wait()

    async def _serve(self, endpoint: Endpoint) -> str:
        """Serves one connection, and returns why it ended."""
        try:
            async with endpoint.async_channel() as channel:
                await self._exchange(endpoint, AgentServiceStub(channel).Attach(metadata=endpoint.metadata()))
        except grpc.aio.AioRpcError as error:
            return endpoint.explain(self._describe_or_raise(error))
        except DatabaseMismatch as error:
            return self._with_advice(str(error))
        except _ConnectionFailed as error:
            return str(error)
        finally:
            self.connected = False
            self._ready_file.set(False)

    async def _exchange(self, endpoint: Endpoint, call: _Call) -> NoReturn:
        try:
            async with asyncio.timeout(_WELCOME_SECONDS):
                await _send(call, self._reconciler.hello())
                welcome = await _read(call)
        except TimeoutError:
            raise _ConnectionFailed("it did not answer") from None
        if not isinstance(welcome, Welcome):
            raise _ConnectionFailed("it did not begin with a welcome")
        self._reconciler.welcome(welcome)
        self.connected = True
        self._ready_file.set(True)
        self._logged_problems.clear()
        log.info("connected to %s", endpoint.address)
        await race(
            self._receive_orders(call, welcome.heartbeat_seconds),
            self._send_updates(call, welcome.heartbeat_seconds),
            *(run(endpoint) for run in self._alongside),
        )
        raise _ConnectionFailed("this agent cannot see its cluster")

    async def _receive_orders(self, call: _Call, heartbeat_seconds: float) -> NoReturn:
        while True:
            try:
                async with asyncio.timeout(_MISSED_HEARTBEATS * heartbeat_seconds):
                    message = await _read(call)
            except TimeoutError:
                raise _ConnectionFailed("it has gone silent") from None
            if isinstance(message, Orders):
                self._reconciler.receive(message)

    async def _send_updates(self, call: _Call, heartbeat_seconds: float) -> None:
        """Sends updates and heartbeats, and returns if the cluster can no longer be seen."""
        due = time.monotonic() + heartbeat_seconds
        while self._view.visible:
            self._view.changed.clear()
            update = self._reconciler.take_update()
            if update or time.monotonic() >= due:
                await _send(call, update or Heartbeat())
                due = time.monotonic() + heartbeat_seconds
            else:
                await wait_for_event(self._view.changed, due - time.monotonic())
            await asyncio.sleep(min(_GATHER_SECONDS, heartbeat_seconds))

    def _describe_or_raise(self, error: grpc.aio.AioRpcError) -> str:
        """Raises if the error is permanent, and otherwise returns its description."""
        details = error.details() or error.code().name
        if error.code() in _PERMANENT_ERRORS:
            raise Refusal(f"{_PERMANENT_ERRORS[error.code()]}: {details}") from None
        if error.code() is grpc.StatusCode.INVALID_ARGUMENT:
            raise Invalid("", f"the dispatcher refused what this agent sent: {details}") from None
        return self._with_advice(details) if error.code() is grpc.StatusCode.FAILED_PRECONDITION else details

    def _with_advice(self, problem: str) -> str:
        return (
            f"{problem.rstrip('.')}. Check DISPATCHER_ADDRESS and the dispatcher's database. To start "
            f"afresh with this database, stop this agent, {self._how_to_start_afresh}, and start it again"
        )


async def _send(call: _Call, message: Hello | Update | Heartbeat) -> None:
    try:
        for page in encode_for_dispatcher(message):
            await call.write(page)
    except asyncio.InvalidStateError:  # The call has ended, and its status says why.
        code, details = await call.code(), await call.details()
        raise grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(), details) from None


async def _read(call: _Call) -> Welcome | Orders | Heartbeat | None:
    message = await call.read()
    if not isinstance(message, DispatcherMessage):
        raise _ConnectionFailed("it closed the stream")
    try:
        return decode_from_dispatcher(message)
    except Invalid as error:
        raise _ConnectionFailed(
            f"this agent cannot read its orders, and may need an upgrade: {error}"
        ) from None
