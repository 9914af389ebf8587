import asyncio

import pytest

from dispatcher.api.agents import Heartbeat, Hello, Update
from dispatcher.model.reports import AttemptReport
from dispatcher.model.specs import Backend
from dispatcher.model.states import Outcome
from tests.support.service import ScriptedAgent, job, node, refused, until


async def test_a_cluster_counts_only_once_its_full_exchange_is_in(service):
    api, agent = service.admin, await service.greet()
    await api.submit(job(cpus=4))
    await agent.send(Update(nodes=(node("a"),)))
    assert not ((await api.ListClusters()).clusters or service.server.connected_clusters())
    await agent.send(Update(nodes=(node("b"),), complete=True))
    await api.has_connected("east")
    assert service.server.connected_clusters() == {"east"}
    assert service.sql("SELECT name FROM nodes ORDER BY 1") == [("a",), ("b",)]
    await agent.send(Update(nodes=(node("c", cpus=4),), removed_nodes=("a",), offers=frozenset({"x"})))
    assert [pod.node for pod in (await agent.told("run")).pods] == ["c"]
    assert service.sql("SELECT name FROM nodes ORDER BY 1") == [("b",), ("c",)]
    assert service.sql("SELECT offers, records_id FROM clusters") == [('["x"]', "records")]


async def test_after_a_restart_jobs_are_there_and_attempts_carry_on(service):
    api, agent = service.admin, await service.attach()
    submitted = await api.submit(job("runs"), job("ends"), job("waits", cpus=2), job("held"))
    await api.HoldJobs(selection={"jobs": ["held"]})
    runs, ends = [(await agent.told("run")).attempt for _ in range(2)]
    await agent.report(runs, running=True)
    await api.reaches("runs", "RUNNING")
    await service.restart()
    assert [each.id for each in (await api.ListJobs()).jobs] == [each.id for each in submitted]
    reports = [AttemptReport(runs, running=True), AttemptReport(ends, gone=True, outcome=Outcome.SUCCEEDED)]
    agent = await service.attach(seen=agent.position, reports=reports)
    assert [(run.attempt, run.launched) for run in agent.orders[0].assignments] == [
        (runs, True),
        (ends, False),
    ]
    assert await agent.told("settled") == ends
    await agent.report(runs, gone=True, outcome=Outcome.SUCCEEDED)
    assert (await agent.told("run")).job_name == "waits"
    assert service.sql("SELECT attempts, reason FROM jobs ORDER BY seq") == [(1, None)] * 3 + [(0, "Held")]


async def test_a_full_exchange_larger_than_a_message_arrives_whole(service):
    await service.attach()
    spec = job(cpus=0, copies=100)
    spec.pod_sets[0].env["PADDING"] = "x" * 60_000
    await service.admin.submit(spec)
    await until(lambda: service.sql("SELECT count(*) FROM attempts") == [(100,)])  # A cycle may yield.
    agent = await service.greet()
    assert sorted(run.copy for page in agent.orders for run in page.assignments) == list(range(100))
    assert len(agent.orders) > 5


@pytest.mark.parametrize(("process", "code"), [("another", "ABORTED"), ("process", "UNAVAILABLE")])
async def test_a_newer_stream_fences_the_older(service, process, code):
    older = await service.attach()
    newer = await service.attach(process=process)
    with refused(code):
        await older.read_to_the_end()
    await service.admin.submit(job())
    assert (await newer.told("run")).job_name == "job"


async def test_a_dead_agent_s_late_dial_does_not_make_its_successor_exit(service):
    successor = await service.attach()
    late = await service.greet(process="dead")
    await service.admin.has_connected()
    late.call.cancel()
    with refused("UNAVAILABLE", "gone again"):
        await successor.read_to_the_end()


async def test_a_name_is_bound_to_its_records_until_the_cluster_is_deleted(service):
    await service.attach()
    await service.restart()
    owner = await service.attach()
    with refused("ALREADY_EXISTS", "dispatcher delete cluster east"):
        await service.greet(records="others")
    assert await service.admin.connected() == {"east"}
    await service.admin.DeleteCluster(name="east")
    with refused("NOT_FOUND", "was deleted"):
        await owner.read_to_the_end()
    await service.attach(records="others")
    assert service.sql("SELECT records_id FROM clusters") == [("others",)]


async def test_a_silent_agent_is_cut_off_and_its_job_stays(service):
    await service.admin.submit(job())
    await service.restart(heartbeat_seconds=0.2)
    api, agent = service.admin, await service.greet()  # `attach` would be silent while it waits for a commit.
    await agent.send(Update(nodes=(node(),), complete=True))
    beats = 0
    while beats < 9:  # longer than the silence that is allowed
        await agent.send(Heartbeat())
        beats += isinstance(await agent.receive(), Heartbeat)
    with refused("UNAVAILABLE", "silent"):
        await agent.read_to_the_end()
    assert (await api.connected(), await api.state("job")) == (set(), "STARTING")
    assert (await api.submit(job("later")))[0].reason == "NoUsableCluster"


@pytest.mark.parametrize("politely", [True, False])
async def test_an_agent_that_hangs_up_is_disconnected(service, politely):
    agent = await service.attach()
    if politely:
        await agent.call.done_writing()
    else:
        agent.call.cancel()
    await service.admin.has_connected()


async def test_reports_of_attempts_that_are_not_live_here_change_nothing(service):
    api, east = service.admin, await service.attach()
    await api.submit(job("done"), job("runs"))
    done, runs = [(await east.told("run")).attempt for _ in range(2)]
    await east.succeed(done)
    await east.report("a-unknown", running=True)
    await east.report(done, running=True)
    assert (await east.told("stop")).attempt == done  # and not the unknown one
    await east.report(done, gone=True, outcome=Outcome.FAILED)
    assert await east.told("settled") == done
    west = await service.attach("west")
    await west.succeed(runs)
    assert not any(page.assignments for page in west.orders)
    assert (await api.state("done"), await api.state("runs")) == ("SUCCEEDED", "STARTING")


async def test_an_agent_that_stops_reading_holds_up_no_other_and_can_be_fenced(service):
    await service.attach("stuck")
    east = await service.attach("east")
    spec = job("bulky", cpus=0, copies=100, clusters=("stuck",))
    spec.pod_sets[0].env.update({f"PADDING{n}": "x" * 100_000 for n in range(3)})
    await service.admin.submit(spec)
    await service.admin.submit(job(clusters=("east",)))
    await east.succeed((await east.told("run")).attempt)
    await service.admin.CancelJobs(selection={"labels": {"sweep": "bulky"}})
    successor = await service.greet("stuck", process="another")
    assert [each.run for page in successor.orders for each in page.assignments] == [False] * 100


@pytest.mark.parametrize(
    ("messages", "text"),
    [
        ([Heartbeat()], "first message"),
        ([Hello("../x", "r", "p", Backend.LOCAL)], "cluster"),
        ([Hello("x", "", "p", Backend.LOCAL)], "recordsId"),
        ([Hello("x", "r", "p", Backend.LOCAL, features=frozenset({"a\0"}))], "features"),
        ([Hello("x", "r", "p", Backend.LOCAL, features=frozenset(map(str, range(1001))))], "features"),
        ([Hello("x", "r", "p", Backend.LOCAL)] * 2, "only once"),
        ([Hello("x", "r", "p", Backend.LOCAL), Update((node(cpus=-1),), complete=True)], "nodes['node']"),
    ],
)
async def test_a_bad_message_ends_its_stream_and_registers_nothing(service, messages, text):
    agent = ScriptedAgent(service.admin.Attach())
    for message in messages:
        await agent.send(message)
    with refused("INVALID_ARGUMENT", text):
        await agent.read_to_the_end()
    assert not (await service.admin.ListClusters()).clusters


async def test_a_drain_requeues_at_its_deadline_and_the_job_moves(service):
    api, east = service.admin, await service.attach("east")
    await api.submit(job())
    run, west = await asyncio.gather(east.told("run"), service.attach("west"))
    await api.CordonCluster(name="west")
    await api.DrainCluster(name="east", deadline={"nanos": 1})
    await east.told("stop")
    with refused("FAILED_PRECONDITION"):
        await api.DeleteQueue(name="default")
    await east.report(run.attempt, gone=True)
    await east.told("settled")
    assert (await api.GetJob(job="job")).job.reason == "NoUsableCluster"
    await api.UncordonCluster(name="west")
    assert (await west.told("run")).number == 2
