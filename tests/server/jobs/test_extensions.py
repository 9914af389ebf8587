from dispatcher.api.agents import Update
from dispatcher.model.features import FIXED_LIMIT_OFFER, TIME_EXTENSIONS
from dispatcher.model.pipelines import dependency_from_text
from dispatcher.model.states import Outcome
from tests.support.service import job, refused, until

NEW = [TIME_EXTENSIONS.name]


async def extend(api, name, seconds, key=""):
    [result] = (await api.ExtendJobs(selection={"jobs": [name]}, by={"seconds": seconds}, key=key)).results
    return result.refusal.message or result.job.time_limit.seconds


async def test_the_agent_is_told_and_a_repeat_adds_nothing_even_after_a_restart(service):
    agent = await service.attach(cpus=1, features=NEW)
    await service.admin.submit(job("sweep", copies=2, time_limit=100))
    await agent.told("run")
    assert await extend(service.admin, "sweep-0", 50, key="once") == 150
    told = await agent.told("run")
    assert (told.spec.time_limit, told.extension) == (150, 50)
    await service.restart()
    told = await (await service.greet(features=NEW)).told("run")
    assert (told.spec.time_limit, told.extension) == (150, 50)
    assert await extend(service.admin, "sweep-0", 50, key="once") == 150
    assert [each.time_limit.seconds for each in (await service.admin.ListJobs()).jobs] == [150, 100]
    assert await extend(service.admin, "sweep-1", 50) == 150
    assert service.sql("SELECT count(*) FROM terms") == [(1,)]
    assert service.sql("SELECT count(*) FROM decisions WHERE kind = 'extend'") == [(2,)]


async def test_an_older_agent_gets_only_jobs_that_were_extended_while_they_waited(service):
    agent = await service.attach(cpus=1)
    await service.admin.submit(job("sweep", copies=2, time_limit=100))
    first = await agent.told("run")
    assert "too old" in await extend(service.admin, "sweep-0", 50)
    assert await extend(service.admin, "sweep-1", 50) == 150
    await agent.report(first.attempt, gone=True, outcome=Outcome.SUCCEEDED)
    assert (await agent.told("run")).spec.time_limit == 150


async def test_pods_that_an_older_agent_started_keep_their_limit(service):
    agent = await service.attach(features=NEW)
    await service.admin.submit(job("old", time_limit=100))
    offer = FIXED_LIMIT_OFFER + (await agent.told("run")).attempt
    await agent.send(Update(offers=frozenset([offer])))
    await until(lambda: offer in service.sql("SELECT offers FROM clusters")[0][0])
    assert "older agent" in await extend(service.admin, "old", 50)


async def test_jobs_that_are_held_throttled_or_wait_for_others_keep_waiting(service):
    agent = await service.attach(cpus=8, features=NEW)
    after = (dependency_from_text("sweep"),)
    await service.admin.submit(
        job("sweep", copies=3, max_running=1, time_limit=100), job("report", after=after, time_limit=100)
    )
    first = await agent.told("run")
    await service.admin.HoldJobs(selection={"jobs": ["sweep-2"]})
    results = (await service.admin.ExtendJobs(selection={"mine": True}, by={"seconds": 50})).results
    assert [(each.job.time_limit.seconds, each.job.reason) for each in results] == [
        (150, reason) for reason in ("", "Throttled", "Held", "WaitingForJobs")
    ]
    await agent.succeed(first.attempt)
    await service.admin.reaches("sweep-1", "STARTING")


async def test_only_its_owner_extends_a_job_and_only_by_some_time(service):
    await service.admin.submit(job("theirs", time_limit=100))
    assert "belongs to" in await extend(await service.token("ada", queues=["default"]), "theirs", 50)
    for seconds in (0, -5):
        with refused("INVALID_ARGUMENT", "by"):
            await extend(service.admin, "theirs", seconds)
