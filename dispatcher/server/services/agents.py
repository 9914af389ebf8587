"""AgentService: the stream over which an agent gets assignments and sends reports."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

from dispatcher.api.agents import Heartbeat, Hello, Update, decode_from_agent, encode_for_agent
from dispatcher.api.errors import Unavailable
from dispatcher.api.v1 import agent_pb2 as pb
from dispatcher.api.v1.agent_pb2_grpc import AgentServiceServicer
from dispatcher.model import limits
from dispatcher.model.checks import check_name, check_text
from dispatcher.model.errors import Invalid
from dispatcher.server.agents.registry import AgentRegistry
from dispatcher.server.agents.session import AgentSession
from dispatcher.server.rpc.calls import Context, current_caller, current_stream
from dispatcher.server.runtime.config import ServerConfig

_HUNG_UP = "the agent hung up"


class AgentService(AgentServiceServicer):
    def __init__(self, agents: AgentRegistry, config: ServerConfig) -> None:
        self._agents = agents
        self._config = config

    async def Attach(
        self, request_iterator: AsyncIterator[pb.AgentMessage], context: Context
    ) -> AsyncIterator[pb.DispatcherMessage]:
        incoming = aiter(request_iterator)
        hello = await self._next(incoming)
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
        current_caller().check_cluster(hello.cluster)
        session = await self._agents.attach(hello, current_stream())
        receiving = asyncio.create_task(self._receive(session, incoming))
        try:
            async for message in session.outgoing(self._config.heartbeat_seconds):
                if not self._agents.is_current(session):
                    await asyncio.shield(session.stream.ending)
                    return
                for page in encode_for_agent(message):
                    yield page
        except Exception as error:
            session.stream.end(error)
        finally:
            receiving.cancel()
            self._agents.detach(session, Unavailable(_HUNG_UP))

    async def _receive(self, session: AgentSession, incoming: AsyncIterator[pb.AgentMessage]) -> None:
        try:
            while True:
                message = await self._next(incoming)
                if not self._agents.is_current(session):
                    return
                if isinstance(message, Hello):
                    raise Invalid("hello", "may be sent only once on a stream")
                if isinstance(message, Update):
                    session.apply_update(message)
        except Exception as error:
            session.stream.end(error)

    async def _next(self, incoming: AsyncIterator[pb.AgentMessage]) -> Hello | Update | Heartbeat | None:
        seconds = self._config.silence_seconds
        try:
            async with asyncio.timeout(seconds):
                return decode_from_agent(await anext(incoming))
        except TimeoutError:
            raise Unavailable(f"the agent has been silent for {seconds:g} seconds") from None
        except StopAsyncIteration:
            raise Unavailable(_HUNG_UP) from None
