"""Wraps every gRPC call: checks that the leader is ready and the token valid, and reports refusals."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

import grpc
from google.protobuf.message import Message

from dispatcher.api.errors import Unauthenticated, refusal_to_status
from dispatcher.model.errors import Refusal
from dispatcher.server.auth.access import OPEN_CALLS, Caller, authorize
from dispatcher.server.auth.tokens import REVOKED, Tokens
from dispatcher.server.leader.leader import Leader
from dispatcher.server.rpc.calls import CALLER, STREAM, AgentRefusal, Context, StreamingCall, current_caller
from dispatcher.store.queries.tokens import Token

log = logging.getLogger(__name__)

_Handler = Any  # grpc.RpcMethodHandler, which is a named tuple


class CallInterceptor(grpc.aio.ServerInterceptor):
    def __init__(self, leader: Leader, tokens: Tokens) -> None:
        self._leader = leader
        self._tokens = tokens
        self._streams: dict[StreamingCall, None] = {}
        leader.on_reset.append(self.end_streams)
        tokens.on_revoke.append(self._end_streams_of)

    def end_streams(self, refusal: Refusal) -> None:
        for stream in self._streams:
            stream.end(refusal)

    def _end_streams_of(self, token: Token) -> None:
        for stream in self._streams:
            if stream.token.digest == token.digest:
                stream.end(Unauthenticated(REVOKED))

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
            behaviour = partial(self._stream, behaviour)
        return handler._replace(
            response_serializer=_to_bytes, **{arity: partial(self._call, handler_call_details, behaviour)}
        )

    async def _caller_of(self, details: grpc.HandlerCallDetails) -> Caller:
        token = await self._tokens.authenticate(_secret(details))
        return authorize(details.method, token, self._leader.catalog)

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
        self, behaviour: Callable[..., AsyncGenerator[Any, None]], request: Any, context: Context
    ) -> None:
        """Sends a stream's messages from a separate task, so that the call can be ended at any time."""

        async def send() -> None:
            async with aclosing(behaviour(request, context)) as messages:
                async for message in messages:
                    await context.write(message)

        # Send the headers now. Otherwise they go with the first message, and gRPC cannot send a status while
        # that write is blocked.
        await context.send_initial_metadata(())
        stream = StreamingCall(current_caller().token)
        self._tokens.check_not_revoked(stream.token)
        STREAM.set(stream)
        self._streams[stream] = None
        sending = asyncio.create_task(send())
        either: list[asyncio.Future[Any]] = [sending, stream.ending]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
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
    if scheme.lower() != "bearer" or not secret.strip():
        raise Unauthenticated(
            "the call has no token; set DISPATCHER_TOKEN, or send the metadata `authorization: Bearer TOKEN`"
        )
    return secret.strip()


async def _refuse(refusal: Refusal, request: Any, context: Context) -> None:
    status = refusal_to_status(refusal)
    with suppress(grpc.aio.InternalError):  # the peer has gone
        if isinstance(refusal, AgentRefusal):
            await context.abort(refusal.code, str(refusal))
        await context.abort(status.code, status.details, status.trailing_metadata)
