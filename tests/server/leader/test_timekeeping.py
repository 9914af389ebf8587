import time

import pytest

from dispatcher.server import ServerConfig
from dispatcher.server.leader import timekeeping
from tests.support.service import job, until

YEAR = 365 * 86_400


@pytest.fixture(autouse=True)
def long_silence(monkeypatch):
    """The heartbeat is short only to make the clock's checks frequent, and the scripted agent sends none."""
    monkeypatch.setattr(ServerConfig, "silence_seconds", 60)


@pytest.fixture
def set_clock(monkeypatch):
    real = time.time
    return lambda offset: monkeypatch.setattr("time.time", lambda: real() + offset)


async def running_job(service, **fields):
    await service.restart(heartbeat_seconds=0.5)
    agent = await service.attach()
    await service.admin.submit(job(**fields))
    await agent.report((await agent.told("run")).attempt, running=True)
    await service.admin.reaches("job", "RUNNING")
    return agent


@pytest.mark.parametrize("jump", [YEAR, -YEAR])
async def test_a_passing_jump_of_the_system_s_clock_leaves_no_trace(service, set_clock, caplog, jump):
    await running_job(service, time_limit=3600)
    set_clock(jump)
    await until(lambda: "the system's clock has jumped 365d" in caplog.text)
    during = service.server.leader.clock.now()
    set_clock(0)
    assert await service.admin.state("job") == "RUNNING"
    assert abs(during - time.time()) < 600
    assert abs(service.server.leader.clock.skew()) < 1


async def test_a_lasting_jump_is_followed_both_ways_and_is_no_clusters_silence(
    service, set_clock, monkeypatch
):
    monkeypatch.setattr(timekeeping, "SETTLING_SECONDS", 0)
    agent = await running_job(service, requeue_after_lost=3600)
    agent.call.cancel()
    await service.admin.has_connected()
    leader = service.server.leader
    for offset in (YEAR, 0):
        set_clock(offset)
        await until(lambda: abs(leader.clock.skew()) < 1 and leader.healthy)
        with leader.reading() as state:
            [allocation] = state.engine.state.allocations.values()
            due = allocation.cluster.record.contact.when_silent_for(3600)
        assert 3500 < due - time.time() <= 3600
        await until(lambda: abs(service.sql("SELECT alive_at FROM lease")[0][0] - time.time()) < 600)


async def test_recording_that_the_leader_is_alive_counts_as_no_commit(service):
    (await running_job(service)).call.cancel()
    await service.admin.has_connected()
    [(alive_at, commits)] = service.sql("SELECT alive_at, commits FROM lease")
    await until(lambda: service.sql("SELECT 1 FROM lease WHERE alive_at > ?", alive_at))
    assert service.sql("SELECT commits FROM lease") == [(commits,)]
