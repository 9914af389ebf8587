"""AgentService: the stream over which an agent gets assignments and sends reports."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import nullcontext

from dispatcher.api.addresses import check_host
from dispatcher.api.agents import Heartbeat, Hello, Update, Welcome, decode_from_agent, encode_for_agent
from dispatcher.api.errors import Unavailable
from dispatcher.api.v1 import agent_pb2 as pb
from dispatcher.api.v1.agent_pb2_grpc import AgentServiceServicer
from dispatcher.model import limits
from dispatcher.model.checks import check_name, check_text
from dispatcher.model.errors import Invalid
from dispatcher.model.specs import Backend
from dispatcher.server.agents.registry import AgentRegistry
from dispatcher.server.agents.session import AgentSession
from dispatcher.server.rpc.calls import Context, calling_agent, current_stream
from dispatcher.server.runtime.config import ServerConfig
from dispatcher.server.runtime.pacing import Pacer

_HUNG_UP = "the agent hung up"
_FEW = 20  # A message of more items than this is bulk work, and waits for its turn.
_MANY = 1_000  # One of more than this is decoded on a thread.


class AgentService(AgentServiceServicer):
    def __init__(self, agents: AgentRegistry, pacer: Pacer, config: ServerConfig) -> None:
        self._pacer = pacer
        self._agents = agents
        self._config = config

    async def Attach(
        self, request_iterator: AsyncIterator[pb.AgentMessage], context: Context
    ) -> AsyncIterator[pb.DispatcherMessage]:
        incoming = aiter(request_iterator)
        hello = decode_from_agent(await self._next(incoming))
        if not isinstance(hello, Hello):
            raise Invalid("hello", "must be the first message of a stream")
        check_name("cluster", hello.cluster)
        check_name("recordsId", hello.records_id)
        if len(hello.features) > limits.MAX_ENTRIES:
            raise Invalid("features", f"has more than the limit of {limits.MAX_ENTRIES:,} names")
        for feature in hello.features:
            check_name("features", feature)
        if hello.seen:
            check_text("seen.databaseId", hello.seen.database_id)
        if calling_agent(hello.cluster, hello.node).node:
            check_host("address", hello.address)
            if hello.backend is not Backend.LOCAL:
                raise Invalid("node", "is only for a local cluster")
        session = await self._agents.attach(hello, current_stream())
        tasks = [asyncio.create_task(self._receive(session, incoming))]
        try:
            seconds = self._config.heartbeat_seconds
            welcome = await session.welcome(seconds)
            [page] = encode_for_agent(welcome)
            # Orders are made by a task of their own, so that heartbeats go on while it waits for SQL.
            pages: asyncio.Queue[pb.DispatcherMessage] = asyncio.Queue(maxsize=1)
            tasks.append(asyncio.create_task(self._make_pages(session, welcome, pages)))
            while self._agents.is_current(session):
                yield page
                try:
                    async with asyncio.timeout(seconds):
                        page = await pages.get()
                except TimeoutError:
                    [page] = encode_for_agent(Heartbeat())
            await asyncio.shield(session.stream.ending)
        except Exception as error:
            session.stream.end(error)
        finally:
            for task in tasks:
                task.cancel()
            self._agents.detach(session, Unavailable(_HUNG_UP))

    async def _make_pages(
        self, session: AgentSession, welcome: Welcome, pages: asyncio.Queue[pb.DispatcherMessage]
    ) -> None:
        try:
            async for orders in session.queue.orders(welcome.position, welcome.heartbeat_seconds):
                encoded = encode_for_agent(orders)
                while True:
                    async with self._pacer.turn() if len(orders.assignments) > _FEW else nullcontext():
                        page = next(encoded, None)
                    if page is None:
                        break
                    await pages.put(page)
        except Exception as error:
            session.stream.end(error)

    async def _receive(self, session: AgentSession, incoming: AsyncIterator[pb.AgentMessage]) -> None:
        try:
            while True:
                received = await self._next(incoming)
                self._pacer.notice()
                update = received.update
                async with (
                    self._pacer.turn() if len(update.nodes) + len(update.reports) > _FEW else nullcontext()
                ):
                    if len(update.nodes) + len(update.reports) > _MANY:
                        message = await asyncio.to_thread(decode_from_agent, received)
                    else:
                        message = decode_from_agent(received)
                    if not self._agents.is_current(session):
                        return
                    if isinstance(message, Hello):
                        raise Invalid("hello", "may be sent only once on a stream")
                    if isinstance(message, Update):
                        session.apply_update(message)
        except Exception as error:
            session.stream.end(error)

    async def _next(self, incoming: AsyncIterator[pb.AgentMessage]) -> pb.AgentMessage:
        seconds = self._config.silence_seconds
        try:
            async with asyncio.timeout(seconds):
                return await anext(incoming)
        except TimeoutError:
            raise Unavailable(f"the agent has been silent for {seconds:g} seconds") from None
        except StopAsyncIteration:
            raise Unavailable(_HUNG_UP) from None
