"""A real dispatcher in the test's own event loop, with raw gRPC clients and scripted agents."""

import asyncio
import sqlite3
import threading
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import replace
from unittest import mock

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass

from dispatcher.api import agents
from dispatcher.api.agents import Hello, Orders, Update, Welcome
from dispatcher.api.specs import spec_to_proto
from dispatcher.api.v1 import (
    adoption_pb2,
    agent_logs_pb2,
    agent_pb2,
    audit_pb2,
    explanations_pb2,
    files_pb2,
    fleet_pb2,
    history_pb2,
    jobs_pb2,
    logs_pb2,
    measurements_pb2,
    secrets_pb2,
    sign_on_pb2,
    tokens_pb2,
    tunnels_pb2,
)
from dispatcher.api.values import duration_to_proto
from dispatcher.model.nodes import Node
from dispatcher.model.reports import AttemptReport
from dispatcher.model.resources import Resources
from dispatcher.model.specs import Backend, JobSpec, PodSet
from dispatcher.model.states import Outcome
from dispatcher.server import Server, ServerConfig
from dispatcher.server.leader import leader as leader_module

PATIENCE = 20  # seconds

METHODS = {
    method.name: method
    for module in (
        adoption_pb2,
        agent_logs_pb2,
        agent_pb2,
        audit_pb2,
        explanations_pb2,
        files_pb2,
        fleet_pb2,
        history_pb2,
        jobs_pb2,
        logs_pb2,
        secrets_pb2,
        measurements_pb2,
        sign_on_pb2,
        tokens_pb2,
        tunnels_pb2,
    )
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def path_of(method):
    return f"/{method.containing_service.full_name}/{method.name}"


def job(name="job", cpus=1, **fields):
    pods = PodSet("main", requests=Resources({"cpu": cpus * 1000}), command=("true",))
    return spec_to_proto(JobSpec(name, (pods,), **fields))


def node(name="node", cpus=2):
    return Node(name, Resources({"cpu": cpus * 1000, "pods": 110}))


async def until(condition):
    """Returns the condition's first true value. It may be asynchronous."""
    async with asyncio.timeout(PATIENCE):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.01)


@contextmanager
def refused(code, text=""):
    with pytest.raises(grpc.aio.AioRpcError) as caught:
        yield caught
    assert (caught.value.code().name, text in caught.value.details()) == (code, True), caught.value.details()


@contextmanager
def loading_held():
    """Keeps a leader from loading its database until the block ends. Gives an event, set once one waits."""
    load, waiting, released = leader_module.load, threading.Event(), threading.Event()

    def held(connection):
        waiting.set()
        released.wait(PATIENCE)
        return load(connection)

    with mock.patch.object(leader_module, "load", held):
        try:
            yield waiting
        finally:
            released.set()


class Api:
    """Every call by its name, with the request's fields as arguments: `await api.GetJob(job="x")`."""

    def __init__(self, service, token):
        self._service = service
        self.token = token

    def __getattr__(self, name):
        method = METHODS[name]
        request, response = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        kind = "_".join(
            "stream" if s else "unary" for s in (method.client_streaming, method.server_streaming)
        )
        call = getattr(self._service.channel, kind)(
            path_of(method), request.SerializeToString, response.FromString
        )
        options = {
            "metadata": [("authorization", f"Bearer {self.token}")] * bool(self.token),
            "timeout": PATIENCE,
        }
        if method.client_streaming:
            return lambda: call(**options)
        return lambda **fields: call(request(**fields), **options)

    async def submit(self, *specs, key=""):
        return list((await self.SubmitJobs(jobs=specs, key=key)).jobs)

    async def state(self, target):
        return jobs_pb2.JobState.Name((await self.GetJob(job=target)).job.state).removeprefix("JOB_STATE_")

    async def reaches(self, target, state):
        async def reached():
            return await self.state(target) == state

        await until(reached)

    async def connected(self):
        return {cluster.spec.name for cluster in (await self.ListClusters()).clusters if cluster.connected}

    async def has_connected(self, *clusters):
        async def exactly():
            return await self.connected() == set(clusters)

        await until(exactly)


class ScriptedAgent:
    """Does only what its test tells it to."""

    def __init__(self, call):
        self.call = call
        self.welcome = self.position = None
        self.orders = []
        self._unread = []

    async def send(self, message):
        for page in agents.encode_for_dispatcher(message):
            await self.call.write(page)

    async def receive(self):
        message = agents.decode_from_dispatcher(await self.call.read())
        if isinstance(message, Welcome | Orders):
            self.position = message.position
        if isinstance(message, Orders):
            self.orders.append(message)
            self._unread += [("run" if each.run else "stop", each) for each in message.assignments]
            self._unread += [("settled", attempt) for attempt in message.settled]
        return message

    async def told(self, kind):
        """The next `run` or `stop` assignment, or `settled` id. Whatever came before it is passed over."""
        while True:
            while not self._unread:
                await self.receive()
            found, item = self._unread.pop(0)
            if found == kind:
                return item

    async def report(self, attempt, **fields):
        await self.send(Update(reports=(AttemptReport(attempt, **fields),)))

    async def succeed(self, attempt):
        await self.report(attempt, gone=True, outcome=Outcome.SUCCEEDED)
        assert await self.told("settled") == attempt

    async def read_to_the_end(self):
        while True:
            await self.receive()


class Service:
    def __init__(self, home):
        self.config = ServerConfig(home, "127.0.0.1:0")
        self.database = home / "dispatcher.db"
        self._serving, self._dialling = AsyncExitStack(), AsyncExitStack()

    async def start(self, **changes):
        self.config = replace(self.config, **changes)
        self.server = await self._serving.enter_async_context(Server(self.config))
        channel = grpc.aio.insecure_channel(self.server.address, [("grpc.enable_http_proxy", 0)])
        self.channel = await self._dialling.enter_async_context(channel)
        self.admin = Api(self, (self.config.home / "token").read_text().strip())

    async def stop_server(self):
        await self._serving.aclose()

    async def stop(self):
        await self._dialling.aclose()
        await self.stop_server()

    async def restart(self, **changes):
        await self.stop()
        await self.start(**changes)

    async def token(self, name, expires=None, **scope):
        expires = duration_to_proto(expires)
        return Api(self, (await self.admin.CreateToken(name=name, scope=scope, expires=expires)).secret)

    async def greet(
        self,
        cluster="east",
        api=None,
        records="records",
        process="process",
        seen=None,
        features=(),
        **machine,
    ):
        """An agent that has read the dispatcher's full exchange, and has yet to send its own."""
        agent = ScriptedAgent((api or self.admin).Attach())
        try:
            await agent.send(
                Hello(cluster, records, process, Backend.LOCAL, seen, frozenset(features), **machine)
            )
        except asyncio.InvalidStateError:  # refused before it could speak; reading tells why
            await agent.call.read()
        agent.welcome = await agent.receive()
        assert isinstance(agent.welcome, Welcome)
        while not getattr(await agent.receive(), "complete", False):
            pass
        return agent

    async def attach(self, cluster="east", cpus=2, reports=(), **hello):
        agent = await self.greet(cluster, **hello)
        await agent.send(Update(nodes=(node(cpus=cpus),), reports=tuple(reports), complete=True))

        async def connected():
            return cluster in await self.admin.connected()

        await until(connected)
        return agent

    async def attach_machine(self, name, cpus=1, reports=(), **hello):
        """The agent of one node of the cluster `lab`."""
        agent = await self.greet("lab", node=name, address=f"{name}.invalid", **hello)
        await agent.send(Update(nodes=(node(name, cpus=cpus),), reports=tuple(reports), complete=True))

        async def connected():
            return any(each.state != "silent" for each in (await self.admin.ListNodes(node=name)).nodes)

        await until(connected)
        return agent

    def sql(self, statement, *parameters):
        with closing(sqlite3.connect(self.database, timeout=PATIENCE)) as connection, connection:
            return connection.execute(statement, parameters).fetchall()

    @contextmanager
    def failing(self, event="UPDATE ON lease"):
        """Makes the database itself fail every transaction that comes to the event."""
        self.sql(f"CREATE TRIGGER failing BEFORE {event} BEGIN SELECT RAISE(FAIL, 'the disk is full'); END")
        yield
        self.sql("DROP TRIGGER failing")

    @contextmanager
    def stalled(self):
        """Keeps every commit waiting."""
        with closing(sqlite3.connect(self.database, timeout=PATIENCE)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield
