"""Wraps every gRPC call: checks that the leader is ready and the caller allowed, and reports refusals."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message

from dispatcher.api.errors import Unauthenticated, Unavailable, refusal_to_status
from dispatcher.model.changes import Changes
from dispatcher.model.errors import Refusal
from dispatcher.model.sign_on import Person
from dispatcher.server.auth.access import OPEN_CALLS, Caller, authorize, has_lost_access
from dispatcher.server.auth.credentials import Credentials
from dispatcher.server.auth.tokens import REVOKED
from dispatcher.server.leader.leader import Leader
from dispatcher.server.rpc.calls import CALLER, STREAM, AgentRefusal, Context, StreamingCall, current_caller
from dispatcher.store.queries.tokens import Token

log = logging.getLogger(__name__)

_Handler = Any  # grpc.RpcMethodHandler, which is a named tuple

# A login lasts minutes, and a client then renews it and resumes its stream. A shell cannot be resumed, so as
# with ssh, the login is checked only when a tunnel opens.
_TUNNELS = "/dispatcher.api.v1.TunnelService/"
_EXPIRY_CHECK_SECONDS = 60  # The event loop's timers stand still while the machine sleeps.


class CallInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, leader: Leader, credentials: Credentials) -> None:
        self._leader = leader
        self._credentials = credentials
        self._streams: dict[StreamingCall, None] = {}
        leader.on_reset.append(self.end_streams)
        leader.on_commit.append(self._end_streams_without_access)
        credentials.tokens.on_revoke.append(self._end_streams_of)

    def end_streams(self, refusal: Refusal) -> None:
        for stream in self._streams:
            stream.end(refusal)

    def _end_streams_of(self, token: Token) -> None:
        for stream in self._streams:
            if isinstance(held := stream.caller.credential, Token) and held.digest == token.digest:
                stream.end(Unauthenticated(REVOKED))

    def _end_streams_without_access(self, changes: Changes) -> None:
        """The refusal is one that clients retry, so a stream resumes if the person may still have it."""
        for stream in self._streams if changes.queues or changes.settings else ():
            caller = stream.caller
            if isinstance(caller.credential, Person) and has_lost_access(caller, self._leader.catalog):
                stream.end(Unavailable(f"an admin has changed what {caller.name} may use"))

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[_Handler]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> _Handler:
        handler = await continuation(handler_call_details)
        if handler is None or handler_call_details.method in OPEN_CALLS:
            return handler
        try:
            with self._leader.answering():
                await self._caller_of(handler_call_details)
        except Refusal as refusal:
            # Refuse with a streaming handler, so that the request of an unauthorized caller is never parsed.
            return grpc.stream_stream_rpc_method_handler(partial(_refuse, refusal))
        arity = "_".join(
            "stream" if s else "unary" for s in (handler.request_streaming, handler.response_streaming)
        )
        behaviour = getattr(handler, arity)
        if handler.response_streaming:
            behaviour = partial(self._stream, handler_call_details.method, behaviour)
        return handler._replace(
            response_serializer=_to_bytes, **{arity: partial(self._call, handler_call_details, behaviour)}
        )

    async def _caller_of(self, details: grpc.HandlerCallDetails) -> Caller:
        if not (secret := _secret(details)):
            raise self._credentials.missing()
        return authorize(details.method, await self._credentials.authenticate(secret), self._leader.catalog)

    async def _call(
        self,
        details: grpc.HandlerCallDetails,
        behaviour: Callable[..., Awaitable[Any]],
        request: Any,
        context: Context,
    ) -> Any:
        try:
            with self._leader.answering():
                # The token is checked again, because the request may have arrived long after its headers.
                CALLER.set(await self._caller_of(details))
                return await behaviour(request, context)
        except Refusal as refusal:
            await _refuse(refusal, request, context)
        except grpc.aio.InternalError:  # a read or a write found that the peer has gone
            raise asyncio.CancelledError from None
        except Exception:
            log.exception("an unexpected error in %s", details.method)
            await context.abort(grpc.StatusCode.INTERNAL, "an unexpected error; see the dispatcher's log")

    async def _stream(
        self, method: str, behaviour: Callable[..., AsyncGenerator[Any, None]], request: Any, context: Context
    ) -> None:
        """Sends a stream's messages from a separate task, so that the call can be ended at any time."""

        async def send() -> None:
            async with aclosing(behaviour(request, context)) as messages:
                async for message in messages:
                    await context.write(message)

        # Send the headers now. Otherwise they go with the first message, and gRPC cannot send a status while
        # that write is blocked.
        await context.send_initial_metadata(())
        credential = current_caller().credential
        self._credentials.check_valid(credential)
        stream = StreamingCall(authorize(method, credential, self._leader.catalog))
        CALLER.set(stream.caller)  # The fleet may have changed while the headers were sent.
        outlasts = isinstance(credential, Person) and method.startswith(_TUNNELS)
        expires_at = None if outlasts else credential.expires_at
        STREAM.set(stream)
        self._streams[stream] = None
        sending = asyncio.create_task(send())
        either: list[asyncio.Future[Any]] = [sending, stream.ending]
        try:
            while not (sending.done() or stream.ending.done()):
                timeout = None
                if expires_at is not None:
                    self._credentials.check_valid(credential)
                    timeout = min(expires_at - self._leader.clock.now(), _EXPIRY_CHECK_SECONDS)
                await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            del self._streams[stream]
            sending.cancel()
            [outcome] = await asyncio.gather(sending, return_exceptions=True)
        if stream.ending.done():
            raise stream.ending.result()
        if outcome is not None:
            raise outcome


def _to_bytes(answer: Message | bytes) -> bytes:
    return answer if isinstance(answer, bytes) else answer.SerializeToString()


def _secret(details: grpc.HandlerCallDetails) -> str:
    header = next((value for key, value in details.invocation_metadata or () if key == "authorization"), "")
    scheme, _, secret = str(header).partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else ""


async def _refuse(refusal: Refusal, request: Any, context: Context) -> None:
    status = refusal_to_status(refusal)
    with suppress(grpc.aio.InternalError):  # the peer has gone
        if isinstance(refusal, AgentRefusal):
            await context.abort(refusal.code, str(refusal))
        await context.abort(status.code, status.details, status.trailing_metadata)
