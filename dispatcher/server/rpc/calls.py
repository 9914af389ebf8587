"""What a service knows about the call that it is answering: its caller, and its stream if it has one."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

import grpc
from google.protobuf.message import Message

from dispatcher.model.agents import AgentId
from dispatcher.model.checks import check_name
from dispatcher.model.errors import Refusal
from dispatcher.server.auth.access import Caller

Context = grpc.aio.ServicerContext[Any, Any]

# The interceptor sets these for each call.
CALLER: ContextVar[Caller] = ContextVar("caller")
STREAM: ContextVar[StreamingCall] = ContextVar("stream")


class AgentRefusal(Refusal):
    """A refusal with a gRPC status code of its own, by which an agent knows that it must exit."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


class StreamingCall:
    """A handle by which any task can end a stream, even one that is blocked on a peer that does not read."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self.ending: asyncio.Future[Exception] = asyncio.Future()

    def end(self, cause: Exception) -> None:
        if not self.ending.done():
            self.ending.set_result(cause)


def current_caller() -> Caller:
    return CALLER.get()


def calling_agent(cluster: str, node: str) -> AgentId:
    """Checks the names that an agent gives for itself, and that its token may serve that cluster."""
    check_name("cluster", cluster)
    if node:
        check_name("node", node)
    current_caller().check_cluster(cluster)
    return AgentId(cluster, node)


def current_stream() -> StreamingCall:
    return STREAM.get()


async def call_as(
    caller: Caller, method: Callable[..., Awaitable[Message | bytes]], request: Message
) -> bytes:
    """Makes a unary call from within this process, for an authorized caller. Returns the encoded answer."""
    earlier = CALLER.set(caller)
    try:
        answer = await method(request, None)
    finally:
        CALLER.reset(earlier)
    return answer if isinstance(answer, bytes) else answer.SerializeToString()
