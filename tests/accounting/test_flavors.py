"""Flavors and users in the API, in usage reports and in exports."""

import pytest

from dispatcher.client import Flavor, FlavorStatus, Invalid, NotFound, Scope
from tests.accounting.test_export import Export
from tests.support.past import hour
from tests.support.postgres import only_on
from tests.support.scenarios import cluster, job, nodes, pods

FLAVORS = [
    {"name": "fast", "nodeSelector": {"model": "h"}},
    {"name": "spot", "clusters": ["cloud"], "tolerations": [{"key": "spot", "operator": "Exists"}]},
]
LAB = {"name": "lab", "shareBy": "user", "perUser": {"maxRunning": 1}, "flavors": {"spot": {}}}


@pytest.fixture
def past(past):
    """Ada's second job waits an hour for her first, while Bo's starts at once."""
    east = cluster("east", nodes("h", 2, {"model": "h"}, used={"cpu": 1}, cpu=4), nodes("plain", cpu=8))
    cloud = cluster("cloud", nodes(taints=[{"key": "spot"}], cpu=2))
    past.apply(east, cloud, queues=[LAB], flavors=FLAVORS)
    past.submit(job("first", pods(cpu=3), queue="lab", flavors=["fast"]))
    past.submit(job("second", pods(cpu=8), queue="lab"))
    past.submit(job("cheap", pods(cpu=2), queue="lab", flavors=["spot", "fast"]), user="bo")
    past.at(1).end("first")
    past.at(3).end("second")
    return past


async def test_flavors_and_users_are_shown_after_a_restart(past):
    async with past.served() as client:
        [attempt] = (await client.get("first")).attempts
        assert (attempt.flavor, attempt.pods[0].flavor) == ("fast", "fast")
        assert [each.flavor for each in await client.audit(job="cheap") if each.kind == "admit"] == ["spot"]
        report = await client.usage("flavor", until=hour(4))
        hours = {row.name: row.resource_hours["cpu"] / 1000 for row in report.rows}
        assert hours == {"fast": 3, "": 16, "spot": 8}

        async with past.client(await client.create_token("cy", Scope(queues=("default",)))) as outsider:
            views = [await each.queues() for each in (client, outsider)]
        assert [[user.user for queue in view for user in queue.users] for view in views] == [["bo"], []]


@only_on("sqlite")
async def test_an_export_replays_with_the_same_flavors_and_waits(past):
    past.apply(flavors=[{"name": "FAST", "nodeSelector": {"model": "x"}}])
    past.submit(job("outdated", pods(cpu=1), flavors=["FAST", "fast"]))
    past.at(4).end("outdated")
    async with past.served() as client:
        before = Export(await client.export(until=hour(5)))
        await client.delete_flavor("FAST")
        after = Export(await client.export(until=hour(5)))
    assert [flavor.name for flavor in before.scenario.fleet.flavors] == ["fast", "spot", "FAST"]
    for export in (before, after):
        assert export.waits == export.recorded == [0, 1, 0, 0]
        assert [(story.user, story.attempts[0].flavor) for story in export.stories.values()] == [
            *(("ada", "fast"), ("ada", ""), ("bo", "spot"), ("ada", "fast"))
        ]


@only_on("sqlite")
async def test_flavors_are_listed_checked_and_deleted(past):
    async with past.served() as client:
        fast, _ = await client.flavors()
        # No agent has connected since the restart, so the nodes add no capacity.
        assert fast == FlavorStatus(Flavor("fast", {"model": "h"}), 2, ("east",), {}, {})
        fleet = {"flavors": [{"name": "slow", "nodeSelector": {"model": "a"}}]}
        warning = "no node has the flavor slow: their label 'model' is 'h', never 'a'"
        assert (await client.preview_apply(fleet)).warnings == [warning]
        applied = await client.apply(fleet)
        assert (applied.flavors, applied.warnings) == (["slow"], [warning])

        await client.delete_flavor("slow")
        with pytest.raises(NotFound):
            await client.delete_flavor("slow")
        with pytest.raises(Invalid, match="fast"):
            await client.submit(job("late", pods(cpu=1), flavors=["slow"]))
