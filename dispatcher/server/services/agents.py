"""AgentService."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator

from dispatcher.api.agents import Heartbeat, Hello, Update, decode_from_agent, encode_for_agent
from dispatcher.api.errors import Unavailable
from dispatcher.api.v1 import agent_pb2 as pb
from dispatcher.api.v1.agent_pb2_grpc import AgentServiceServicer
from dispatcher.model.checks import check_name, check_text
from dispatcher.model.errors import Invalid
from dispatcher.server.agents.registry import Agents
from dispatcher.server.agents.session import Link
from dispatcher.server.rpc.interceptor import Context, current_caller, current_stream
from dispatcher.server.runtime.config import ServerConfig

_HUNG_UP = "the agent hung up"


class AgentService(AgentServiceServicer):
    def __init__(self, agents: Agents, config: ServerConfig) -> None:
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
        if hello.seen:
            check_text("seen.databaseId", hello.seen.database_id)
        current_caller().check_cluster(hello.cluster)
        link = await self._agents.attach(hello, current_stream())
        receiving = asyncio.create_task(self._receive(link, incoming))
        try:
            async for message in link.outgoing(self._config.heartbeat_seconds):
                if not self._agents.serves(link):
                    await asyncio.shield(link.stream.ending)
                    return
                for page in encode_for_agent(message):
                    yield page
        except Exception as error:
            link.stream.end(error)
        finally:
            receiving.cancel()
            self._agents.detach(link, Unavailable(_HUNG_UP))

    async def _receive(self, link: Link, incoming: AsyncIterator[pb.AgentMessage]) -> None:
        try:
            while True:
                message = await self._next(incoming)
                if not self._agents.serves(link):
                    return
                if isinstance(message, Hello):
                    raise Invalid("hello", "may be sent only once on a stream")
                if isinstance(message, Update):
                    link.take(message)
        except Exception as error:
            link.stream.end(error)

    async def _next(self, incoming: AsyncIterator[pb.AgentMessage]) -> Hello | Update | Heartbeat | None:
        seconds = self._config.silence_seconds
        try:
            async with asyncio.timeout(seconds):
                return decode_from_agent(await anext(incoming))
        except TimeoutError:
            raise Unavailable(f"the agent has been silent for {seconds:g} seconds") from None
        except StopAsyncIteration:
            raise Unavailable(_HUNG_UP) from None
