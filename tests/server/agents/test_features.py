"""A job goes only to agents that know all of its fields. Here `labels` plays a field that came later."""

import pytest

from dispatcher.api.agents import Update
from dispatcher.model.features import FEATURES, Feature
from tests.support.service import job, node, until

NEWER = {"features": ["labels", "of-a-later-release"]}


@pytest.fixture(autouse=True)
def later_field(monkeypatch):
    monkeypatch.setitem(FEATURES, "labels", Feature("labels"))


def labelled(**fields):
    return job("labelled", labels={"team": "a"}, **fields)


async def wait_for_reason(service, name, reason):
    async def found():
        summary = (await service.admin.GetJob(job=name)).job
        return summary.reason == reason and summary

    return await until(found)


async def test_a_job_waits_for_an_agent_with_its_feature_while_others_run(service):
    older = await service.attach("east")
    await service.admin.submit(labelled(), job("plain"))
    assert (await older.told("run")).job_name == "plain"
    waiting = await wait_for_reason(service, "labelled", "NeverFits")
    assert "east lacks agent feature labels" in waiting.message

    newer = await service.attach("west", **NEWER)
    assert (await newer.told("run")).spec.labels == {"team": "a"}


async def test_features_outlast_a_change_of_offers_and_a_restart(service):
    agent = await service.attach(**NEWER)
    await agent.send(Update(offers=frozenset({"x"})))
    await until(lambda: '"x"' in service.sql("SELECT offers FROM clusters")[0][0])
    await service.restart()
    await service.admin.submit(labelled())
    waiting = await wait_for_reason(service, "labelled", "NoUsableCluster")
    assert "east is not connected" in waiting.message


@pytest.mark.parametrize("state", ["STARTING", "RUNNING"])
async def test_an_older_agent_that_takes_over_is_only_told_to_stop_the_attempt(service, state):
    newer = await service.attach(**NEWER)
    await service.admin.submit(labelled(), job("plain"))
    attempt = (await newer.told("run")).attempt
    await newer.report(attempt, running=state == "RUNNING")
    await service.admin.reaches("labelled", state)

    older = await service.attach(process="older")
    assert (await older.told("stop")).attempt == attempt
    await older.report(attempt, gone=True)
    assert await older.told("settled") == attempt
    assert [a.job_name for orders in older.orders for a in orders.assignments if a.run] == ["plain"]
    await wait_for_reason(service, "labelled", "NeverFits")  # It had no retries, and used none.

    elsewhere = await service.attach("west", **NEWER)
    assert (await elsewhere.told("run")).number == 2


async def test_a_claim_from_before_a_restart_is_withdrawn_if_the_agent_is_older(service):
    newer = await service.attach(**NEWER)
    await service.admin.submit(job("victim", cpus=2))
    victim = (await newer.told("run")).attempt
    await service.admin.submit(labelled(priority=1))
    await wait_for_reason(service, "labelled", "WaitingForVictims")
    await service.stop_server()
    await service.restart()

    older = await service.greet()
    await older.send(Update(nodes=(node(),), complete=True))
    await older.report(victim, gone=True)
    assert (await older.told("run")).job_name == "victim"
    await wait_for_reason(service, "labelled", "NeverFits")
