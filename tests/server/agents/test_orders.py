"""What an agent is told, and how little of it depends on reading the database."""

import asyncio
import threading
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from dispatcher.api.agents import Heartbeat, Update
from dispatcher.api.specs import spec_to_proto
from dispatcher.model.specs import JobSpec, PodSet
from dispatcher.server import ServerConfig
from dispatcher.server.leader import storage
from dispatcher.store.schema.documents import JOB_SPEC
from tests.support.service import PATIENCE, job, node, until


@asynccontextmanager
async def slow_reads(read, count):
    """Keeps that many reads waiting, as slow queries would."""
    begun, released = [], threading.Event()

    def slow(connection):
        begun.append(None)
        released.wait(PATIENCE)

    reads = asyncio.gather(*(read(slow) for _ in range(count)))
    try:
        await until(lambda: len(begun) == count)
        yield
        assert not reads.done()
    finally:
        released.set()
        await reads


async def test_slow_reads_hold_up_no_other_client(service):
    async with slow_reads(service.server.leader.storage.read, storage._READERS - 1):
        await service.admin.submit(job())
        assert await service.admin.state("job") == "PENDING"


async def test_an_agent_connects_and_works_while_users_reads_take_every_thread(service):
    await service.admin.submit(job())
    async with slow_reads(service.server.leader.storage.read, storage._READERS):
        agent = await service.attach()
        await agent.succeed((await agent.told("run")).attempt)


async def test_heartbeats_go_on_while_orders_wait_for_sql(service, monkeypatch):
    monkeypatch.setattr(ServerConfig, "silence_seconds", 60)
    await service.admin.submit(job())
    await service.admin.HoldJobs(selection={"jobs": ["job"]})
    await service.restart(heartbeat_seconds=0.02)
    agent = await service.attach()
    async with slow_reads(service.server.leader.storage.read_for_agents, storage._READERS_FOR_AGENTS):
        await service.admin.ReleaseJobs(selection={"jobs": ["job"]})
        heartbeats = 0
        while heartbeats < 10:
            heartbeats += await agent.receive() == Heartbeat()
        assert not any(orders.assignments for orders in agent.orders)
    assert (await agent.told("run")).job_name == "job"


async def test_a_stop_and_its_settling_need_no_read(service):
    agent = await service.attach()
    await service.admin.submit(job())
    attempt = (await agent.told("run")).attempt
    async with slow_reads(service.server.leader.storage.read_for_agents, storage._READERS_FOR_AGENTS):
        await service.admin.CancelJobs(selection={"jobs": ["job"]})
        assert (await agent.told("stop")).attempt == attempt
        await agent.succeed(attempt)


@pytest.mark.parametrize("size", [10, 100_000])
async def test_copies_in_one_message_read_their_spec_once(service, monkeypatch, size):
    pods = PodSet("main", command=("echo", "x" * size))
    await service.admin.submit(job("first"), spec_to_proto(JobSpec("sweep", (pods,), copies=30)), job("last"))
    earlier = await service.attach()
    for _ in range(32):
        await earlier.told("run")
    loaded, load = [], JOB_SPEC.load
    monkeypatch.setattr(JOB_SPEC, "load", lambda stored: loaded.append(stored["name"]) or load(stored))
    agent = await service.greet()
    told = [await agent.told("run") for _ in range(32)]
    assert [(each.job_name, each.copy) for each in told] == [
        ("first", 0),
        *((f"sweep-{copy}", copy) for copy in range(30)),
        ("last", 0),
    ]
    assert all(each.spec.pod_sets[0].command == pods.command for each in told[1:-1])
    assert sorted(loaded) == ["first", "last", "sweep"]


async def test_a_commit_and_a_full_exchange_give_the_same_assignment(service):
    tolerations = [{"key": "spot"}]
    flavors = [
        {"name": name, "node_selector": {"kind": name}, "tolerations": tolerations}
        for name in ("spot", "unused")
    ]
    await service.admin.ApplyFleet(fleet={"flavors": flavors})
    features = ["flavor-tolerations"]
    agent = await service.greet(features=features)
    await agent.send(Update(nodes=(replace(node(), labels={"kind": "spot"}),), complete=True))
    await service.admin.submit(job())
    starting = await agent.told("run")
    assert {name: [each.key for each in listed] for name, listed in starting.tolerations.items()} == {
        "spot": ["spot"]
    }
    await agent.report(starting.attempt, running=True)
    await service.admin.reaches("job", "RUNNING")
    assert not starting.launched
    assert await (await service.greet(features=features)).told("run") == replace(starting, launched=True)


async def test_a_job_that_starts_soon_runs_with_no_read_and_one_assignment(service):
    agent = await service.attach()
    async with slow_reads(service.server.leader.storage.read_for_agents, storage._READERS_FOR_AGENTS):
        await service.admin.submit(job("other", cpus=3), job("sweep", copies=2))
        first, second = await agent.told("run"), await agent.told("run")
        await agent.report(second.attempt, running=True)
        await service.admin.reaches("sweep-1", "RUNNING")
        await agent.succeed(second.attempt)
    assert [each for orders in agent.orders for each in orders.assignments] == [first, second]
    assert (second.job_name, second.copy, second.spec.name) == ("sweep-1", 1, "sweep")
