"""A job that makes the engine raise is set aside, and the others carry on."""

import asyncio
from contextlib import suppress

import grpc
import pytest

from dispatcher.api.agents import Update
from dispatcher.api.v1 import jobs_pb2
from dispatcher.model.reports import AttemptReport
from dispatcher.model.states import Outcome
from dispatcher.scheduling.actions import admit
from dispatcher.scheduling.cache.cluster_info import ClusterInfo
from dispatcher.scheduling.explain import diagnosis, forward_simulation
from dispatcher.scheduling.feasibility import checker
from dispatcher.scheduling.pending.job_groups import JobGroup
from dispatcher.scheduling.quota import submit_limits
from dispatcher.scheduling.state import lifecycle
from dispatcher.server.leader import job_faults
from dispatcher.server.leader import leader as leader_module
from tests.support.service import job, node, refused, until

BAD = 3  # The job that the engine fails on asks for this many CPUs.


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(leader_module, "_PROBE_SECONDS", 0.01)


@pytest.fixture
def bug(expect_errors):
    """Makes a function raise, after it has done its work, if `gang_of` its arguments is the bad job's."""
    with pytest.MonkeyPatch.context() as patch:

        def plant(owner, name, gang_of):
            real = getattr(owner, name)

            def faulty(*arguments, **options):
                result = real(*arguments, **options)
                if gang_of(*arguments).sets[0].shape.requests["cpu"] == BAD * 1000:
                    raise ZeroDivisionError("a secret")
                return result

            patch.setattr(owner, name, faulty)

        plant.fix = patch.undo
        yield plant


async def retried(call):
    """Repeats the call while the dispatcher is unavailable, as clients and agents do."""

    async def once():
        try:
            return [await call()]
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.UNAVAILABLE:
                raise

    return (await until(once))[0]


@pytest.fixture
async def agent(service):
    """An agent that reconnects, and each time sends the `reports` that its test has set."""

    class Reconnecting:
        def __init__(self):
            self.reports, self.stops, self.settled = [], set(), set()

        async def run(self):
            while True:
                with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                    self.stream = await service.greet()
                    await self.stream.send(
                        Update(nodes=(node(cpus=16),), reports=tuple(self.reports), complete=True)
                    )
                    while True:
                        for orders in self.stream.orders:
                            self.stops |= {each.attempt for each in orders.assignments if not each.run}
                            self.settled.update(orders.settled)
                        await self.stream.receive()
                await asyncio.sleep(0.01)

        async def report(self, *reports):
            self.reports = reports
            await self.stream.send(Update(reports=reports))

    agent = Reconnecting()
    task = asyncio.create_task(agent.run())
    await service.admin.has_connected("east")
    yield agent
    task.cancel()


def row(service, name):
    return next(iter(service.sql("SELECT state, reason FROM jobs WHERE name = ?", name)), None)


def attempt_of(service, name):
    query = "SELECT a.id, a.state FROM attempts a JOIN jobs j ON j.id = job_id WHERE name = ? ORDER BY number"
    return service.sql(query, name)[-1]


async def release(service, name):
    selection = jobs_pb2.Selection(jobs=[name])
    return (await retried(lambda: service.admin.ReleaseJobs(selection=selection))).results[0]


async def others_carry_on(service):
    await retried(lambda: service.admin.submit(job("good"), key="good"))
    await until(lambda: row(service, "good") == ("Starting", None))


@pytest.mark.parametrize(
    ("owner", "name", "gang_of"),
    [
        (JobGroup, "add", lambda group, job: job.terms.gang),
        (checker, "_demand", lambda gang, flavors: gang),
        (admit, "add_pods", lambda attempt, *_: attempt.terms.gang),
        (lifecycle, "start", lambda state, allocation: allocation.attempt.terms.gang),
    ],
    ids=["submitting", "checking", "admitting", "starting"],
)
async def test_a_submitted_job_is_set_aside_until_it_is_released(
    service, agent, bug, monkeypatch, owner, name, gang_of
):
    bug(owner, name, gang_of)
    await retried(lambda: service.admin.submit(job("bad", cpus=BAD, copies=3), key="bad"))
    await until(lambda: row(service, "bad-2") == ("Pending", "Held"))
    await others_carry_on(service)
    assert service.sql("SELECT count(*) FROM attempts") == [(1,)]
    audit = service.sql(
        "SELECT kind, d.reason FROM decisions d JOIN jobs j ON j.id = job_id WHERE name = 'bad-0'"
    )
    assert [each for each in audit if each[0] != "wait"] == [("hold", "SetAside")]
    shown = (await service.admin.GetJob(job="bad-0")).job.message
    assert "set aside" in shown and "ZeroDivisionError" in shown and "secret" not in shown
    assert shown in str(await service.admin.ExplainJob(job="bad-0"))

    monkeypatch.setattr(job_faults, "RELEASE_PAUSE", 0)
    with suppress(grpc.aio.AioRpcError):
        await service.admin.ReleaseJobs(selection=jobs_pb2.Selection(jobs=["bad-0"]))
    monkeypatch.setattr(job_faults, "RELEASE_PAUSE", 60)
    await until(lambda: row(service, "bad-0") == ("Pending", "Held"))
    assert "caused an error again" in str(await release(service, "bad-0"))
    bug.fix()
    monkeypatch.setattr(job_faults, "RELEASE_PAUSE", 0)
    await release(service, "bad-0")
    await until(lambda: row(service, "bad-0") == ("Starting", None))


async def test_a_dispatcher_starts_though_it_cannot_load_a_waiting_job(service, bug):
    await service.admin.submit(job("bad", cpus=BAD), job("good"))
    bug(JobGroup, "add", lambda group, job: job.terms.gang)
    await service.restart()
    await until(lambda: service.server.leader.healthy)
    assert (row(service, "bad"), row(service, "good")) == (("Pending", "Held"), ("Pending", None))
    await service.restart()
    assert service.server.leader.healthy


async def test_a_running_job_is_stopped_and_cannot_run_twice(service, agent, bug):
    await service.admin.submit(job("bad", cpus=BAD))
    await until(lambda: row(service, "bad") == ("Starting", None))
    attempt, _ = attempt_of(service, "bad")
    bug(lifecycle, "_apply_progress", lambda state, allocation, report: allocation.attempt.terms.gang)
    await agent.report(AttemptReport(attempt, running=True))
    await until(lambda: attempt in agent.stops)
    assert row(service, "bad") == ("Pending", "Held")
    await others_carry_on(service)
    assert "still has pods" in str(await release(service, "bad"))
    bug.fix()
    await agent.report(AttemptReport(attempt, gone=True))
    await until(lambda: attempt in agent.settled)
    await release(service, "bad")
    await until(lambda: row(service, "bad") == ("Starting", None))
    assert service.sql("SELECT attempts, failures FROM jobs WHERE name = 'bad'") == [(2, 0)]


async def test_an_attempt_that_cannot_even_be_booked_is_still_stopped(service, agent, bug):
    await service.admin.submit(job("bad", cpus=BAD))
    await until(lambda: row(service, "bad") == ("Starting", None))
    attempt, _ = attempt_of(service, "bad")
    bug(ClusterInfo, "rebook", lambda cluster, allocation: allocation.attempt.terms.gang)
    await agent.report(AttemptReport(attempt, running=True, outcome=Outcome.FAILED))
    await until(lambda: attempt in agent.stops)
    assert (row(service, "bad"), attempt_of(service, "bad")) == (("Pending", "Held"), (attempt, "Ended"))
    await others_carry_on(service)


async def test_a_fault_that_strikes_many_running_jobs_stops_only_a_few(
    service, agent, bug, caplog, monkeypatch
):
    monkeypatch.setattr(job_faults, "MOST_STOPPED", 1)
    await service.admin.submit(job("bad", cpus=BAD, copies=3))
    await until(lambda: row(service, "bad-2") == ("Starting", None))
    bug(lifecycle, "_apply_progress", lambda state, allocation, report: allocation.attempt.terms.gang)
    await agent.report(*(AttemptReport(attempt_of(service, f"bad-{n}")[0], running=True) for n in range(3)))
    await until(lambda: caplog.text.count("rebuilding from the database") > 7)
    bug.fix()
    await until(lambda: row(service, "bad-2") == ("Running", None))
    assert [row(service, f"bad-{n}")[0] for n in range(3)] == ["Pending", "Running", "Running"]


async def test_a_single_error_sets_nothing_aside(service, agent, bug):
    def once(attempt, *_):
        bug.fix()
        return attempt.terms.gang

    bug(admit, "add_pods", once)
    await retried(lambda: service.admin.submit(job("bad", cpus=BAD), key="bad"))
    await until(lambda: row(service, "bad") == ("Starting", None))


async def test_an_error_while_checking_refuses_the_submission_and_reloads_nothing(service, bug, caplog):
    bug(submit_limits, "check_spec", lambda tree, flavors, spec: spec.gang())
    with refused("INVALID_ARGUMENT", "jobs[1]"):
        await service.admin.submit(job("good"), job("bad", cpus=BAD))
    assert "rebuilding" not in caplog.text


@pytest.mark.parametrize(
    ("owner", "name", "gang_of"),
    [
        (diagnosis, "in_the_way", lambda situation: situation.gang),
        (forward_simulation, "_stopping", lambda attempt: attempt.terms.gang),
    ],
    ids=["diagnosing", "estimating"],
)
async def test_an_error_in_an_explanation_only_shortens_it(service, bug, caplog, owner, name, gang_of):
    await service.attach(cpus=BAD)
    await service.admin.submit(job("bad", cpus=BAD, copies=2, time_limit=60))
    bug(owner, name, gang_of)
    explanation = str(await service.admin.ExplainJob(job="bad-1"))
    assert "no cluster has room" in explanation and "caused an error" in explanation
    assert "rebuilding" not in caplog.text
