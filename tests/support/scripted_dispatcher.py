"""A real gRPC server whose side of the agents' stream a test plays by hand."""

import asyncio

import grpc

from dispatcher.api.agents import (
    Heartbeat,
    Orders,
    Position,
    Update,
    Welcome,
    decode_from_agent,
    encode_for_agent,
)
from dispatcher.api.v1 import agent_pb2_grpc

START = Position("database", 1, 1)


class Connection:
    def __init__(self, context):
        self.metadata = dict(context.invocation_metadata())
        self.closed = asyncio.Event()
        self.outgoing = asyncio.Queue()
        self.position = START
        self.nodes = {}
        self.reports = {}
        self.updates = []
        self.heartbeats = 0

    def send(self, message):
        self.outgoing.put_nowait(message)

    def welcome(self, *assignments, position=START, heartbeat_seconds=60, recovered=False):
        self.position = position
        self.send(Welcome(position, heartbeat_seconds, recovered))
        self.send(Orders(position, assignments, complete=True))

    def order(self, *assignments, settled=()):
        old = self.position
        self.position = Position(old.database_id, old.epoch, old.commit + 1)
        self.send(Orders(self.position, assignments, settled))

    def refuse(self, code, text):
        self.send((code, text))

    @property
    def complete(self):
        return any(update.complete for update in self.updates)

    def gone(self, attempt):
        report = self.reports.get(attempt)
        return report if report and report.gone else None

    def hear(self, message):
        if isinstance(message, Update):
            self.updates.append(message)
            self.nodes.update((node.name, node) for node in message.nodes)
            self.reports.update((report.attempt, report) for report in message.reports)
        self.heartbeats += isinstance(message, Heartbeat)


class ScriptedDispatcher(agent_pb2_grpc.AgentServiceServicer):
    def __init__(self):
        self.address = "127.0.0.1:0"
        self._connections = asyncio.Queue()

    async def start(self):
        """After a stop, it comes back at the same address."""
        self._server = grpc.aio.server()
        agent_pb2_grpc.add_AgentServiceServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_insecure_port(self.address)}"
        await self._server.start()
        return self

    async def stop(self):
        await self._server.stop(None)

    async def accept(self):
        return await asyncio.wait_for(self._connections.get(), 30)

    async def Attach(self, requests, context):
        connection = Connection(context)
        connection.hello = decode_from_agent(await anext(requests))
        self._connections.put_nowait(connection)
        listening = asyncio.create_task(self._listen(requests, connection))
        try:
            while not isinstance(message := await connection.outgoing.get(), tuple):
                for page in encode_for_agent(message):
                    await context.write(page)
            await context.abort(*message)
        finally:
            listening.cancel()
            connection.closed.set()

    async def _listen(self, requests, connection):
        async for request in requests:
            connection.hear(decode_from_agent(request))
