"""What the dispatcher takes from agents as logs, and what it does when they let a reader down."""

import pytest

from dispatcher.api.errors import LimitReached
from dispatcher.api.v1 import agent_logs_pb2 as pb
from dispatcher.model.errors import NotFound
from dispatcher.model.logs import MAX_TAIL_BYTES, MAX_TAILS, LogCursor, LogQuery
from dispatcher.server.logs import relay
from tests.support.log_reading import Collected, chunks_for
from tests.support.service import job, refused

TAIL = {"pod": "main-0", "data": b"b\nc\n", "ends": [4, 6], "cut": True}
AWAY = "the agent of the cluster 'east' cannot be reached"


def read(service, api=None, **query):
    return Collected.from_chunks(chunks_for(service, "job", LogQuery(**query), api))


async def answer(api, request, *messages):
    call = api.SendLogs()
    for message in ({"request": request.id}, *messages):
        await call.write(pb.SendLogsRequest(**message))
    return call


async def break_off(api, request):
    """An answer with no last word. One that is cancelled may never arrive, and is then waited for."""
    call = await answer(api, request)
    await call.done_writing()
    await call.code()


@pytest.fixture
async def east(service):
    """An agent with a token of its own, a running job, and a watch for requests."""
    api = await service.token("east", cluster="east")
    agent = await service.attach(api=api)
    await service.admin.submit(job())
    agent.api, agent.attempt = api, (await agent.told("run")).attempt
    await agent.report(agent.attempt, running=True)
    await service.admin.reaches("job", "RUNNING")
    agent.requests = api.WatchLogRequests(cluster="east")
    return agent


async def test_a_cluster_s_token_supplies_only_its_own_attempts(service, east):
    west = await service.token("west", cluster="west")
    tails = [{"attempt": east.attempt, "tails": [TAIL]}]
    with refused("PERMISSION_DENIED"):
        await west.WatchLogRequests(cluster="east").read()
    with refused("PERMISSION_DENIED"):
        await west.StoreLogTails(cluster="east", attempts=tails)
    await west.StoreLogTails(cluster="west", attempts=tails)
    assert service.sql("SELECT * FROM log_tails") == []

    reader = read(service)
    request = await east.requests.read()
    with refused("PERMISSION_DENIED"):
        await (await answer(west, request)).read()
    output = {"pod": "main-0", "data": b"a\n", "position": 2}
    call = await answer(east.api, request, {"output": output}, {"whole": True})
    assert (await reader).logs == {"main-0": b"a\n"}
    assert (await call.code()).name == "OK"


async def test_a_queue_s_token_cannot_read_another_queue_s_logs(service, east):
    await service.admin.ApplyFleet(fleet={"queues": [{"name": "ads"}]})
    with pytest.raises(NotFound):
        await read(service, await service.token("ada", queues=["ads"]))


async def test_tails_are_bounded_and_stored_once(service, east):
    async def store(*tails):
        await east.api.StoreLogTails(cluster="east", attempts=[{"attempt": east.attempt, "tails": tails}])

    for field, tails in {
        "tails:": [TAIL] * (MAX_TAILS + 1),
        "data": [TAIL | {"data": bytes(MAX_TAIL_BYTES + 1)}],
        "ends": [TAIL | {"ends": [4]}],
        "pod": [TAIL | {"pod": "a\0"}],
    }.items():
        with refused("INVALID_ARGUMENT", field):
            await store(*tails)
    await store(TAIL, TAIL)
    await store(TAIL | {"pod": "main-1"})
    assert service.sql("SELECT pod FROM log_tails") == [("main-0",)]


@pytest.mark.parametrize(("seen", "rest", "noted"), [(4, b"c\n", False), (1, b"b\nc\n", True)])
async def test_the_stored_tail_takes_over_where_a_follower_was(service, east, seen, rest, noted):
    await east.api.StoreLogTails(cluster="east", attempts=[{"attempt": east.attempt, "tails": [TAIL]}])
    await east.succeed(east.attempt)
    reader = read(service, follow=True, after=LogCursor(1, {"main-0": seen}))
    request = await east.requests.read()
    assert request.after == {"main-0": seen}
    _call = await answer(east.api, request, {"whole": False})
    await reader
    assert (reader.logs, bool(reader.notes)) == ({"main-0": rest}, noted)


async def test_a_reader_that_leaves_ends_the_agent_s_call_and_frees_its_place(service, east, monkeypatch):
    monkeypatch.setattr(relay, "MAX_READERS_OF_CLUSTER", 1)
    for _ in range(2):
        reader = read(service, follow=True)
        output = {"pod": "main-0", "data": b"a\n", "position": 2}
        call = await answer(east.api, await east.requests.read(), {"output": output})
        await reader.has({"main-0": b"a\n"})
        with pytest.raises(LimitReached):
            await read(service)
        await reader.leave()
        assert (await call.code()).name == "NOT_FOUND"


async def test_a_follower_is_told_of_a_lost_agent_and_goes_on_with_the_next_attempt(service):
    east = await service.attach()
    await service.admin.submit(job(requeue_after_lost=0.01))
    await east.report((await east.told("run")).attempt, running=True)
    await service.admin.reaches("job", "RUNNING")
    watch = service.admin.WatchLogRequests(cluster="east")
    reader = read(service, follow=True)
    output = {"pod": "main-0", "data": b"first\n", "position": 100}
    _left_open = await answer(service.admin, await watch.read(), {"output": output})
    await reader.has({"main-0": b"first\n"})

    east.call.cancel()
    await break_off(service.admin, await watch.read())
    west = await service.attach("west")
    second = (await west.told("run")).attempt
    watch = service.admin.WatchLogRequests(cluster="west")
    request = await watch.read()
    assert (request.attempt, request.after) == (second, {})
    output = {"pod": "main-0", "data": b"second\n", "position": 7}
    _call = await answer(service.admin, request, {"output": output}, {"whole": True})
    await west.succeed(second)

    await reader
    assert reader.logs == {"main-0": b"first\nsecond\n"}
    assert reader.notes == [f"{AWAY}, and no tail of attempt 1 is stored"]


async def test_a_follower_says_once_that_it_waits_for_an_absent_agent(service, east):
    east.call.cancel()
    await service.admin.has_connected()
    reader = read(service, follow=True)
    for _ in range(3):
        await break_off(east.api, await east.requests.read())
    output = {"pod": "main-0", "data": b"back\n", "position": 5}
    _call = await answer(east.api, await east.requests.read(), {"output": output})
    await reader.has({"main-0": b"back\n"})
    assert reader.notes == [f"{AWAY}; waiting for it"]
    await reader.leave()
