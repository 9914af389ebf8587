import asyncio
from contextlib import asynccontextmanager, contextmanager
from unittest import mock

import grpc
import pytest

from agent.reconciler import Reconciler
from agent.stream import Stream
from agent.view import ClusterView
from dispatcher.api.agents import Heartbeat, Position
from dispatcher.api.connection import find_endpoints
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.model.nodes import Node
from dispatcher.model.resources import NOTHING
from tests.support.assignments import assignment, until
from tests.support.memory_backend import MemoryBackend
from tests.support.scripted_dispatcher import START, ScriptedDispatcher

Code = grpc.StatusCode


@asynccontextmanager
async def agent(*dispatchers, seen=None):
    backend, view = MemoryBackend(seen), ClusterView()
    reconciler = Reconciler("east", "process", backend, view, await backend.open(view))
    endpoints = find_endpoints([each.address for each in dispatchers], "secret", ca="", insecure=False)
    backend.streaming = asyncio.create_task(Stream(endpoints, reconciler, view, "delete the records").run())
    try:
        yield backend
    finally:
        backend.streaming.cancel()
        await asyncio.wait([backend.streaming])
        await reconciler.close()


@contextmanager
def stalls_not_counted():
    """Keeps the event loop's clock from jumping, so that a stall of this process runs out no timeout."""
    loop = asyncio.get_running_loop()
    real_time = loop.time
    shown = read_at = real_time()

    def steady_time():
        nonlocal shown, read_at
        last, read_at = read_at, real_time()
        shown += min(read_at - last, 0.02)
        return shown

    with mock.patch.object(loop, "time", steady_time):
        yield


async def test_it_says_who_it_is_and_runs_what_it_is_sent(dispatcher):
    async with agent(dispatcher):
        connection = await dispatcher.accept()
        assert (connection.hello.cluster, connection.hello.records_id) == ("east", "records")
        assert connection.metadata["authorization"] == "Bearer secret"
        connection.welcome()
        await until(lambda: connection.complete)
        connection.order(assignment("a", "true"))
        await until(lambda: connection.reports)
        assert [bool(update.nodes) for update in connection.updates] == [True, False]


async def test_an_exchange_larger_than_grpc_allows_in_one_message_arrives(dispatcher):
    async with agent(dispatcher) as backend:
        for number in range(1500):
            backend.view.set_node(Node(f"node-{number}", NOTHING, labels={"note": "x" * 4000}))
        connection = await dispatcher.accept()
        connection.welcome(*(assignment(f"a{number}", "x" * 100_000) for number in range(60)))
        await until(lambda: connection.complete and len(connection.reports) == 60)
        assert len(connection.nodes) == 1501


async def test_after_the_dispatcher_restarts_it_sends_everything_again(dispatcher):
    async with agent(dispatcher):
        first = await dispatcher.accept()
        first.welcome(assignment("a", "true"))
        await until(lambda: first.reports)
        await dispatcher.stop()
        await dispatcher.start()
        second = await dispatcher.accept()
        assert second.hello.seen == START
        second.welcome(position=Position("database", 2, 1))
        await until(lambda: second.complete)
        assert (second.nodes, second.reports) == (first.nodes, first.reports)


async def test_it_goes_down_the_list_of_addresses(dispatcher):
    standby = await ScriptedDispatcher().start()
    async with agent(standby, dispatcher):
        (await standby.accept()).refuse(Code.UNAVAILABLE, "not the leader")
        connection = await dispatcher.accept()
        connection.welcome()
        await until(lambda: connection.complete)
    await standby.stop()


async def test_it_sends_heartbeats_and_leaves_a_dispatcher_that_sends_none(dispatcher):
    async with agent(dispatcher):
        connection = await dispatcher.accept()
        with stalls_not_counted():
            connection.welcome(heartbeat_seconds=0.1)
            await until(lambda: connection.send(Heartbeat()) or connection.heartbeats >= 5)
        assert not connection.closed.is_set()
        await dispatcher.accept()
        await connection.closed.wait()


async def test_it_hangs_up_while_it_cannot_see_its_cluster(dispatcher):
    async with agent(dispatcher) as backend:
        connection = await dispatcher.accept()
        connection.welcome()
        await until(lambda: connection.complete)
        backend.view.set_visible(False)
        await connection.closed.wait()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(dispatcher.accept(), 0.3)
        backend.view.set_visible(True)
        await dispatcher.accept()


@pytest.mark.parametrize(
    "code",
    [
        Code.UNAUTHENTICATED,
        Code.PERMISSION_DENIED,
        Code.ALREADY_EXISTS,
        Code.ABORTED,
        Code.NOT_FOUND,
        Code.INVALID_ARGUMENT,
    ],
)
async def test_a_final_refusal_ends_it(dispatcher, code):
    async with agent(dispatcher) as backend:
        (await dispatcher.accept()).refuse(code, "the cause")
        with pytest.raises(Refusal, match="the cause") as raised:
            await backend.streaming
        assert isinstance(raised.value, Invalid) == (code is Code.INVALID_ARGUMENT)


async def test_it_gives_the_cure_for_another_database_and_waits_for_recovery(dispatcher, caplog):
    async with agent(dispatcher, seen=Position("deleted", 1, 1)) as backend:
        (await dispatcher.accept()).refuse(Code.FAILED_PRECONDITION, "another database")
        (await dispatcher.accept()).welcome(assignment("a", "true"))
        connection = await dispatcher.accept()
        assert caplog.text.count("stop this agent, delete the records, and start it again") == 2
        assert backend.calls == []
        connection.welcome(assignment("a", "true"), recovered=True)
        await until(lambda: connection.reports)
