"""An older copy of the database runs no job twice."""

import asyncio
import shutil
from dataclasses import replace

import pytest

from dispatcher.api.agents import Heartbeat, Update
from dispatcher.model.reports import AttemptReport, PodReport
from dispatcher.model.states import Outcome, Reason
from dispatcher.server import recover_offline
from dispatcher.server.leader import leader as leader_module
from tests.support.service import PATIENCE, job, node, refused, until

pytestmark = pytest.mark.usefixtures("expect_errors")


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(leader_module, "_PROBE_SECONDS", 0.02)


def back_up(service):
    """Returns what stops the dispatcher and restores the copy."""
    copy = service.database.with_name(f"backup-{service.sql('SELECT commits FROM lease')[0][0]}")
    service.sql("VACUUM INTO ?", str(copy))

    async def restore():
        await service.stop()
        shutil.copy(copy, service.database)

    return restore


async def recover(service):
    answer = await service.admin.Recover()
    await until(service.server.healthy)
    return answer.held, answer.unconfirmed


async def reason(service, name):
    return (await service.admin.GetJob(job=name)).job.reason


@pytest.fixture
async def restored(service):
    """Stopped, on a copy in which `ran` waits. Gives what east has seen since, which is more."""
    east = await service.attach(cpus=1)
    await service.attach("west", cpus=0)
    await service.admin.CordonCluster(name="east")
    await service.admin.submit(job("ran"))
    restore = back_up(service)
    await service.admin.UncordonCluster(name="east")
    await east.succeed((await east.told("run")).attempt)
    await restore()
    return east.position


async def test_a_mismatch_is_shown_everywhere_and_lasts_until_recover(service, restored, expect_errors):
    api = service.admin
    await service.start()
    for _ in range(10):  # its count of commits catches up
        await api.CordonCluster(name="west")
        await api.UncordonCluster(name="west")
    for _ in range(2):
        with refused("FAILED_PRECONDITION", "dispatcher recover"):
            await service.greet(seen=restored)
    await service.restart()
    await api.DeleteCluster(name="east")
    await service.attach("west")
    answer = await api.SubmitJobs(jobs=[job("new")])
    assert "older copy" in answer.warnings[0] and "older copy" in expect_errors.text
    assert [each.reason for each in (await api.ListJobs()).jobs] == ["AwaitingRecovery"] * 2
    assert [c.spec.name for c in (await api.ListClusters()).clusters if "older copy" in c.doubt] == ["east"]

    assert await recover(service) == (2, 0)
    west = await service.attach("west")
    await api.ReleaseJobs(selection={"jobs": ["new"]})
    assert (await west.told("run")).job_name == "new"
    assert await reason(service, "ran") == "Held"
    assert (await service.greet(seen=restored)).welcome.recovered
    audit = service.sql("SELECT reason, actor FROM decisions WHERE kind = 'recover' ORDER BY id")
    assert audit == [("Doubted", "dispatcher"), ("Recovered", "admin")]


async def test_a_quicker_agent_is_given_nothing_before_the_one_that_knows_better(service, restored):
    await service.start()
    await service.attach("west")
    waiting = (await service.admin.GetJob(job="ran")).job
    assert (waiting.reason, "the cluster east" in waiting.message) == ("NoUsableCluster", True)
    watch = service.admin.WatchJobs(selection={"jobs": ["ran"]})
    await watch.read()
    with refused("FAILED_PRECONDITION"):
        await service.greet(seen=restored)
    assert (await watch.read()).jobs[0].reason == "AwaitingRecovery"
    assert service.sql("SELECT count(*) FROM attempts") == [(0,)]


@pytest.mark.parametrize(("clusters", "heartbeat"), [((), 0.2), (("west",), 1000)])
async def test_an_absent_cluster_delays_a_start_briefly_and_only_if_it_matters(service, clusters, heartbeat):
    await service.attach("east", cpus=0)
    await service.admin.submit(job(clusters=clusters))
    await service.restart(heartbeat_seconds=heartbeat)
    west = await service.greet("west")
    await west.send(Update(nodes=(node(),), complete=True))
    async with asyncio.timeout(PATIENCE):
        while not any(orders.assignments for orders in west.orders):
            await west.send(Heartbeat())  # A silent agent is cut off soon after the delay has ended.
            await west.receive()
    assert (await west.told("run")).job_name == "job"


@pytest.mark.parametrize("running", [False, True])
async def test_recovering_in_the_database_answers_agents_that_come_later(service, restored, running):
    if running:
        await service.start()
    assert recover_offline(None, service.config.home)[1].held == 1
    if running:
        with refused("UNAVAILABLE"):
            await service.admin.submit(job())
        await until(service.server.healthy)
    else:
        await service.start()
    await service.attach("west")
    east = await service.attach(seen=restored)
    assert east.welcome.recovered and await reason(service, "ran") == "Held"
    assert not (await service.greet(seen=east.position)).welcome.recovered


async def test_one_recovery_does_not_answer_for_the_next_restore(service):
    await recover(service)
    restore = back_up(service)
    await service.admin.submit(job())
    east = await service.greet()
    await restore()
    await service.start()
    with refused("FAILED_PRECONDITION", "older copy"):
        await service.greet(seen=east.position)


async def test_an_older_copy_is_noticed_even_by_an_agent_with_newer_records(service, restored):
    await service.start()
    with refused("FAILED_PRECONDITION", "older copy"):
        await service.greet(seen=restored, records="newer")


async def test_attempts_of_the_backup_go_on_if_they_are_there_and_never_start_again(service):
    api, east = service.admin, await service.attach(cpus=4)
    await api.submit(job("runs", retries=1), job("starting"), job("retries", retries=1), job("once"))
    runs, *ended = [(await east.told("run")).attempt for _ in range(4)]
    for attempt in ended[1:]:
        await east.report(attempt, running=True)
    await api.reaches("once", "RUNNING")
    restore = back_up(service)
    for attempt in ended:
        await east.succeed(attempt)
    await restore()
    await service.start()
    assert await recover(service) == (0, 4)

    east = await service.attach(cpus=4, seen=east.position, reports=[AttemptReport(runs, running=True)])
    assert [run.launched for run in east.orders[0].assignments] == [True] * 4
    for attempt in ended:
        await east.report(attempt, outcome=Outcome.FAILED, reason=Reason.LOST)
        assert (await east.told("stop")).attempt == attempt
    await service.restart()
    east = await service.attach(cpus=4, seen=east.position)
    for attempt in ended:
        await east.report(attempt, gone=True)
        await east.told("settled")
    assert [await reason(service, name) for name in ("starting", "retries", "once")] == [
        "Held",
        "Held",
        "Lost",
    ]
    await east.report(runs, gone=True, outcome=Outcome.FAILED, reason=Reason.POD_FAILED)
    await east.told("settled")
    assert await reason(service, "runs") in ("Backoff", "")  # it was confirmed, so it retries as ever


async def test_an_attempt_that_the_database_lacks_is_left_to_run_and_audited(service, restored):
    await service.start()
    await recover(service)
    ran = (await service.admin.GetJob(job="ran")).job.id
    report = AttemptReport("a-later", running=True, pods=(PodReport(0, log="/logs/0"),), job=ran)
    east = await service.attach(seen=restored, reports=[report])
    await until(lambda: service.sql("SELECT 1 FROM decisions WHERE attempt_id = 'a-later'"))
    await east.report("a-later", gone=True, outcome=Outcome.SUCCEEDED, job=ran)
    await east.told("settled")
    told = [
        d.message for d in (await service.admin.ListDecisions(job="ran")).decisions if d.kind == "recover"
    ]
    assert [message.partition("not know ")[2] for message in told] == [
        "is left to run; log: /logs/0",
        "has ended (succeeded)",
    ]
    assert not any(page.assignments for page in east.orders)


@pytest.mark.parametrize("cure", ["new records", "delete", "recover"])
async def test_an_agent_of_another_database_stops_admissions_until_it_is_cured(service, cure):
    api, west = service.admin, await service.attach("west")
    foreign = replace(west.position, database_id="another", epoch=2**64 - 1)
    with refused("FAILED_PRECONDITION", "another database"):
        await service.greet(seen=foreign)
    assert (await api.submit(job()))[0].reason == "AwaitingRecovery"
    if cure == "recover":
        await recover(service)
        assert (await service.greet(seen=foreign)).welcome.recovered
        west = await service.attach("west")
        await api.ReleaseJobs(selection={"jobs": ["job"]})
    else:
        await (api.DeleteCluster(name="east") if cure == "delete" else service.greet(records="new"))
    assert (await west.told("run")).job_name == "job"
    await service.restart()
    assert not service.server.mismatched_clusters()


async def test_every_machine_is_awaited_and_checked_by_itself(service):
    await service.attach_machine("m1", cpus=0)
    m2 = await service.attach_machine("m2")
    await service.admin.CordonCluster(name="lab")
    await service.admin.submit(job("ran", clusters=("lab",)))
    restore = back_up(service)
    await service.admin.UncordonCluster(name="lab")
    await m2.succeed((await m2.told("run")).attempt)
    await restore()

    await service.start()
    await service.attach_machine("m1")
    assert "the node m2 of lab" in (await service.admin.GetJob(job="ran")).job.message
    with refused("FAILED_PRECONDITION", "the node 'm2' of the cluster 'lab' has seen commits"):
        await service.attach_machine("m2", seen=m2.position)
    await service.attach_machine("m1")
    assert await reason(service, "ran") == "AwaitingRecovery"
    assert await recover(service) == (1, 0)
    assert (await service.attach_machine("m2", seen=m2.position)).welcome.recovered
