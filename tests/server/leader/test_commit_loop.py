"""Nothing is acknowledged, shown or sent before its commit, and a fault loses nothing that was."""

import asyncio
from types import SimpleNamespace

import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from dispatcher.model.reports import AttemptReport
from dispatcher.model.states import Outcome
from dispatcher.scheduling import Engine
from dispatcher.server import ServerConfig
from dispatcher.server.leader import commit_loop
from dispatcher.server.leader import leader as leader_module
from dispatcher.server.runtime import gc_tuning
from tests.support.service import job, refused, until


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(leader_module, "_PROBE_SECONDS", 0.02)


@pytest.fixture
def submitted(monkeypatch):
    """The names of the jobs that have reached an engine."""
    names, submit = [], Engine.submit

    def noting(engine, jobs, *others):
        names.extend(job.name for job in jobs)
        submit(engine, jobs, *others)

    monkeypatch.setattr(Engine, "submit", noting)
    return names


async def serving(service):
    answer = await health_pb2_grpc.HealthStub(service.channel).Check(health_pb2.HealthCheckRequest())
    return answer.status == answer.SERVING


async def test_nothing_is_answered_or_sent_while_its_commit_waits(service, submitted, monkeypatch):
    monkeypatch.setattr(ServerConfig, "silence_seconds", 60)
    await service.restart(heartbeat_seconds=0.3)
    api, agent = service.admin, await service.attach()
    with service.stalled():
        call = api.SubmitJobs(jobs=[job()])
        await until(lambda: submitted)
        clusters = api.ListClusters()
        await agent.receive()  # the stream is alive, and has had time to send
        assert not (await api.ListJobs()).jobs
        assert not (call.done() or clusters.done() or any(page.assignments for page in agent.orders))
    assert (await agent.told("run")).job == (await call).jobs[0].id


async def test_calls_that_arrive_during_a_commit_share_the_next(service, submitted):
    [(before,)] = service.sql("SELECT commits FROM lease")
    with service.stalled():
        calls = [service.admin.SubmitJobs(jobs=[job()]) for _ in range(30)]
        await until(lambda: len(submitted) == 30)
    await asyncio.gather(*calls)
    assert service.sql("SELECT commits - ? <= 2, (SELECT count(*) FROM jobs) FROM lease", before) == [(1, 30)]


async def test_a_key_holds_when_its_first_caller_hangs_up_before_the_commit(service, submitted):
    with service.stalled():
        first = service.admin.SubmitJobs(jobs=[job()], key="k")
        await until(lambda: submitted)
        first.cancel()
        second = service.admin.SubmitJobs(jobs=[job()], key="k")
        await service.admin.ListJobs()
    assert service.sql("SELECT id FROM jobs WHERE id = ?", (await second).jobs[0].id)
    assert submitted == ["job"]


async def test_a_failed_commit_refuses_writes_until_the_database_is_back(service, expect_errors):
    api, agent = service.admin, await service.attach()
    await api.submit(job("kept"))
    run = await agent.told("run")
    watch = api.WatchJobs(selection={"jobs": ["kept"]})
    await watch.read()
    with service.failing():
        with refused("UNAVAILABLE"):
            await api.submit(job("refused"))
        for attempt in (agent.read_to_the_end, watch.read, service.greet, api.ListQueues):
            with refused("UNAVAILABLE"):
                await attempt()
        with refused("UNAVAILABLE"):
            await service.token("ada", admin=True)
        assert not (service.server.healthy() or await serving(service))
        assert await api.state("kept") == "STARTING"
    await until(lambda: serving(service))
    assert [each.job_name for page in agent.orders for each in page.assignments] == ["kept"]
    agent = await service.attach(seen=agent.position)
    assert (await agent.told("run")).attempt == run.attempt
    await api.submit(job("later"))
    assert (await agent.told("run")).job_name == "later"
    assert [each.name for each in (await api.ListJobs()).jobs] == ["kept", "later"]
    assert "the disk is full" in expect_errors.text


async def test_a_result_is_not_settled_unless_its_audit_is_committed_too(service, expect_errors):
    api, agent = service.admin, await service.attach()
    await api.submit(job())
    result = AttemptReport((await agent.told("run")).attempt, gone=True, outcome=Outcome.SUCCEEDED)
    with service.failing("INSERT ON decisions"):
        await agent.report(result.attempt, gone=True, outcome=result.outcome)
        with refused("UNAVAILABLE"):
            await agent.told("settled")
        assert await api.state("job") == "STARTING"
    await until(service.server.healthy)
    agent = await service.attach(seen=agent.position, reports=[result])
    assert await agent.told("settled") == result.attempt
    assert [decision.kind for decision in (await api.ListDecisions(job="job")).decisions] == ["admit", "end"]


@pytest.mark.parametrize("method", ["submit", "schedule", "take_changes"])
async def test_a_fault_in_the_engine_is_cured_by_rebuilding_it(service, monkeypatch, method, expect_errors):
    api, original = service.admin, getattr(Engine, method)
    await api.submit(job("kept"))

    def broken(engine, *arguments):
        monkeypatch.setattr(Engine, method, original)
        original(engine, *arguments)
        raise KeyError("half done")

    monkeypatch.setattr(Engine, method, broken)
    with refused("UNAVAILABLE"):
        await api.submit(job("refused"))
    await until(service.server.healthy)
    await service.attach()
    assert [(queue.waiting, queue.running) for queue in (await api.ListQueues()).queues] == [(0, 1)]
    assert "half done" in expect_errors.text


async def test_a_leader_that_has_lost_its_lease_commits_nothing_until_it_has_a_new_one(
    service, expect_errors
):
    [(usurper,)] = service.sql("SELECT epoch + 1 FROM lease")
    service.sql("UPDATE lease SET epoch = ?", usurper)
    with refused("UNAVAILABLE"):
        await service.admin.submit(job())
    await until(service.server.healthy)
    assert service.sql("SELECT epoch > ?, (SELECT count(*) FROM jobs) FROM lease", usurper) == [(1, 0)]
    assert "no longer leads" in expect_errors.text


async def test_a_cycle_that_is_cut_short_is_taken_up_again(service, monkeypatch):
    await service.attach(cpus=10)
    monkeypatch.setattr(commit_loop, "_CYCLE_SECONDS", 0)
    await service.admin.submit(job(copies=10))
    await until(lambda: service.sql("SELECT count(*) FROM attempts") == [(10,)])


async def test_a_call_s_commit_does_not_wait_in_line_behind_bulk_work(service):
    pacer = service.server.leader.pacer

    async def piece():
        async with pacer.turn():
            await asyncio.Event().wait()

    pieces = [asyncio.create_task(piece()) for _ in range(2)]
    await until(lambda: pacer.crowded)
    await service.admin.submit(job())
    assert service.sql("SELECT count(*) FROM jobs") == [(1,)]
    for each in pieces:
        each.cancel()


async def test_a_long_cycle_goes_on_while_its_commit_waits(service, monkeypatch):
    await service.attach(cpus=10)
    monkeypatch.setattr(commit_loop, "_CYCLE_SECONDS", 0)
    monkeypatch.setattr(commit_loop, "_COMMIT_SECONDS", 60)
    with service.server.leader.reading() as state:
        allocations = state.engine.state.allocations
    with service.stalled():
        call = service.admin.SubmitJobs(jobs=[job(copies=10)])
        await until(lambda: len(allocations) == 10)
    await call
    await until(lambda: service.sql("SELECT count(*) FROM attempts") == [(10,)])


async def test_a_growing_backlog_is_hidden_from_the_garbage_collector(service, monkeypatch):
    freezings = []
    monkeypatch.setattr(gc_tuning, "gc", SimpleNamespace(collect=int, freeze=lambda: freezings.append(None)))
    monkeypatch.setattr(gc_tuning, "_MANY_JOBS", 10)
    monkeypatch.setattr(gc_tuning, "_MORE_JOBS", 5)
    for copies, expected in ((9, 0), (1, 1), (4, 1), (1, 2)):
        await service.admin.submit(job(copies=copies))
        assert len(freezings) == expected


async def test_a_long_cycle_goes_on_although_a_call_waits_at_the_end_of_every_commit(service, monkeypatch):
    await service.attach(cpus=10)
    leader, calls = service.server.leader, []
    monkeypatch.setattr(commit_loop, "_CYCLE_SECONDS", 0)
    write = leader.storage.write

    async def call():
        with leader.changing() as state:
            state.engine.cordon("other", "ada", leader.clock.now(), str(len(calls)))
        await leader.committed()

    async def write_while_a_call_arrives(*arguments):
        calls.append(asyncio.create_task(call()))
        return await write(*arguments)

    with leader.changing() as state:
        state.engine.connect("other", [], leader.clock.now())
    with monkeypatch.context() as patch:
        patch.setattr(leader.storage, "write", write_while_a_call_arrives)
        await service.admin.submit(job(copies=10))
        await until(lambda: service.sql("SELECT count(*) FROM attempts") == [(10,)])
    await asyncio.gather(*calls)
